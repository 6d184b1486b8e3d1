"""The paths that wheels install, and those that more than one of them owns."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from typing import IO, Any

from imgbuild.recipe.lock import Overlap

_LIBRARY = re.compile(r"^[^/]+\.data/(pure|plat)lib/")

Listing = dict[str, tuple[int, int]]
"""The checksum and size of each file, by its path in site-packages."""


def listing(file: IO[bytes] | Any) -> Listing:
    with zipfile.ZipFile(file) as wheel:
        files = {_LIBRARY.sub("", m.filename): m for m in wheel.infolist() if not m.is_dir()}
    return {
        path: (member.CRC, member.file_size)
        for path, member in files.items()
        if not path.partition("/")[0].endswith((".dist-info", ".data"))
    }


def overlaps(listings: Mapping[str, Listing], prefer: tuple[str, ...]) -> tuple[Overlap, ...]:
    """The first of `prefer` that owns a path wins it, and otherwise the last name."""
    owners: dict[str, list[str]] = defaultdict(list)
    for name in sorted(listings):
        for path in listings[name]:
            owners[path].append(name)
    disputes: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for path, names in owners.items():
        if len(names) > 1:
            winner = next((name for name in prefer if name in names), names[-1])
            if losers := tuple(n for n in names if listings[n][path] != listings[winner][path]):
                disputes[winner, losers].append(path)
    return tuple(
        Overlap(winner=winner, losers=losers, paths=tuple(sorted(paths)))
        for (winner, losers), paths in sorted(disputes.items())
    )
