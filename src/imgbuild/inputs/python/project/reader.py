"""A Python project's metadata, read from its files. None of its code is run."""

import configparser
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from packaging.utils import canonicalize_name

from imgbuild.core import textfile
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.python.project import poetry
from imgbuild.inputs.python.project.hooks import hook_requirements
from imgbuild.inputs.python.project.requirement import (
    Needs,
    Read,
    Requirement,
    line_of,
    parse_requirement,
    text_of,
    with_marker,
)
from imgbuild.inputs.python.project.requirement_files import logical_lines, read_requirements
from imgbuild.inputs.python.project.setup_py import SetupPy

Extras = Mapping[str, Callable[[], Needs | None]]
"""The function that reads each extra on request. It returns None if only the build can tell."""


@dataclass(frozen=True)
class Project:
    """The metadata of a Python project."""

    name: str | None
    version: str | None
    """The version in pyproject.toml's `[project]`."""
    backend_version: str | None
    """A fixed version in setup.py, setup.cfg or Poetry's table."""
    requires_python: Requirement | None
    backend: str
    has_own_backend: bool
    setup: SetupPy
    build_requires: tuple[Requirement, ...]
    needs: Needs | None
    """Its run-time requirements, or None if only its build can tell."""
    extras: Extras | None
    """Its extras, or None if only its build can tell."""

    @property
    def uses_setuptools(self) -> bool:
        return self.backend.startswith("setuptools")

    @property
    def takes_version_from_git(self) -> bool:
        # In `setup_requires`, setuptools-scm may be there for its list of files alone.
        uses_scm = self.setup.gives("use_scm_version")
        names = {need.name for need in self.build_requires if uses_scm or not need.implied}
        return bool(names & {"setuptools-scm", "hatch-vcs"})


_parsed = lru_cache(maxsize=64)(SetupPy)  # Cached, since several steps read each project.


def read_project(read: Read, owner: str, *, with_needs: bool = True) -> Project:
    """Return a project's metadata. `owner` names the project in messages."""
    with _reading(owner):
        files = _Files(read, owner)
        name = files.name()
        return Project(
            name=canonicalize_name(name, validate=True) if name else None,
            version=str(files.project["version"]) if "version" in files.project else None,
            backend_version=files.backend_version(),
            requires_python=files.requires_python(),
            backend=files.backend,
            has_own_backend="backend-path" in files.system,
            setup=files.setup,
            build_requires=files.build_requires(),
            needs=files.needs() if with_needs else None,
            extras=files.extras(),
        )


