"""Lets a probe skip a slow check that has passed on the very same files.

A file is named by its real path and by the layers up to the highest one that has that path. The
probe still looks up each file in the running image, so it sees whatever a later layer deletes,
hides or redirects with a link. imgbuild keeps a probe's checks only if its whole gate passes.
"""

import hashlib
import json
import os
import re
import stat
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Origin(NamedTuple):
    layers: str
    """A digest of the diff IDs up to the layer that the file comes from."""
    path: str


class Checks:
    def __init__(self) -> None:
        self.made: dict[str, int] = {}
        """The key of each check, and the number of files that it stands for."""
        self._earlier: set[str] = set()
        self._lower = ""
        self._top: dict[str, str] = {}
        self._started = 0

    def start(self, layers: dict[str, Any], earlier: list[str], started: int) -> None:
        """Until this is called, no file has an origin. `started` is the container's first ctime."""
        self._earlier = set(earlier)
        self._lower = layers["lower"]
        self._top = {path: chain for chain, paths in layers["top"] for path in paths}
        self._started = started

    @property
    def reused(self) -> int:
        return sum(count for key, count in self.made.items() if key in self._earlier)

    def origin(self, path: str) -> Origin | None:
        """None for anything but a plain file that comes from the image's layers."""
        if not self._lower:
            return None
        folder, name = os.path.split(path)
        real = f"{_real_folder(folder)}/{name}"
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                real = os.path.realpath(path)
                status = os.lstat(real)
        except OSError:
            return None
        is_written_here = status.st_ctime_ns >= self._started  # A site hook can do that.
        if is_written_here or not stat.S_ISREG(status.st_mode) or f"{real}/".startswith(_mounts()):
            return None
        return Origin(self._top.get(real, self._lower), real)

    def has_passed(self, facts: object, count: int = 1) -> bool:
        """`facts` must hold all that a check depends on, with the origin of each file."""
        key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        self.made[key] = count
        return key in self._earlier


checks = Checks()


@cache
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder).rstrip("/")


@cache
def _mounts() -> tuple[str, ...]:
    """Docker adds files of the host, such as the GPU's driver."""
    rows = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (row.split(b" ")[4] for row in rows)
    places = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), p) for p in escaped)
    return tuple(f"{os.fsdecode(place)}/" for place in places if place != b"/")
