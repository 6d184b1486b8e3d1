"""Stops a command as SIGKILL would, at a chosen moment."""

from contextlib import contextmanager, suppress

import pytest

from imgbuild.engine.client import Engine
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_WRITES = [(Engine, name) for name in ("tag", "untag", "create_volume", "delete_volume")]


class Killed(BaseException):
    pass


@contextmanager
def killed_after(count):
    """After so many writes of a tag or a record, none succeeds, as in a process that is gone."""
    left = [count]

    def mortal(real):
        def write(*arguments):
            if any(str(one).startswith("imgbuild-running-") for one in arguments):
                return real(*arguments)
            if not any(isinstance(one, Memo) for one in arguments):
                left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments)

        return write

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in (*_WRITES, (Store, "remember")):
            patch.setattr(owner, name, mortal(getattr(owner, name)))
        yield
