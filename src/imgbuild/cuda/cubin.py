"""A cubin: an ELF file of machine code for one GPU architecture."""

import struct
from typing import IO

from imgbuild.cuda import elf
from imgbuild.cuda.arch import Arch

MACHINE = 190
_HEADER = struct.Struct("<8xB7xH30xI")  # ABI version, type, flags
_RELOCATABLE = 1
_ATTRIBUTE = struct.Struct("<BBH")  # format, name, value or size
_SIZED = 4
_IS_BOUND = 9
# For each ABI version: the bit of the flags where the architecture starts, and the flag for `a`.
_LAYOUTS = {7: (0, 0x800), 8: (8, 0x8)}


def arch(file: IO[bytes]) -> Arch:
    """Return the architecture. Family code reads as plain code, which runs on the same GPUs."""
    abi, _, flags = elf.read(file, 0, _HEADER)
    if abi not in _LAYOUTS:
        raise elf.Damaged(f"its device code has the unknown ABI version {abi}")
    shift, bound = _LAYOUTS[abi]
    major, minor = divmod(flags >> shift & 0xFF, 10)
    return Arch(major, minor, "a" if flags & bound or _is_bound(file) else "")


def is_relocatable(file: IO[bytes]) -> bool:
    return bool(elf.read(file, 0, _HEADER)[1] == _RELOCATABLE)


def _is_bound(file: IO[bytes]) -> bool:
    """Return whether the attributes have the suffix `a`, as CUDA 13 writes it."""
    for section in elf.sections(file):
        offset = section.offset
        while section.name == ".nv.compat" and offset < section.offset + section.size:
            form, name, value = elf.read(file, offset, _ATTRIBUTE)
            if name == _IS_BOUND:
                return bool(value)
            offset += _ATTRIBUTE.size + (value if form == _SIZED else 0)
    return False
