"""The sections and linkage of a 64-bit little-endian ELF file. Only headers are read."""

import os
import struct
from typing import IO, Any, NamedTuple

MAGIC = b"\x7fELF\x02\x01"
MACHINES = {"linux/amd64": 62, "linux/arm64": 183}
_HEADER = struct.Struct("<40xQ10xHHH")
_SECTION = struct.Struct("<II16xQQI20x")
_MACHINE = struct.Struct("<18xH")
_DYNAMIC = struct.Struct("<qQ")  # tag, value
_NEEDED = 1
_SONAME = 14
_NO_BITS = 8
_MANY = 0xFFFF


class Damaged(ValueError):
    """A file is truncated, or has an unknown layout."""


class Section(NamedTuple):
    name: str
    offset: int
    size: int


class Linkage(NamedTuple):
    machine: int
    soname: str | None
    needed: list[str]


def read(file: IO[bytes], offset: int, layout: struct.Struct) -> tuple[Any, ...]:
    file.seek(offset)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise Damaged(f"it is truncated at byte {offset + len(data)}")
    return layout.unpack(data)


def is_elf(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(len(MAGIC)) == MAGIC


def machine(file: IO[bytes]) -> int:
    return int(read(file, 0, _MACHINE)[0])


def linkage(file: IO[bytes]) -> Linkage | None:
    """Return what a file links to, or None if it is not linked dynamically."""
    named = {section.name: section for section in sections(file)} if is_elf(file) else {}
    if not {".dynamic", ".dynstr"} <= named.keys():
        return None

    def text(offset: int) -> str:
        file.seek(named[".dynstr"].offset + offset)
        return file.read(4096).partition(b"\0")[0].decode(errors="replace")

    table = named[".dynamic"]
    places = range(table.offset, table.offset + table.size, _DYNAMIC.size)
    entries = [read(file, place, _DYNAMIC) for place in places]
    return Linkage(
        machine=machine(file),
        soname=next((text(value) for tag, value in entries if tag == _SONAME), None),
        needed=[text(value) for tag, value in entries if tag == _NEEDED],
    )


def sections(file: IO[bytes]) -> list[Section]:
    length = file.seek(0, os.SEEK_END)

    def within(offset: int, size: int, what: str) -> None:
        if offset + size > length:
            raise Damaged(f"{what} ends at byte {offset + size}, and the file at {length}")

    table, entry_size, count, names_index = read(file, 0, _HEADER)
    if not table:
        return []
    if entry_size != _SECTION.size:
        raise Damaged(f"its section headers have the unknown size {entry_size}")
    within(table, entry_size, "its section table")
    # Numbers too large for the file's header are kept in the first section's.
    *_, large_count, large_index = read(file, table, _SECTION)
    count = count or large_count
    names_index = large_index if names_index == _MANY else names_index
    within(table, count * entry_size, "its section table")
    if names_index >= count:
        raise Damaged("its sections have no names")

    file.seek(table)
    headers = list(_SECTION.iter_unpack(file.read(count * entry_size)))
    _, _, names_at, names_size, _ = headers[names_index]
    within(names_at, names_size, "its table of section names")
    in_file = []
    for name_at, kind, offset, size, _ in headers[1:]:
        if name_at >= names_size:
            raise Damaged("a section's name is outside the table of names")
        file.seek(names_at + name_at)
        name = file.read(64).partition(b"\0")[0].decode(errors="replace")
        if kind != _NO_BITS:
            within(offset, size, f"its section {name}")
            in_file.append(Section(name, offset, size))
    return in_file
