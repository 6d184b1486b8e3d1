"""uv, asked two things: which versions go together, and where their files are.

uv builds a source distribution to learn its requirements, which would run fetched code on this
machine. So it may use wheels only, except for projects whose requirements we state for it.
"""

import errno
import itertools
import json
import re
import sys
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from imgbuild.core import process, retry
from imgbuild.core.errors import CheckFailed, Error, MissingResource, Offline
from imgbuild.inputs.python.solving.settings import SLOW_INDEX, index_timeout, uv_environment
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.release import Index
from imgbuild.store.store import Store

Stated = Mapping[str, Mapping[str, list[str]]]
"""The requirements of source distributions, by project and version."""

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_ATTEMPTS = 4
_UNREACHABLE = re.compile(r"Failed to (fetch|download)|error sending request|Request failed")
_LIST = re.compile(r"(?:one|all) of:((?:\n[^\s{]+(?:\{.*\}\S*)?$)+)(\n(?=[a-z]))?", re.MULTILINE)
_SILENT = re.compile(r"timed out|timeout")
_THROTTLED = "429 Too Many Requests"


class Unsolvable(CheckFailed):
    """No versions satisfy the requirements. The message is uv's explanation."""


class DiskFull(MissingResource):
    def __init__(self, place: str) -> None:
        advice = "Free disk space, for example with 'imgbuild gc', and run it again."
        super().__init__(f"the disk is full: no space left for {place}", advice)


class Throttled(MissingResource):
    def __init__(self, url: str) -> None:
        advice = "Try again later, or put a login for the index in its URL or in ~/.netrc."
        super().__init__(f"{url} is throttling requests", advice)


@dataclass(frozen=True)
class IndexFile:
    """A file on an index."""

    file: str
    url: str
    sha256: str | None
    size: int | None


@dataclass(frozen=True)
class Resolver:
    target: Target
    indexes: tuple[Index, ...]
    store: Store
    as_of: date | None = None
    undated: tuple[str, ...] = ()
    """Projects to which `as_of` does not apply."""
    prereleases: bool = False
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    offline: bool = False
    pages: Mapping[Index, Path] = field(default_factory=dict)
    """The local copy of each index that is limited to some packages."""
    merges_indexes: bool = False
    """Take the newest version on any index, and not only on the first that has the package."""

    def versions(
        self,
        requirements: Iterable[str],
        stated: Stated,
        *,
        preferred: Mapping[str, str] = {},
        fixed: Mapping[str, str] = {},
    ) -> dict[str, str]:
        lists = {
            "requirements.txt": requirements,
            "overrides.txt": self.overrides,
            "excludes.txt": self.excluded,
            "constraints.txt": [*self.constraints, *(f"{n}==={v}" for n, v in fixed.items())],
            "out.txt": [f"{name}=={version}" for name, version in preferred.items()],
        }
        options = [f"--{name}={name}.txt" for name in ("overrides", "excludes", "constraints")]
        options += ["--only-binary=:all:", *(f"--no-binary={name}" for name in stated)]
        if self.prereleases:
            options.append("--prerelease=allow")
        if self.merges_indexes:
            options.append("--index-strategy=unsafe-best-match")
        output = self._compile([*options, "--output-file=out.txt"], lists, stated)
        pins = re.findall(r"^([\w.-]+)===?(\S+)", output, re.MULTILINE)
        return {canonicalize_name(name): version for name, version in pins}

    def index_files(self, versions: Mapping[str, str]) -> dict[str, list[IndexFile]]:
        lists = {"requirements.txt": [f"{name}==={version}" for name, version in versions.items()]}
        stated: Stated = {name: {} for name in versions}
        output = self._compile(["--no-deps", "--format=pylock.toml"], lists, stated)
        index_files: dict[str, list[IndexFile]] = {name: [] for name in versions}
        for package in tomllib.loads(output).get("packages", ()):
            for file in filter(None, [*package.get("wheels", ()), package.get("sdist")]):
                url = file.get("url") or self._local_url(file["path"])
                name = file.get("name") or unquote(urlsplit(url).path.rpartition("/")[2])
                sha256 = file.get("hashes", {}).get("sha256")
                index_files[package["name"]].append(IndexFile(name, url, sha256, file.get("size")))
        return index_files

    def origins(self, versions: Mapping[str, str]) -> dict[str, str]:
        """The URL of the index that each comes from, without its login."""
        lists = {"requirements.txt": [f"{name}==={version}" for name, version in versions.items()]}
        stated: Stated = {name: {} for name in versions}
        output = self._compile(["--no-deps", "--emit-index-annotation"], lists, stated)
        return dict(re.findall(r"^([\w.-]+)==.*\n +# from (\S+)", output, re.MULTILINE))

    def _local_url(self, path: str) -> str:
        """uv gives a file of a local index relative to the scratch folder that it ran in."""
        with self.store.scratch() as sibling:
            return (sibling / path).resolve().as_uri()

    def _compile(
        self, options: list[str], lists: Mapping[str, Iterable[str]], stated: Stated
    ) -> str:
        if self.offline:
            raise Offline("Python packages are missing from the lock or the store")
        command: list[str | Path] = [find_uv_bin(), "pip", "compile", "requirements.txt", *options]
        command += [f"--python={sys.executable}", f"--python-version={self.target.python}"]
        command += [f"--python-platform={self.target.uv_platform}", "--no-header", "--no-annotate"]
        if self.as_of:
            command.append(f"--exclude-newer={self.as_of + timedelta(days=1)}T00:00:00Z")
            command += [f"--exclude-newer-package={name}=false" for name in self.undated]
        with self.store.scratch() as folder:
            for name, lines in lists.items():
                (folder / name).write_text("".join(f"{line}\n" for line in lines))
            (folder / "uv.toml").write_text(self._config(stated))
            result = _run([*command, "--color=never"], folder)
        if not result.ok:
            raise _failure(result.err[max(result.err.find("error: "), 0) :])
        return result.text

    def _config(self, stated: Stated) -> str:
        """Each table is flat, and a JSON string or list of them is TOML too."""
        tables: list[tuple[str, dict[str, object]]] = []
        for number, index in sorted(enumerate(self.indexes), key=lambda pair: not pair[1].packages):
            table: dict[str, object] = {"name": f"release-{number}", "url": index.url}
            if index.packages:
                # uv asks an explicit index for nothing, but learns the login for its files.
                tables.append(("index", table | {"explicit": True}))
                table = {"name": f"pages-{number}", "url": self.pages[index].as_uri()}
            tables.append(("index", table if index.as_of else table | {"exclude-newer": False}))
        for name, versions in stated.items():
            # An entry with no version answers for all the versions that we have not read yet.
            tables.append(("dependency-metadata", {"name": name}))
            for version, requires in versions.items():
                table = {"name": name, "version": version, "requires-dist": requires}
                tables.append(("dependency-metadata", table))
        return "".join(
            f"[[{title}]]\n"
            + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
            for title, table in tables
        )


