"""uv, asked two things: which versions go together, and where their files are.

uv builds a source distribution to learn its requirements, which would run fetched code on this
machine. So it may use wheels only, except for projects whose requirements we state for it.
"""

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

from imgbuild.core import disk, process, retry
from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed, Error, Offline
from imgbuild.core.retry import Fault, Retryable, Service
from imgbuild.inputs.python.solving.settings import uv_environment
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.release import Index
from imgbuild.store.store import Store

Stated = Mapping[str, Mapping[str, list[str]]]
"""The requirements of source distributions, by project and version."""

_UNREACHABLE = re.compile(r"Failed to (fetch|download)|error sending request|Request failed")
_LIST = re.compile(r"(?:one|all) of:((?:\n[^\s{]+(?:\{.*\}\S*)?$)+)(\n(?=[a-z]))?", re.MULTILINE)


class Unsolvable(CheckFailed):
    """No versions satisfy the requirements. The message is uv's explanation."""


def file_server(url: str) -> Service:
    """Return the package index or other file server that a URL is on."""
    login = "put a login for it in its URL or in ~/.netrc"
    return Service(urlsplit(redact(url)).netloc or url, "use a mirror, or load a bundle", login)


@dataclass(frozen=True)
class IndexFile:
    """A file to download, from an index or any other server."""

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
        """Return the URL of the index that each package comes from, without its login."""
        lists = {"requirements.txt": [f"{name}==={version}" for name, version in versions.items()]}
        stated: Stated = {name: {} for name in versions}
        output = self._compile(["--no-deps", "--emit-index-annotation"], lists, stated)
        return dict(re.findall(r"^([\w.-]+)==.*\n +# from (\S+)", output, re.MULTILINE))

    def _local_url(self, path: str) -> str:
        """Return the URL of a local file, which uv gives relative to its scratch folder."""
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
            return retry.with_retries(lambda: _run([*command, "--color=never"], folder))

    def _config(self, stated: Stated) -> str:
        """Return uv.toml. Its values are strings and lists of them, whose JSON is TOML too."""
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


def _run(command: process.Command, folder: Path) -> str:
    """Run uv once. Its own retries are off, since they would multiply the limit on silence."""
    seconds = str(retry.busy_silence_limit())
    env = uv_environment()
    ours = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": seconds, "UV_HTTP_CONNECT_TIMEOUT": seconds}
    result = process.run(command, env=ours | env, cwd=folder)
    if result.ok:
        return result.text
    failure = _failure(result.err[max(result.err.find("error: "), 0) :])
    has_retried = "UV_HTTP_RETRIES" in env
    if has_retried and isinstance(failure, Retryable) and failure.fault is not Fault.THROTTLED:
        raise failure.final()
    raise failure


def _failure(output: str) -> Error:
    if disk.is_full(output):
        paths = re.findall(r"[`\"\s](/[^\s`\":]+)", output)
        return disk.DiskFull(paths[-1] if paths else "uv's cache")
    if "No solution found" in output:
        reasoning = re.sub(r"\n\s*", "\n", output.partition("cause: ")[2] or output)
        return Unsolvable(_LIST.sub(_on_one_line, reasoning))
    if _UNREACHABLE.search(output):
        url = next(iter(re.findall(r"https?://[^\s`)]+", output)), "the index")
        causes = re.findall(r"^\s*cause: (.*)", output, re.MULTILINE) or [output]
        fault = retry.fault_in(output) or Fault.UNREACHABLE
        cause = "it timed out" if fault is Fault.SILENT else causes[-1]
        return file_server(url).failure(f"cannot reach {url}: {cause}", fault)
    return CheckFailed(f"uv cannot resolve the packages: {output.removeprefix('error: ')}")


def _on_one_line(match: re.Match[str]) -> str:
    """Join the version ranges of one package, which uv lists a line each, as in `a<1|>2`."""
    first, *others = match[1].strip().split("\n")
    ranges = (re.sub(r"^[\w.-]+(\[.*\])?(\{.*\})?", "", other) for other in others)
    return "|".join([first, *ranges]) + (" " if match[2] else "")
