"""The results of compiles in the store: artifacts, and copies of compiler and JIT caches."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_PRECISION = 60  # Seconds. The time of last use is not written more often.


@dataclass(frozen=True)
class Entry:
    """The record of one tar file in the store."""

    key: str
    source: str
    sha256: str
    size: int
    last_used: float


_ARTIFACTS = Durable("artifacts", Entry)
_COMPILER_CACHES = Durable("compiler-caches", Entry)
_JIT_CACHES = Durable("jit-caches", Entry)


@dataclass(frozen=True)
class Collection:
    """The entries of one kind, by key. `gc` removes the least recently used first."""

    store: Store
    kind: Durable[Entry]

    def find(self, key: str) -> Entry | None:
        """Return the entry of a key if its file is intact, and mark it as used."""
        entry = self.store.recall(self.kind, key)
        if not entry or entry.key != key or not self.store.has(entry.sha256):
            return None
        if time.time() - entry.last_used > _PRECISION:
            # Another run may have replaced the entry meanwhile.
            self.store.update(
                self.kind, key, lambda now: replace(now or entry, last_used=time.time())
            )
        return entry

    def add(self, key: str, source: str, file: Path) -> Entry:
        """Move a file from a scratch folder into the store, and record it under a key."""
        size = file.stat().st_size
        entry = Entry(key, source, self.store.admit(file), size, time.time())
        self.store.update(self.kind, key, lambda _: entry)
        return entry

    def entries(self) -> list[Entry]:
        """Return all entries, the most recently used first. Their files may be gone."""
        return sorted(self.store.records(self.kind), key=lambda entry: -entry.last_used)

    def forget(self, entry: Entry) -> None:
        self.store.forget(self.kind, entry.key)


def artifacts(store: Store) -> Collection:
    """Return the outputs of compiling stages, by stage key."""
    return Collection(store, _ARTIFACTS)


def compiler_caches(store: Store) -> Collection:
    """Return the compiler cache entries that each source's last compile used, for each release."""
    return Collection(store, _COMPILER_CACHES)


def jit_caches(store: Store) -> Collection:
    """Return the caches that images filled while they ran, by JIT key, GPU and driver."""
    return Collection(store, _JIT_CACHES)