@contextmanager
def _reading(owner: str) -> Iterator[None]:
    """Turn each error from a malformed project file into `CheckFailed`."""
    try:
        yield
    except BadInput as error:
        raise CheckFailed(error.message, "Patch that line.") from None
    except tomllib.TOMLDecodeError as error:
        raise CheckFailed(f"{owner}:pyproject.toml cannot be read: {error}") from None
    except configparser.Error as error:
        raise CheckFailed(f"{owner}:setup.cfg cannot be read: {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CheckFailed(f"the project files of {owner} hold a wrong value: {error}") from None


class _Files:
    """A project's files. As for setuptools, pyproject.toml wins over setup.py, then setup.cfg."""

    def __init__(self, read: Read, owner: str) -> None:
        self.read = read
        self.owner = owner
        self.toml = textfile.decode(read("pyproject.toml") or b"", f"{owner}:pyproject.toml")
        data = tomllib.loads(self.toml)
        self.project: dict[str, Any] = data.get("project", {})
        self.system: dict[str, Any] = data.get("build-system", {})
        self.tool: dict[str, Any] = data.get("tool", {})
        self.backend: str = self.system.get("build-backend", "setuptools")
        self.poetry = self.tool.get("poetry", {}) if self.backend.startswith("poetry") else {}
        self.dynamic = self.tool.get("setuptools", {}).get("dynamic", {})
        # Other backends never run a setup.py that the tree still has.
        runs_setup = self.backend.startswith("setuptools") or "backend-path" in self.system
        self.setup = _parsed(read("setup.py") if runs_setup else None)
        self.cfg_text = text_of(read("setup.cfg"))
        self.cfg = configparser.ConfigParser(interpolation=None)
        self.cfg.read_string(self.cfg_text)

    def name(self) -> str | None:
        flit = self.tool.get("flit", {}).get("metadata", {})
        in_tool = self.poetry.get("name") or flit.get("dist-name") or flit.get("module")
        return self.project.get("name") or in_tool or self._setting("name")

    def backend_version(self) -> str | None:
        """Return the version in the backend's own settings, unless the build may change it."""
        tag_date = self.cfg.getboolean("egg_info", "tag_date", fallback=False)
        tag_build = self.cfg.get("egg_info", "tag_build", fallback="")
        tagged = bool(tag_date or tag_build)
        plugins = any(re.search("scm|versioning", tool) for tool in self.tool)
        keywords = ("use_scm_version", "setuptools_git_versioning", "pbr", "vcversioner")
        if tagged or plugins or "version" in self.dynamic or any(map(self.setup.gives, keywords)):
            return None
        version = self.poetry.get("version")
        if self.backend.startswith("setuptools"):
            version = self._setting("version")
        return None if re.match("attr:|file:", version or "") else version

    def requires_python(self) -> Requirement | None:
        if bound := self.project.get("requires-python"):
            return parse_requirement(f"python{bound}", self._where_in_toml("requires-python"))
        if bound := self.poetry.get("dependencies", {}).get("python"):
            return parse_requirement(f"python{poetry.specifier(bound)}", self._where_key("python"))
        if literal := self.setup.string("python_requires"):
            return parse_requirement(f"python{literal[0]}", f"{self.owner}:setup.py:{literal[1]}")
        if bound := self.cfg.get("options", "python_requires", fallback=""):
            return parse_requirement(f"python{bound}", self._where_in_cfg("python_requires"))
        return None

    def build_requires(self) -> tuple[Requirement, ...]:
        more = self._from_setup(self.setup.strings("setup_requires")) or Needs()
        more += self._from_cfg(self.cfg.get("options", "setup_requires", fallback="")) or Needs()
        hatch = tomllib.loads(textfile.decode(self.read("hatch.toml") or b"", "hatch.toml"))
        more += self._from_toml(hook_requirements(self.backend, self.project, self.tool, hatch))
        declared = self._from_toml(self.system.get("requires", ["setuptools"]))
        return (declared + more.as_implied()).requires

    def needs(self) -> Needs | None:
        """Return the run-time requirements, or None if only the build can tell."""
        if self.poetry.get("dependencies") and "dependencies" not in self.project:
            return poetry.dependencies(self.poetry, self._where_key)
        if self._is_static("dependencies"):
            return self._from_toml(self.project.get("dependencies", ()))
        if files := self.dynamic.get("dependencies", {}).get("file"):
            return self._from_files(files, self._where_key("dependencies"))
        in_setup = self._from_setup(self.setup.strings("install_requires"))
        if listed := self.cfg.get("options", "install_requires", fallback=""):
            in_cfg = self._from_cfg(listed)
            return in_cfg and in_cfg + (in_setup or Needs())
        if in_setup is not None:
            return in_setup + self._conditional()
        hidden = self.setup.may_give("install_requires") or self.setup.gives("pbr")
        is_read = self.backend.startswith(("setuptools", "poetry")) and not self.project
        # No file lists any. That means none only if no code and no other backend can add some.
        return self._conditional() if is_read and not hidden else None

    def extras(self) -> Extras | None:
        readers = self._extras()
        return readers and {
            canonicalize_name(name): partial(self._extra, read) for name, read in readers.items()
        }

    def _extra(self, read: Callable[[], Needs | None]) -> Needs | None:
        with _reading(self.owner):
            needs = read()
        return needs and needs.as_implied()

    def _extras(self) -> Extras | None:
        """Return a reader for each extra, from the first file that lists extras."""
        if names := self.poetry.get("extras"):
            return {n: partial(poetry.dependencies, self.poetry, self._where_key, n) for n in names}
        if self._is_static("optional-dependencies"):
            table = self.project.get("optional-dependencies", {})
            return {name: partial(self._from_toml, lines) for name, lines in table.items()}
        if table := self.dynamic.get("optional-dependencies"):
            return {
                name: partial(self._from_files, entry.get("file"), self._where_key(name))
                for name, entry in table.items()
            }
        if (table := self.setup.table("extras_require")) is not None:
            names = {key.partition(":")[0] for key in table} - {""}
            return {name: partial(self._setup_extra, name) for name in names}
        if self.cfg.has_section("options.extras_require"):
            section = self.cfg["options.extras_require"]
            return {name: partial(self._from_cfg, lines) for name, lines in section.items()}
        return None if self.project or self.setup.may_give("extras_require") else {}

    def _conditional(self) -> Needs:
        """Return the requirements under keys such as `":python_version < '3.11'"`.

        Such an extra has no name, and is always required.
        """
        return self._setup_extra("") or Needs()

    def _setup_extra(self, name: str) -> Needs | None:
        """Return an extra of setup.py's `extras_require`, or None if it is computed."""
        needs = Needs()
        for key, strings in (self.setup.table("extras_require") or {}).items():
            extra, _, marker = key.partition(":")
            if extra == name:
                if (more := self._from_setup(strings, marker)) is None:
                    return None
                needs += more
        return needs

    def _is_static(self, key: str) -> bool:
        """Return whether `[project]` decides a key, rather than leaving it `dynamic`."""
        return bool(self.project) and key not in self.project.get("dynamic", ())

    def _setting(self, key: str) -> str | None:
        """Return a setting from setup.py or setup.cfg, or None if it is absent or computed."""
        if self.setup.gives(key):
            literal = self.setup.string(key)
            return literal[0] if literal else None
        return self.cfg.get("metadata", key, fallback=None)

    def _from_toml(self, lines: Iterable[str]) -> Needs:
        if isinstance(lines, str):
            raise CheckFailed(f"{self._where_in_toml(lines)}: expected a list", "Patch that line.")
        parsed = (parse_requirement(line, self._where_in_toml(line)) for line in lines)
        file = f"{self.owner}:pyproject.toml"
        return Needs(tuple(r if r.requirement.url else r._replace(origin=file) for r in parsed))

    def _from_setup(self, strings: list[tuple[str, int]] | None, marker: str = "") -> Needs | None:
        if strings is None:
            return None
        requires = (
            parse_requirement(with_marker(line, marker), f"{self.owner}:setup.py:{start + n - 1}")
            for text, start in strings
            for n, line in logical_lines(text)
        )
        return Needs(tuple(requires)).as_implied()

    def _from_cfg(self, value: str) -> Needs | None:
        if value.startswith("file:"):
            names = [name.strip() for name in value.removeprefix("file:").split(",")]
            return self._from_files(names, self._where_in_cfg(value))
        lines = (line for _, line in logical_lines(value))
        return Needs(tuple(parse_requirement(line, self._where_in_cfg(line)) for line in lines))

    def _from_files(self, files: str | list[str], named_at: str) -> Needs | None:
        """Return the requirements in some files.

        Return None if one is missing, and the project has code that may write it during the build.
        """
        names = [files] if isinstance(files, str) else files
        has_code = "backend-path" in self.system or self.read("setup.py") is not None
        if has_code and any(self.read(name) is None for name in names):
            return None
        return sum((read_requirements(self.read, n, self.owner, named_at) for n in names), Needs())

    def _where_in_toml(self, part: str) -> str:
        """Return the location of the first line of pyproject.toml that holds some text."""
        return line_of(self.toml, re.escape(part), f"{self.owner}:pyproject.toml")

    def _where_key(self, key: str) -> str:
        """Return the location of a key in pyproject.toml."""
        return line_of(self.toml, rf"^\W*{re.escape(key)}\W*=", f"{self.owner}:pyproject.toml")

    def _where_in_cfg(self, part: str) -> str:
        return line_of(self.cfg_text, re.escape(part), f"{self.owner}:setup.cfg")
