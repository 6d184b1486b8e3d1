"""Remembers facts about files, such as their hashes, for all the compiles of a stage.

A fact is stored under the file's stamp. Any write changes the stamp, so a file that changes during
the stage is read again.
"""

import fcntl
import hashlib
import marshal
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

Fact = TypeVar("Fact")
Stamp = tuple[int, int, int, int]
"""The time of a file's last change of status in nanoseconds, and its device, inode and size."""

# File times move in ticks, so a second write in the same tick would leave the stamp as it is.
# Facts about a file are therefore stored only once its last change is older than any tick.
_LONGEST_TICK = 10**9
_LENGTH_BYTES = 4


class Uncacheable(Exception):
    """Not all that decides an object can be known, so it must be compiled."""


def digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def file_digest(path: str) -> str:
    hasher = hashlib.sha1(usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(1 << 18):
            hasher.update(block)
    return hasher.hexdigest()


def file_clock() -> int:
    """Return the present time by the coarse clock that Linux gives to files, in nanoseconds."""
    return time.clock_gettime_ns(5)  # CLOCK_REALTIME_COARSE, for which Python has no name.


def stamps_of(paths: Iterable[str]) -> dict[str, Stamp]:
    """Return the stamp of each path that leads to a regular file."""
    stamps = {}
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 # pathlib is too slow for thousands of headers.
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            stamps[path] = (status.st_ctime_ns, status.st_dev, status.st_ino, status.st_size)
    return stamps


def remembered(
    table: Path, read_fact: Callable[[str], Fact], stamps: Mapping[str, Stamp]
) -> dict[str, Fact]:
    """Return `read_fact` of each file, and call it only for those that the table lacks."""
    with table.open("a+b") as file:
        facts: dict[Stamp, Fact] = {}
        end = _load(file, 0, facts)
        if any(stamp not in facts for stamp in stamps.values()):
            # Parallel compiles need the same headers, so each waits for what the other reads.
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(_load(file, end, facts))  # A killed compile may have left half a record.
            settled = file_clock() - _LONGEST_TICK
            missing = {stamp: path for path, stamp in stamps.items() if stamp not in facts}
            new_facts = {stamp: read_fact(path) for stamp, path in missing.items()}
            if stamps_of(missing.values()) != {path: stamp for stamp, path in missing.items()}:
                raise Uncacheable("a file changed while it was read")
            facts |= new_facts
            to_store: Any = {stamp: fact for stamp, fact in new_facts.items() if stamp[0] < settled}
            record = marshal.dumps(to_store)
            file.write(len(record).to_bytes(_LENGTH_BYTES, "big") + record)
    return {path: facts[stamp] for path, stamp in stamps.items()}


def _load(file: IO[bytes], offset: int, facts: dict[Stamp, Fact]) -> int:
    """Add the table's whole records from an offset on, and return where the last one ends."""
    file.seek(offset)
    while len(header := file.read(_LENGTH_BYTES)) == _LENGTH_BYTES:
        length = int.from_bytes(header, "big")
        record = file.read(length)
        if len(record) < length:
            break
        facts.update(marshal.loads(record))
        offset += _LENGTH_BYTES + length
    return offset
