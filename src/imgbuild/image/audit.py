"""Which CUDA code in a library, a wheel or a folder can run on a GPU. No toolkit is needed."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from imgbuild.core.errors import BadInput
from imgbuild.cuda import elf, fatbin
from imgbuild.cuda.arch import Arch


class Audited(NamedTuple):
    path: str
    units: int
    native: int
    ptx_only: int
    unrunnable: int
    targets: dict[str, int]
    """How many units have code for each architecture."""
    unrunnable_units: list[int]
    """Their numbers, from 1."""


class Unreadable(NamedTuple):
    path: str
    error: str


Entry = Audited | Unreadable


def audit_path(path: Path, gpu: Arch) -> list[Entry]:
    """Return an entry for each file that has CUDA code, or that cannot be read."""
    if path.is_dir():
        files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        plain = sorted(file for file in files if file.is_file() and not file.is_symlink())
        names = {file: str(file.relative_to(path)) for file in plain}
        return [e for file, name in names.items() for e in _audit_file(file, name, f"{name}/", gpu)]
    with path.open("rb") as file:
        if not file.read(fatbin.START_SIZE).startswith(fatbin.STARTS) and path.suffix != ".whl":
            raise BadInput(f"{path} is neither a 64-bit ELF file nor a wheel, nor device code")
    return list(_audit_file(path, str(path), "", gpu))


def audit_stream(name: str, content: IO[bytes], gpu: Arch) -> Iterator[Entry]:
    return _audit(name, partial(_units_in_stream, content), gpu)


def _units_in_stream(content: IO[bytes]) -> list[fatbin.Unit]:
    """Read a stream that is not seekable. It is spooled to disk, so its size does not matter."""
    if not (start := content.read(fatbin.START_SIZE)).startswith(fatbin.STARTS):
        return []
    with tempfile.TemporaryFile() as spooled:
        spooled.write(start)
        shutil.copyfileobj(content, spooled, 1 << 20)
        return fatbin.units(spooled)


def _audit_file(path: Path, name: str, prefix: str, gpu: Arch) -> Iterator[Entry]:
    """Yield the entries of a file or a wheel. `prefix` goes before the names of its members."""
    try:
        if path.suffix != ".whl":
            with path.open("rb", buffering=512) as file:
                yield from _audit(name, partial(fatbin.units, file), gpu)
            return
        with zipfile.ZipFile(path) as wheel:
            for member in sorted(wheel.namelist()):
                with wheel.open(member) as content:
                    yield from audit_stream(prefix + member, content, gpu)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        yield Unreadable(name, str(error))


def _audit(name: str, read: Callable[[], list[fatbin.Unit]], gpu: Arch) -> Iterator[Entry]:
    try:
        units = read()
    except elf.Damaged as damage:
        yield Unreadable(name, str(damage))
        return
    if units:
        fits = [unit.fit(gpu) for unit in units]
        targets = Counter(target for unit in units for target in set(unit.targets()))
        refused = [number for number, fit in enumerate(fits, 1) if fit == "unrunnable"]
        yield Audited(
            name,
            len(units),
            fits.count("native"),
            fits.count("ptx_only"),
            len(refused),
            dict(sorted(targets.items())),
            refused,
        )
