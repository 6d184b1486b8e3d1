"""What a source distribution requires, read from its files."""

import re
import tarfile
import zipfile
from email.parser import BytesHeaderParser
from pathlib import Path

from imgbuild.errors import CheckFailed
from imgbuild.packages.project import Requirement, parse_requirement, read_project

MAX_BYTES = 4 << 20
_METADATA = re.compile(
    r"[^/]+/([^/]+\.(toml|cfg|txt)|PKG-INFO|setup\.py|.*requi[^/]*(/[^/]*)?\.txt)"
)


def requirements(
    path: Path, filename: str
) -> tuple[tuple[Requirement, ...], tuple[Requirement, ...] | None]:
    """What it needs to be built, and to run. The second is None if only building would tell."""
    try:
        files = _metadata_files(path)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError) as error:
        raise CheckFailed(f"{filename} is not a source distribution: {error}") from None
    project = read_project(files.get, filename)
    listed = BytesHeaderParser().parsebytes(files.get("PKG-INFO", b"")).get_all("Requires-Dist")
    # Before metadata 2.2, setuptools wrote the requirements into the egg-info alone.
    old = [data for name, data in files.items() if name.endswith("egg-info/requires.txt")]
    if listed is None and old:
        listed = _egg_requirements(old[0].decode(errors="replace"))
    if listed is None:
        return project.build_requires, project.requires
    return project.build_requires, tuple(parse_requirement(line, filename) for line in listed)


def _metadata_files(path: Path) -> dict[str, bytes]:
    def wanted(name: str, size: int) -> bool:
        return size < MAX_BYTES and name.count("/") < 4 and bool(_METADATA.fullmatch(name))

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            members = (m for m in zipped.infolist() if wanted(m.filename, m.file_size))
            return {m.filename.partition("/")[2]: zipped.read(m) for m in members}
    with tarfile.open(path) as archive:
        plain = (m for m in archive if m.isfile() and wanted(m.name, m.size))
        return {m.name.partition("/")[2]: f.read() for m in plain if (f := archive.extractfile(m))}


def _egg_requirements(content: str) -> list[str]:
    lines, markers = [], []
    for line in filter(None, map(str.strip, content.splitlines())):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
            markers = [f"({marker})"] * bool(marker) + [f"extra == '{extra}'"] * bool(extra)
        else:
            lines.append(f"{line}; {' and '.join(markers)}" if markers else line)
    return lines
