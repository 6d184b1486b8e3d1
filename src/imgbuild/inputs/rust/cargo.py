"""What a Cargo.lock pins, and where a git repository keeps its crates."""

import posixpath
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from imgbuild.core import textfile
from imgbuild.core.errors import CheckFailed
from imgbuild.core.hashing import digest
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.lock import GIT_CRATES
from imgbuild.recipe.source import Build

CRATES_IO = (
    "registry+https://github.com/rust-lang/crates.io-index",
    "sparse+https://index.crates.io/",
)
_GIT = re.compile(r"git\+(?P<url>[^?#]+)(?:\?(?P<query>[^#]*))?#(?P<commit>[0-9a-f]{40})")


class Crate(NamedTuple):
    name: str
    version: str
    source: str
    checksum: str


class GitSource(NamedTuple):
    """A git repository and commit that one or more crates come from."""

    url: str
    reference: tuple[tuple[str, str], ...]
    """`rev`, `tag` or `branch`, if the manifest gives one."""
    commit: str

    @property
    def dep(self) -> str:
        """The repository's name among the source's dependencies."""
        repository = self.url.lower().rstrip("/").rpartition("/")[2].removesuffix(".git")
        name = re.sub(r"[^a-z0-9]+", "-", repository)
        return f"{GIT_CRATES}{name}-{self.commit[:8]}"

    @property
    def key(self) -> str:
        return f"git-{digest(self)[:12]}"


class CargoLock(NamedTuple):
    """The crates of a source's Cargo.lock files: those of crates.io, and those of git."""

    crates: list[Crate]
    git: dict[GitSource, list[Crate]]


GitCrates = Mapping[GitSource, Mapping[str, str]]
"""For each repository, where its crates and their workspace's manifest are in it."""


def read_locks(tree: Tree, build: Build, owner: str) -> CargoLock:
    """Return the crates that the files in `rust.locks` pin. The tree's own crates are left out."""
    assert build.rust
    crates: set[Crate] = set()
    for path in map(build.in_tree, build.rust.locks):
        if tree.read_through_links(path) is None:
            locks = (other for other in tree.entries if other.endswith("Cargo.lock"))
            others = [posixpath.relpath(f"/{lock}", f"/{build.subdir or ''}") for lock in locks]
            advice = f"Set 'rust.locks' to one of: {', '.join(others)}." if others else ""
            raise CheckFailed(f"{owner} has no {path}", advice or "Add one with a patch.")
        packages = read_toml(tree, path, owner).get("package", ())
        crates |= {
            _crate(package, f"{owner}:{path}") for package in packages if "source" in package
        }
    lock = CargoLock([], {})
    for crate in sorted(crates):
        if match := _GIT.fullmatch(crate.source):
            reference = tuple(parse_qsl(match["query"] or ""))
            source = GitSource(match["url"], reference, match["commit"])
            lock.git.setdefault(source, []).append(crate)
        else:
            lock.crates.append(crate)
    return lock


def _crate(package: dict[str, Any], file: str) -> Crate:
    """Return the crate of one `[[package]]` table. Raise if it cannot be pinned."""
    crate = Crate(*(str(package.get(key, "")) for key in Crate._fields))
    if not re.fullmatch(r"[\w-]+ \d[\w.+-]*", f"{crate.name} {crate.version}", re.ASCII):
        message = f"{file}: {crate.name!r} {crate.version!r} is not a crate's name and version"
        raise CheckFailed(message)
    if _GIT.fullmatch(crate.source):
        return crate
    if crate.source not in CRATES_IO:
        message = f"{file}: {crate.name} is from {crate.source}, not from crates.io or git"
        raise CheckFailed(message, "Patch the project to take it from one of those.")
    if not re.fullmatch(r"[0-9a-f]{64}", crate.checksum):
        message = f"{file}: {crate.name} {crate.version} has no checksum"
        raise CheckFailed(message, "Patch in a Cargo.lock that Rust 1.41 or later has written.")
    return crate


def read_toml(tree: Tree, path: str, owner: str) -> dict[str, Any]:
    """Return the parsed TOML file, or {} if the tree does not have it."""
    try:
        text = textfile.decode(tree.read_through_links(path) or b"", f"{owner}:{path}")
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise CheckFailed(f"{owner}:{path} cannot be read: {error}") from None


def locate(tree: Tree, crates: list[Crate], owner: str) -> dict[str, str]:
    """Return the folder of each crate by name, and their workspace's manifest as `Cargo.toml`."""
    paths = sorted((p for p in tree.entries if posixpath.basename(p) == "Cargo.toml"), key=len)
    manifests = {}
    for path in paths:
        with suppress(CheckFailed):  # Cargo also ignores a broken manifest among test files.
            manifests[posixpath.dirname(path)] = read_toml(tree, path, owner)
    places = {}
    for crate in crates:
        packages = ((folder, data.get("package", {})) for folder, data in manifests.items())
        named = (folder for folder, package in packages if package.get("name") == crate.name)
        if (folder := next(named, None)) is None:
            raise CheckFailed(f"{owner} has no crate {crate.name}", "Patch the Cargo.lock.")
        places[crate.name] = folder
    roots = {_workspace_of(folder, manifests) for folder in places.values()} - {None}
    if len(roots) > 1:
        message = f"the crates of {owner} are in more than one workspace, which is not supported"
        raise CheckFailed(message)
    return places | ({"Cargo.toml": posixpath.join(str(*roots), "Cargo.toml")} if roots else {})


def _workspace_of(folder: str, manifests: dict[str, dict[str, Any]]) -> str | None:
    """Return the nearest folder at or above a crate whose manifest has a `[workspace]`."""
    while "workspace" not in manifests.get(folder, {}):
        if not folder:
            return None
        folder = posixpath.dirname(folder)
    return folder
