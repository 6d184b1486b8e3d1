"""What compiles have left in the store: artifacts, and copies of compiler and JIT caches."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from imgbuild.store.files import Store

_PRECISION = 60  # Seconds. The time of last use is not written more often.


@dataclass(frozen=True)
class Entry:
    """A tar among the store's files."""

    key: str
    source: str
    sha256: str
    size: int
    last_used: float


@dataclass(frozen=True)
class Collection:
    store: Store
    kind: str

    def find(self, key: str) -> Entry | None:
        record = self.store.recall(self.kind, key)
        if not record or record["key"] != key or not self.store.has(record["sha256"]):
            return None
        entry = Entry(**record)
        if time.time() - entry.last_used > _PRECISION:
            self._record(replace(entry, last_used=time.time()))
        return entry

    def add(self, key: str, source: str, file: Path) -> Entry:
        """Move a file from a scratch folder into the store."""
        size = file.stat().st_size
        entry = Entry(key, source, self.store.admit(file), size, time.time())
        self._record(entry)
        return entry

    def entries(self) -> list[Entry]:
        """The most recently used first. Their files may be gone."""
        found = (Entry(**record) for record in self.store.records(self.kind))
        return sorted(found, key=lambda entry: -entry.last_used)

    def forget(self, entry: Entry) -> None:
        self.store.forget(self.kind, entry.key)

    def _record(self, entry: Entry) -> None:
        self.store.remember(self.kind, entry.key, asdict(entry))


def artifacts(store: Store) -> Collection:
    """The output of each compiling stage, by its stage key."""
    return Collection(store, "artifacts")


def compiler_caches(store: Store) -> Collection:
    """The cache entries that the last compile of each release's source used."""
    return Collection(store, "compiler-caches")


def jit_caches(store: Store) -> Collection:
    """What images have compiled while they ran, by JIT key, GPU and driver."""
    return Collection(store, "jit-caches")
