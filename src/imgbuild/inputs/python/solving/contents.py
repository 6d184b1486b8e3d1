"""What packages hold and require, and the paths that more than one wheel owns."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from email.message import Message
from email.parser import BytesHeaderParser
from typing import IO, Any, NamedTuple

from packaging.utils import canonicalize_name

from imgbuild.recipe.lock import Overlap

_LIBRARY = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
MAX_METADATA = 4 << 20

Listing = dict[str, tuple[int, int]]
"""The checksum and size of each file, by its path in site-packages."""


class Summary(NamedTuple):
    """The metadata of a locked file that every run needs, as plain data for the store."""

    file: str
    requires: list[str]
    extras: list[str]
    modules: list[str]
    """The names of its top-level modules."""
    libraries: list[str]
    """The paths of its shared libraries."""
    build_needs: list[tuple[str, bool, str]]
    """The fields of each `Need` of a source distribution's build."""


def site_path(name: str) -> str:
    """Return the path of a wheel's file, with purelib and platlib moved to the top."""
    return _LIBRARY.sub("", name)


def is_metadata(path: str) -> bool:
    """Return whether a wheel's file is one that the installer reads, or puts somewhere else."""
    return path.partition("/")[0].endswith((".dist-info", ".data"))


def read_wheel(file: IO[bytes] | Any, filename: str) -> tuple[Summary, Listing]:
    """Return a wheel's summary, and the listing of the files that it installs."""
    with zipfile.ZipFile(file) as wheel:
        files = {site_path(m.filename): m for m in wheel.infolist() if not m.is_dir()}
        names = [name for name in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if not names:
            raise zipfile.BadZipFile("it has no METADATA")
        with wheel.open(names[0]) as member:
            metadata = BytesHeaderParser().parsebytes(member.read(MAX_METADATA))
    listing = {
        path: (member.CRC, member.file_size)
        for path, member in files.items()
        if not is_metadata(path)
    }
    # Once it is imported, setuptools puts the packages that it carries on the path.
    tops = (re.split(r"[/.]", path.removeprefix("setuptools/_vendor/"))[0] for path in listing)
    requires = headers(metadata, "Requires-Dist")
    summary = Summary(
        file=filename,
        requires=requires,
        extras=extras_in(requires, headers(metadata, "Provides-Extra")),
        modules=sorted(set(tops)),
        libraries=[path for path in files if re.search(r"(^|/)lib[^/]*\.so[\d.]*$", path)],
        build_needs=[],
    )
    return summary, listing


def headers(metadata: Message, name: str) -> list[str]:
    return [" ".join(str(value).split()) for value in metadata.get_all(name, ())]


def extras_in(requires: list[str], declared: list[str]) -> list[str]:
    """Return the extras that are declared, or that a requirement's marker names."""
    used = re.findall(r"""\bextra *== *['"]([^'"]+)""", "\n".join(requires))
    return sorted({canonicalize_name(extra) for extra in (*used, *declared)})


def overlaps(listings: Mapping[str, Listing], prefer: tuple[str, ...]) -> tuple[Overlap, ...]:
    """Return the paths that several wheels own with different contents, and who wins them.

    The first wheel in `prefer` that owns a path wins it. Otherwise the last by name does.
    """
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
