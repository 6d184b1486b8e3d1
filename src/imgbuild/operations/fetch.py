"""Downloads every input of a release into the store, for building offline."""

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.locking import relock
from imgbuild.pipeline.inputs import fetch_packages
from imgbuild.recipe.lock import Lock


def fetch(context: Context, *, frozen: bool) -> Lock:
    with context.exclusive():
        lock = relock(context, context.read_lock(), frozen=frozen)
        fetch_packages(context, lock)
        try:
            context.engine.require()
        except MissingResource as error:
            events.warn(Warn.MACHINE, f"the base was not fetched: {error.message}")
        else:
            context.base(lock.base)
    return lock
