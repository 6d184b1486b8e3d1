"""What the probes read from programs, libraries and static archives."""

import os
import sys
from pathlib import Path

from imgbuild.cuda import elf, fatbin


def sites() -> list[Path]:
    return [Path(folder) for folder in sys.path if folder.endswith("-packages")]


def libraries_in(folder: Path) -> list[Path]:
    """Return every path below a folder that is named like a shared library."""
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
        return fatbin.units(file)


def linkage(path: Path) -> elf.Linkage | None:
    with path.open("rb") as file:
        return elf.linkage(file)
