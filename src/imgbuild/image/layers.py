"""Why two layers differ: the files, and in a library the sections and CUDA units."""

import hashlib
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from imgbuild.core.display import some
from imgbuild.cuda import elf, fatbin
from imgbuild.image.inventory import describe
from imgbuild.recipe.changes import compare

_LIBRARIES_TO_EXPLAIN = 20


def differences(first: Path, second: Path) -> dict[str, str]:
    """Map each file that differs between two layer archives to how it differs."""
    with tarfile.open(first) as one, tarfile.open(second) as other:
        # A layer's time follows from its content, so one changed file changes every time.
        changes = compare(_listing(one), _listing(other)) or compare(_times(one), _times(other))
        causes = {}
        for number, (name, old, new) in enumerate(changes):
            if not (old and new):
                how = f"only in the {'first' if old else 'second'}"
            elif old.split()[0] != new.split()[0] and _are_plain(one, other, name):
                how = (number < _LIBRARIES_TO_EXPLAIN and _explain(one, other, name)) or "content"
            else:
                how = f"{old} -> {new}"
            causes[f"/{name}"] = how
    return causes


def _listing(archive: tarfile.TarFile) -> dict[str, str]:
    contents = ((m, archive.extractfile(m) if m.isfile() else None) for m in archive)
    return {m.name: describe(m, content) for m, content in contents}


def _times(archive: tarfile.TarFile) -> dict[str, str]:
    return {member.name: f"time {member.mtime:.0f}" for member in archive}


def _are_plain(one: tarfile.TarFile, other: tarfile.TarFile, name: str) -> bool:
    return one.getmember(name).isfile() and other.getmember(name).isfile()


def _explain(one: tarfile.TarFile, other: tarfile.TarFile, name: str) -> str:
    with tempfile.TemporaryFile() as a, tempfile.TemporaryFile() as b:
        for archive, file in ((one, a), (other, b)):
            if content := archive.extractfile(name):
                shutil.copyfileobj(content, file)
        try:
            changes = compare(_parts(a), _parts(b)) if elf.is_elf(a) and elf.is_elf(b) else []
        except elf.Damaged:
            return ""
    return some([change.subject for change in changes], 8)


def _parts(file: IO[bytes]) -> dict[str, str]:
    parts = {}
    for number, unit in enumerate(fatbin.units(file), 1):
        targets = ", ".join(unit.targets())
        parts[f"CUDA unit {number} ({targets})"] = _hash(file, unit.offset, unit.size)
    for section in elf.sections(file):
        parts[f"section {section.name}"] = _hash(file, section.offset, section.size)
    return parts


def _hash(file: IO[bytes], offset: int, size: int) -> str:
    file.seek(offset)
    digest = hashlib.sha256()
    for start in range(0, size, 1 << 20):
        digest.update(file.read(min(1 << 20, size - start)))
    return digest.hexdigest()
