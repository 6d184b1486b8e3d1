"""What the probes read from programs, libraries and static archives."""

import io
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from imgbuild.cuda import elf, fatbin

_ARCHIVE = b"!<arch>\n"
_MEMBER = struct.Struct("48x10s2x")  # size
_MACHINE = struct.Struct("<18xH")
_DYNAMIC = struct.Struct("<qQ")  # tag, value
_NEEDED = 1
_SONAME = 14


class Linkage(NamedTuple):
    machine: int
    soname: str | None
    needed: list[str]


def sites() -> list[Path]:
    return [Path(folder) for folder in sys.path if folder.endswith("-packages")]


def libraries_in(folder: Path) -> list[Path]:
    """All that is named like a shared library."""
    return sorted(
        Path(place, name)
        for place, folders, files in os.walk(folder)
        for name in (*folders, *files)
        if ".so" in name
    )


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return elf.is_elf(file)


def cuda_units(path: Path) -> list[fatbin.Unit]:
    with path.open("rb") as file:
        if file.read(len(_ARCHIVE)) == _ARCHIVE:
            return [unit for member in _members(file) for unit in fatbin.units(member)]
        return fatbin.units(file)


def _members(file: IO[bytes]) -> Iterator[IO[bytes]]:
    while header := file.read(_MEMBER.size):
        if len(header) < _MEMBER.size or not _MEMBER.unpack(header)[0].strip().isdigit():
            raise elf.Damaged("a member of the archive has no valid header")
        size = int(_MEMBER.unpack(header)[0])
        content = file.read(size)
        if len(content) < size:
            raise elf.Damaged("the archive is truncated")
        yield io.BytesIO(content)
        file.read(size % 2)


def linkage(path: Path) -> Linkage | None:
    """None for a file that is not linked dynamically."""
    with path.open("rb") as file:
        sections = {s.name: s for s in elf.sections(file)} if elf.is_elf(file) else {}
        if not {".dynamic", ".dynstr"} <= sections.keys():
            return None

        def text(offset: int) -> str:
            file.seek(sections[".dynstr"].offset + offset)
            return file.read(4096).partition(b"\0")[0].decode(errors="replace")

        table = sections[".dynamic"]
        places = range(table.offset, table.offset + table.size, _DYNAMIC.size)
        entries = [elf.read(file, place, _DYNAMIC) for place in places]
        return Linkage(
            machine=elf.read(file, 0, _MACHINE)[0],
            soname=next((text(value) for tag, value in entries if tag == _SONAME), None),
            needed=[text(value) for tag, value in entries if tag == _NEEDED],
        )
