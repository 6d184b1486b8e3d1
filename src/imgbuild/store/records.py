"""Records are JSON values in the store. Each kind is declared once, beside the code that uses it.

For example:

    _SIZES = Memo("sizes", list[int])
    sizes = store.memo(_SIZES, key, measure)
"""

import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import TypeAdapter

import imgbuild
from imgbuild.core import events
from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.core.warning_kinds import Warn

T = TypeVar("T")
MEMOS = "memo"
"""The store's folder for memos. A folder in it holds only entries that are named by a hash."""


class Kind(Generic[T]):
    """A kind of record: its folder in the store, and the type of its values."""

    declared: ClassVar[set[str]] = set()
    """The folders of all kinds, so that no two kinds share one."""

    def __init__(
        self, folder: str, model: type[T], upgrade: Callable[[Any], Any] | None = None
    ) -> None:
        assert folder not in self.declared, f"the record {folder} is declared twice"
        self.declared.add(folder)
        self.folder = folder
        self._model = model
        self._upgrade = upgrade

    def file_name(self, key: object) -> str:
        """Return the path of a key's record, from the top of the store."""
        return f"{self.folder}/{digest(key)[:40]}.json"

    def read(self, path: Path) -> T | None:
        """Return the value in a record's file, or None if the file is missing or damaged."""
        with suppress(ValueError, KeyError, TypeError):
            try:
                record = json.loads(path.read_bytes())
            except FileNotFoundError:
                return None
            if record["check"] == digest(value := record["value"]):
                value = self._upgrade(value) if self._upgrade else value
                return self._adapter.validate_python(value)
        events.warn(Warn.STORE_REPAIRED, f"the store's record {path} is damaged, and is not used")
        return None

    def write(self, path: Path, value: T) -> None:
        """Write a record atomically, with a digest by which `read` detects damage."""
        plain = self._adapter.dump_python(value, mode="json", exclude_defaults=True)
        write(path, json.dumps({"check": digest(plain), "value": plain}))

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._model)


class Durable(Kind[T]):
    """Records of what has happened, which every later imgbuild must read. `gc` keeps them.

    `upgrade` is a function of `store.older`, which turns an older form into the present one.
    """


class Memo(Kind[T]):
    """Results that can be computed again. `gc` removes them.

    Only the program that wrote a memo finds it, so an upgrade never uses an outdated answer.
    """

    def __init__(self, name: str, model: type[T]) -> None:
        super().__init__(f"{MEMOS}/{name}", model)

    def file_name(self, key: object) -> str:
        return super().file_name([program_digest(), key])


@functools.cache
def program_digest() -> str:
    """Return a hash of imgbuild's own code, and of the version of the Python that runs it."""
    code = hashlib.sha256(sys.version.encode())
    for folder, _, names in sorted(os.walk(imgbuild.__path__[0])):
        for name in sorted(name for name in names if name.endswith(".py")):
            code.update(Path(folder, name).read_bytes())
    return code.hexdigest()
