"""What a source distribution requires, read from its files."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.reader import Project, read_project
from imgbuild.inputs.python.project.requirement import Needs, Requirement, text_of, with_marker
from imgbuild.inputs.python.project.toolchain import needs_of
from imgbuild.inputs.python.solving.contents import MAX_METADATA, Summary, extras_in, headers

_METADATA = re.compile(
    r"[^/]+/([^/]+\.(toml|cfg|txt|in)|PKG-INFO|setup\.py|.*(requi|constr)[^/]*(/[^/]*)?\.txt)"
)


class Sdist(NamedTuple):
    summary: Summary
    build_requires: tuple[Requirement, ...]
    states_requirements: bool
    """False if only building it would reveal its requirements."""


def read_sdist(path: Path, filename: str) -> Sdist:
    """Return what a source distribution requires to run and to build."""
    try:
        paths, files = _members(path)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError) as error:
        raise CheckFailed(f"{filename} is not a source distribution: {error}") from None
    project = read_project(files.get, filename, with_needs=False)
    metadata = BytesHeaderParser().parsebytes(files.get("PKG-INFO", b""))
    requires: list[str] | None = headers(metadata, "Requires-Dist")
    # Before metadata 2.2, setuptools wrote the requirements into the egg-info alone.
    egg_info = [data for name, data in files.items() if name.endswith("egg-info/requires.txt")]
    if not requires and egg_info:
        requires = _egg_requirements(text_of(egg_info[0]))
    elif not requires:
        requires = _from_project(read_project(files.get, filename))
    summary = Summary(
        file=filename,
        requires=requires or [],
        extras=extras_in(requires or [], headers(metadata, "Provides-Extra")),
        modules=[],
        libraries=[],
        build_needs=list(needs_of(project, paths)),
    )
    return Sdist(summary, project.build_requires, requires is not None)


def _from_project(project: Project) -> list[str] | None:
    """Return a project's requirements with those of its extras, or None if they are computed."""
    if project.needs is None:
        return None
    return [*(str(need.requirement) for need in project.needs.requires), *_of_extras(project)]


def _of_extras(project: Project) -> Iterator[str]:
    for extra, read in (project.extras or {}).items():
        with suppress(CheckFailed):  # A request for an unreadable extra is told it is missing.
            for need in (read() or Needs()).requires:
                if not need.requirement.url:
                    yield with_marker(str(need.requirement), f"extra == '{extra}'")


def _members(path: Path) -> tuple[list[str], dict[str, bytes]]:
    """Return the paths of all an archive's files, and the content of those that describe it."""

    def wanted(name: str, size: int) -> bool:
        return size < MAX_METADATA and name.count("/") < 4 and bool(_METADATA.fullmatch(name))

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            members = (m for m in zipped.infolist() if wanted(m.filename, m.file_size))
            files = {m.filename.partition("/")[2]: zipped.read(m) for m in members}
            return zipped.namelist(), files
    with tarfile.open(path) as archive:
        plain = (m for m in archive if m.isfile() and wanted(m.name, m.size))
        files = {m.name.partition("/")[2]: f.read() for m in plain if (f := archive.extractfile(m))}
        return archive.getnames(), files


def _egg_requirements(content: str) -> list[str]:
    """Return the lines of an egg-info's requires.txt, with its sections turned into markers."""
    lines = []
    marker = ""
    extra = ""
    for line in filter(None, map(str.strip, content.splitlines())):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
        else:
            lines.append(with_marker(with_marker(line, marker), extra and f"extra == '{extra}'"))
    return lines
