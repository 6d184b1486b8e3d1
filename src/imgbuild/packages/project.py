"""What a Python project says of itself, read from its files. None of its code is run."""

import ast
import configparser
import posixpath
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from imgbuild.errors import CheckFailed
from imgbuild.textfile import as_utf8

Read = Callable[[str], bytes | None]


class Requirement(NamedTuple):
    """A requirement, and who asks for it."""

    requirement: pep508.Requirement
    origin: str

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        return f"{self.requirement} ({self.origin})"


@dataclass(frozen=True)
class Project:
    name: str | None
    version: str | None
    uses_setuptools: bool
    build_requires: tuple[Requirement, ...]
    requires: tuple[Requirement, ...] | None
    """None where only running its build would tell."""

    @property
    def takes_version_from_git(self) -> bool:
        return any(wanted.name in ("setuptools-scm", "hatch-vcs") for wanted in self.build_requires)


def parse_requirement(line: str, origin: str) -> Requirement:
    try:
        return Requirement(pep508.Requirement(line), origin)
    except pep508.InvalidRequirement:
        raise CheckFailed(f"{origin}: {line!r} is not a requirement", "Patch that line.") from None


def read_project(read: Read, owner: str) -> Project:
    origin = f"{owner}:pyproject.toml"
    try:
        data = tomllib.loads(_text(read("pyproject.toml")))
        setup = configparser.ConfigParser(interpolation=None)
        setup.read_string(_text(read("setup.cfg")))
        project, system = data.get("project", {}), data.get("build-system", {})
        name = project.get("name") or setup.get("metadata", "name", fallback=None)
        backend = system.get("build-backend", "setuptools")
        build_requires = system.get("requires", ["setuptools"])
        return Project(
            name=canonicalize_name(name, validate=True) if name else None,
            version=str(project["version"]) if "version" in project else None,
            uses_setuptools=backend.startswith("setuptools"),
            build_requires=tuple(parse_requirement(line, origin) for line in build_requires),
            requires=_requires(data, setup, read, owner),
        )
    except (ValueError, configparser.Error, TypeError, AttributeError, RecursionError) as error:
        raise CheckFailed(f"{origin} or setup.cfg cannot be read: {error}") from None


def _requires(
    data: dict[str, Any], setup: configparser.ConfigParser, read: Read, owner: str
) -> tuple[Requirement, ...] | None:
    project = data.get("project")
    if project and "dependencies" not in project.get("dynamic", ()):
        lines = project.get("dependencies", ())
        return tuple(parse_requirement(line, f"{owner}:pyproject.toml") for line in lines)
    dynamic = data.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    if files := dynamic.get("dependencies", {}).get("file"):
        names = [files] if isinstance(files, str) else files
        return tuple(wanted for name in names for wanted in read_requirements(read, name, owner))
    if listed := setup.get("options", "install_requires", fallback=""):
        return tuple(parse_requirement(line, f"{owner}:setup.cfg") for _, line in _lines(listed))
    return None if "install_requires" in _text(read("setup.py")) or project else ()


def read_requirements(
    read: Read, path: str, owner: str, seen: set[str] | None = None
) -> list[Requirement]:
    """A requirements file and those that it includes. Its options, indexes too, are ignored."""
    seen = set() if seen is None else seen
    if path in seen or len(seen) > 200:
        return []
    seen.add(path)
    content = read(path)
    if content is None:
        raise CheckFailed(f"{owner} has no file {path}", "Correct 'build.requirements'.")
    found = []
    for number, line in _lines(_text(content)):
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(\S+)", line):
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1]))
            found += read_requirements(read, other, owner, seen)
        elif not line.startswith("-"):
            without_options = re.sub(r"\s+--\w.*", "", line)
            found.append(parse_requirement(without_options, f"{owner}:{path}:{number}"))
    return found


def setup_imports(read: Read) -> dict[str, int]:
    """The modules that setup.py cannot start without, and their lines."""
    try:
        statements = ast.parse(read("setup.py") or b"").body
    except (SyntaxError, ValueError, RecursionError):
        return {}
    modules: dict[str, int] = {}
    for statement in statements:
        if isinstance(statement, ast.Import):
            modules |= {alias.name.partition(".")[0]: statement.lineno for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            modules[statement.module.partition(".")[0]] = statement.lineno
    standard = {*sys.stdlib_module_names, "distutils"}
    return {module: line for module, line in modules.items() if module not in standard}


def _lines(content: str) -> Iterator[tuple[int, str]]:
    """Logical lines without comments, each with the number of its last physical line."""
    pending = ""
    for number, line in enumerate(content.splitlines(), 1):
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending:
            yield number, pending.strip()
            pending = ""


def _text(content: bytes | None) -> str:
    return as_utf8(content or b"").decode(errors="replace")