def _run(command: process.Command, folder: Path) -> process.Result:
    """Run uv with our own retries, since uv's would multiply the timeout of a silent index."""
    seconds = f"{index_timeout():.0f}"
    env = uv_environment()
    attempts = 1 if "UV_HTTP_RETRIES" in env else _ATTEMPTS
    ours = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": seconds, "UV_HTTP_CONNECT_TIMEOUT": seconds}
    for attempt in itertools.count():
        result = process.run(command, env=ours | env, cwd=folder)
        may_pass = _UNREACHABLE.search(result.err) and not _SILENT.search(result.err)
        if result.ok or not may_pass or _is_out_of_space(result.err):
            break
        if _THROTTLED in result.err:
            if not retry.wait("a package index is throttling requests", attempt):
                break
        elif attempt + 1 >= attempts:
            break
        else:
            process.pause((attempt + 1) ** 2 / 4)
    return result


def _is_out_of_space(said: str) -> bool:
    return any(f"(os error {number})" in said for number in NO_SPACE)


def _failure(said: str) -> Error:
    causes = re.findall(r"^\s*cause: (.*)", said, re.MULTILINE) or [said]
    if _is_out_of_space(said):
        paths = re.findall(r"[`\"\s](/[^\s`\":]+)", said)
        return DiskFull(paths[-1] if paths else "uv's cache")
    if "No solution found" in said:
        reasoning = re.sub(r"\n\s*", "\n", said.partition("cause: ")[2] or said)
        return Unsolvable(_LIST.sub(_on_one_line, reasoning))
    if _UNREACHABLE.search(said):
        url = next(iter(re.findall(r"https?://[^\s`)]+", said)), "the index")
        if _THROTTLED in said:
            return Throttled(url)
        if _SILENT.search(said):
            return MissingResource(f"cannot reach {url}: it timed out", SLOW_INDEX)
        return MissingResource(f"cannot reach {url}: {causes[-1]}", "Check the network.")
    return CheckFailed(f"uv cannot resolve the packages: {said.removeprefix('error: ')}")


def _on_one_line(match: re.Match[str]) -> str:
    """uv lists the ranges of one package a line each. `a<1|>2` keeps a statement in one piece."""
    first, *others = match[1].strip().split("\n")
    ranges = (re.sub(r"^[\w.-]+(\[.*\])?(\{.*\})?", "", other) for other in others)
    return "|".join([first, *ranges]) + (" " if match[2] else "")
