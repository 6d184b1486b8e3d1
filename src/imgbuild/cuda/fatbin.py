"""The device code in a file: a container for each translation unit, an entry for each target.

A file is known by its content: a library, program or static archive, or what nvcc writes with
-fatbin or -cubin. A file of PTX text counts as source: FlashInfer ships some for other GPUs.
"""

import io
import os
import struct
from collections.abc import Collection, Iterator
from typing import IO, Literal, NamedTuple

from imgbuild.cuda import cubin, elf
from imgbuild.cuda.arch import Arch

Fit = Literal["native", "ptx_only", "unrunnable"]
FITS: tuple[Fit, ...] = ("native", "ptx_only", "unrunnable")

_LINKED = ".nv_fatbin"
_RELOCATABLE = "__nv_relfatbin"
_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ8xII8xQ")  # kind, header size, payload size, version, arch, flags
_WORD = struct.Struct("<Q")
_PTX = 1
_MACHINE_CODE = 2
_LINK_TIME_CODE = 8
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_BARE = struct.pack("<I", _MAGIC)
_ARCHIVE = b"!<arch>\n"
_MEMBER = struct.Struct("48x10s2x")  # size

STARTS = (elf.MAGIC, _BARE, _ARCHIVE)
"""A file that starts with none of these has no device code."""
START_SIZE = max(map(len, STARTS))


class Unit(NamedTuple):
    offset: int
    size: int
    machine_code: tuple[Arch, ...]
    ptx: tuple[Arch, ...]
    relocatable: bool
    """It is yet to be linked, so the driver cannot load it."""
    ptx_version: int = 0
    """The newest PTX version in it: the major number in the high 16 bits, the minor in the low."""

    def fit(self, gpu: Arch) -> Fit:
        if any(arch.runs_on(gpu) for arch in self.machine_code):
            return "native"
        return "ptx_only" if any(arch.compiles_for(gpu) for arch in self.ptx) else "unrunnable"

    def is_refused(self, gpu: Arch, excused: Collection[str]) -> bool:
        """Return whether it cannot run on the GPU, and has a target that is not `excused`."""
        return self.fit(gpu) == "unrunnable" and not set(self.targets()) <= set(excused)

    def targets(self) -> list[str]:
        machine_code = [f"sm_{arch.code}" for arch in self.machine_code]
        return machine_code + [f"compute_{arch.code}" for arch in self.ptx]


def units(file: IO[bytes]) -> list[Unit]:
    """Return the CUDA translation units of a file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(START_SIZE)
    if start.startswith(_ARCHIVE):
        members = (unit for member in _members(file) for unit in units(member))
        return [unit._replace(relocatable=True) for unit in members]
    if start.startswith(_BARE):
        return list(_containers(file, elf.Section("the file", 0, size)))
    if not start.startswith(elf.MAGIC):
        return []
    if elf.machine(file) == cubin.MACHINE:
        return [Unit(0, size, (cubin.arch(file),), (), cubin.is_relocatable(file))]
    return [
        unit
        for section in elf.sections(file)
        if section.name in (_LINKED, _RELOCATABLE)
        for unit in _containers(file, section)
    ]


def _members(archive: IO[bytes]) -> Iterator[IO[bytes]]:
    archive.seek(len(_ARCHIVE))
    while header := archive.read(_MEMBER.size):
        if len(header) < _MEMBER.size or not _MEMBER.unpack(header)[0].strip().isdigit():
            raise elf.Damaged("a member of the archive has no valid header")
        size = int(_MEMBER.unpack(header)[0])
        content = archive.read(size)
        if len(content) < size:
            raise elf.Damaged("the archive is truncated")
        yield io.BytesIO(content)
        archive.read(size % 2)


def _containers(file: IO[bytes], section: elf.Section) -> Iterator[Unit]:
    offset = section.offset
    end = section.offset + section.size
    while offset + _CONTAINER.size <= end:
        if elf.read(file, offset, _WORD) == (0,):  # The linker's padding.
            offset += _WORD.size
            continue
        magic, version, header_size, body_size = elf.read(file, offset, _CONTAINER)
        if magic != _MAGIC or version != 1 or header_size < _CONTAINER.size:
            raise elf.Damaged(f"its device code has an unknown layout at byte {offset}")
        size = header_size + body_size
        if offset + size > end:
            raise elf.Damaged(f"the unit at byte {offset} runs past the end of {section.name}")
        entries = list(_entries(file, offset + header_size, offset + size))
        machine_code = tuple(arch for kind, arch, _ in entries if kind == _MACHINE_CODE)
        ptx = tuple(arch for kind, arch, _ in entries if kind == _PTX)
        newest = max((number for kind, _, number in entries if kind == _PTX), default=0)
        if machine_code or ptx:
            yield Unit(offset, size, machine_code, ptx, section.name == _RELOCATABLE, newest)
        offset += size + -size % _WORD.size


def _entries(file: IO[bytes], offset: int, end: int) -> Iterator[tuple[int, Arch, int]]:
    while offset < end:
        kind, header_size, payload_size, version, number, flags = elf.read(file, offset, _ENTRY)
        known = kind in (_PTX, _MACHINE_CODE, _LINK_TIME_CODE) and header_size >= _ENTRY.size
        if not known or offset + header_size + payload_size > end:
            raise elf.Damaged(f"its device code has an unknown entry at byte {offset}")
        suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
        yield kind, Arch(number // 10, number % 10, suffix), version
        offset += header_size + payload_size
