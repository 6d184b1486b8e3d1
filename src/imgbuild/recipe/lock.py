"""The lock: what every input of a release is, by hash. It never names an index or a mirror."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import PositiveInt, StringConstraints

from imgbuild.core import hashing
from imgbuild.recipe.model import Model
from imgbuild.recipe.values import (
    CudaArch,
    FileName,
    FullHash,
    ImagePath,
    ImageReference,
    InnerPath,
    Line,
    Name,
    Platform,
    Project,
    Ref,
    Sha256,
    Url,
)

FORMAT = 1
IN_IMAGE = "/etc/imgbuild/lock.json"
CARGO = "cargo:"
"""The prefix that marks Rust's toolchain and crates among a source's downloads."""
GIT_CRATES = "cargo."
"""The prefix of the name of a dependency that is a git repository of crates."""
OTHER_FILES = "other-files"
"""The entry of `overlay` for the files that scripts change outside their packages."""
STRAY = r"(tests?|docs?|examples)/|(LICEN[CS]E|NOTICE|README)[^/]*$|build_backend[.]py$"
"""Matches the files that many wheels put into site-packages by accident. No package reads them."""

ModeAndOwner = Annotated[str, StringConstraints(pattern=r"^[0-7]{4} [0-9]+:[0-9]+$")]
Group = Literal["build", "run", "installer"]
PatchState = Literal["applied", "present", "obsolete", "skipped", "drifted"]
LibraryOrigin = Literal["wheel", "wheel-if-unchanged", "source"]
MergeState = Literal["merged", "contained", "squashed", "picked", "reverted", "absent"]


class BasePin(Model):
    """The base image: by a registry's digest, or by identity and layers if it is only local."""

    image: ImageReference
    digest: Sha256 | None = None
    identity: Sha256 | None = None
    layers: tuple[Sha256, ...] = ()

    @property
    def key(self) -> str:
        """The hash that pins it."""
        return str(self.digest or self.identity)

    @property
    def alias(self) -> str:
        """A local tag that never moves and is never looked up in a registry."""
        return f"localhost/imgbuild-base:{self.key[:32]}"

    @property
    def reference(self) -> str:
        """The name to build from."""
        return f"{self.image}@sha256:{self.digest}" if self.digest else self.alias


class Stored(Model):
    """A file of the store."""

    sha256: Sha256
    size: int
    origin: Line | None = None
    """Its URL or its name in the workspace, unless an index or archive has it."""

    @property
    def url(self) -> str | None:
        """The URL from which any machine can download it, if there is one."""
        return self.origin if (self.origin or "").startswith(("http://", "https://")) else None

    @property
    def is_in_workspace(self) -> bool:
        return bool(self.origin) and "://" not in str(self.origin)


class DownloadPin(Stored):
    """A file that the release gives by URL or by its path in the workspace."""

    executable: bool = False

    @property
    def file(self) -> str:
        """A fixed file name, since a build finds the file by its hash."""
        return "file"


class RustPins(Model):
    """The Rust toolchain and the crates of one source."""

    version: Line
    toolchain: DownloadPin
    crates: dict[FileName, DownloadPin] = {}
    """By NAME-VERSION. The crates from git are among the source's dependencies."""


class Pin(Model):
    """A git repository at one commit."""

    url: Url
    commit: FullHash
    tree: FullHash


class PatchPin(Model):
    name: Line
    sha256: Sha256
    state: PatchState
    made_on: tuple[FullHash, ...] = ()
    """For a diff that needed a three-way merge, the commits that have its old files."""


class MergePin(Model):
    """A pull request, branch or commit that is merged, picked or reverted."""

    url: Url
    ref: Ref | None = None
    commit: FullHash
    state: MergeState
    how: Literal["merge", "pick", "revert"] = "merge"
    base: Ref | None = None
    exclude: tuple[InnerPath, ...] = ()
    fork: FullHash | None = None
    """A pick or revert takes the difference between this commit and `commit`."""


class TreePin(Pin):
    """A source or dependency, with its submodules and patches."""

    ref: Ref | None = None
    declared: Line | None = None
    """The version that CMake declares, for a dependency whose commit only the release gives."""
    submodules: dict[InnerPath, Pin] = {}
    patches: tuple[PatchPin, ...] = ()
    result: FullHash
    """The tree that is built: merged, with its submodules, and patched."""


class PackagePin(Model):
    """The Python package that a source becomes."""

    name: Project
    version: Line | None = None
    """Absent where only the build can tell."""
    files: Sha256
    """A digest of the tracked files that are installed."""


class FilePin(Stored):
    """A wheel, a source distribution or an apt package."""

    version: Line
    file: FileName
    groups: tuple[Group, ...]

    @property
    def is_sdist(self) -> bool:
        return not self.file.endswith((".whl", ".deb"))

    @property
    def is_only_the_installer(self) -> bool:
        return self.groups == ("installer",)


class ReferencePin(TreePin):
    """The tree that a published wheel was built from, with the patches that are `targets_only`."""

    deps: dict[Line, TreePin] = {}


class ReusePin(Model):
    """The published wheel of a source with `build.reuse`."""

    wheel: FilePin
    built_from: ReferencePin
    libraries: dict[InnerPath, LibraryOrigin]
    """Where each of its libraries will come from, if the build makes it. The dry run decides."""
    branches: tuple[Line, ...] = ()
    """The dependencies of `built_from` that follow a branch."""
    assembler: dict[Project, FilePin] = {}
    """The wheels of the programs that turn its PTX into machine code."""


class SourcePin(TreePin):
    """A source of the release, with all else that its build needs."""

    merges: tuple[MergePin, ...] = ()
    merged: FullHash | None = None
    """The tree after the merges."""
    deps: dict[Line, TreePin] = {}
    native: FullHash | None = None
    """The tree that the compile could see when this was locked. It is informational."""
    package: PackagePin | None = None
    downloads: dict[InnerPath, DownloadPin] = {}
    rust: RustPins | None = None
    reuse: ReusePin | None = None
    replaces: tuple[InnerPath, ...] = ()
    """The files of wheels that become links to this source's files."""

    @property
    def placed(self) -> dict[str, DownloadPin]:
        """Every download of its build: by its path in the tree, or for Rust as `cargo:NAME`."""
        rust = {"toolchain": self.rust.toolchain, **self.rust.crates} if self.rust else {}
        return self.downloads | {f"{CARGO}{name}": pin for name, pin in rust.items()}


class PatchedPin(Model):
    """The changes to a package that is not built from a source."""

    tree: FullHash
    patches: tuple[PatchPin, ...] = ()
    result: FullHash
    changed: dict[InnerPath, FullHash | None] = {}
    """The blob of each file that differs from the package's; null for one that is deleted."""


class BuiltFrom(Model):
    """The commit of the base's binaries, if `python_from` could find it by a ref or version."""

    ref: Line
    commit: FullHash | None = None


class OverlayPin(PatchedPin):
    """The changes to a package of an overlay's base."""

    folder: ImagePath
    built_from: BuiltFrom | None = None
    modes: dict[ImagePath, ModeAndOwner] = {}
    """The files and links whose mode or owner a script changed from the base's or the default."""
    folders: dict[ImagePath, ModeAndOwner] = {}
    """The folders that scripts made or changed, except those that follow from the files."""
    deleted_folders: tuple[ImagePath, ...] = ()


class Overlap(Model):
    """Paths that several wheels own with different bytes."""

    winner: Project
    losers: tuple[Project, ...]
    paths: tuple[InnerPath, ...]


class BuildEnvironment(Model):
    """How one build's packages differ from those that the other builds share."""

    packages: dict[Project, FilePin]
    without: tuple[Project, ...] = ()


class PythonPins(Model):
    inputs: Sha256
    """A digest of the requirements. While it matches, nothing is resolved again."""
    implied: tuple[Line, ...] = ()
    """The requirements, besides `inputs`, from setup.py, Poetry's tables and sources' extras."""
    as_of: Line | None = None
    packages: dict[Project, FilePin]
    builds: dict[Line, BuildEnvironment] = {}
    """The builds that need other packages than the rest, as SOURCE or sdist.NAME."""
    overlaps: tuple[Overlap, ...] = ()
    replaces: tuple[Project, ...] = ()
    """Packages of an overlay's base that are replaced by ours, or removed."""

    def for_build(self, build: str) -> dict[str, FilePin]:
        """Return the packages that are installed to build a source or source distribution."""
        own = self.builds.get(build, BuildEnvironment(packages={}))
        shared = in_group(self.packages, "build")
        return {name: pin for name, pin in shared.items() if name not in own.without} | own.packages

    @property
    def names(self) -> set[str]:
        return {*self.packages, *(name for own in self.builds.values() for name in own.packages)}


class AptPins(Model):
    inputs: Sha256
    packages: dict[Line, FilePin]
    replaces: tuple[Line, ...] = ()
    """Packages of the base that are upgraded or removed in the image."""
    build_replaces: tuple[Line, ...] = ()
    """Packages of the base that are upgraded or removed only for compiling."""


class Lock(Model):
    format: int
    release: Line
    trial: Line | None = None
    """How a trial differs from the release. Only the lock inside a trial's image has it."""
    revision: PositiveInt = 1
    """The revision of the built-in releases, images and patches."""
    platform: Platform
    cuda_arch: CudaArch
    base: BasePin
    sources: dict[Name, SourcePin] = {}
    overlay: dict[Line, OverlayPin] = {}
    python: PythonPins | None = None
    patched_packages: dict[Project, PatchedPin] = {}
    apt: AptPins | None = None
    files: dict[ImagePath, DownloadPin] = {}

    def text(self) -> str:
        """Return the content of the lock file."""
        return _indented(self.model_dump_json(exclude_defaults=True))

    @property
    def sha256(self) -> str:
        return hashing.sha256(self.text().encode())

    def has_same_pins(self, other: "Lock | None") -> bool:
        """Return whether two locks are equal, apart from the values derived from the pins.

        Those values may differ from one version of imgbuild to the next.
        """
        if other is None:
            return False
        derived = {"sources": {"__all__": {"native"}}}
        return self.model_dump(exclude=derived) == other.model_dump(exclude=derived)

    @property
    def wheels(self) -> dict[str, FilePin]:
        """The Python packages, source distributions included."""
        return self.python.packages if self.python else {}

    @property
    def build_wheels(self) -> dict[str, dict[str, FilePin]]:
        """The wheels that only one build has, by that build."""
        builds = self.python.builds if self.python else {}
        return {build: own.packages for build, own in builds.items()}

    @property
    def debs(self) -> dict[str, FilePin]:
        return self.apt.packages if self.apt else {}

    @property
    def downloads(self) -> dict[str, DownloadPin]:
        """The release's own files by their paths, and each build's as SOURCE:PATH."""
        return self.files | {
            f"{name}:{path}": pin
            for name, source in self.sources.items()
            for path, pin in source.placed.items()
        }

    @property
    def reuses(self) -> dict[str, ReusePin]:
        """The published wheel of each source that has one."""
        return {name: source.reuse for name, source in self.sources.items() if source.reuse}

    def stored(self) -> list[Stored]:
        """Return every file that the store must have for a build."""
        own = (pin for pins in self.build_wheels.values() for pin in pins.values())
        reused = (
            pin for one in self.reuses.values() for pin in (one.wheel, *one.assembler.values())
        )
        return [*self.wheels.values(), *own, *reused, *self.debs.values(), *self.downloads.values()]

    def trees(self) -> Iterator[tuple[str, TreePin]]:
        """Yield each source, and each of its dependencies as SOURCE/NAME."""
        for name, source in self.sources.items():
            yield name, source
            yield from ((f"{name}/{dep}", pin) for dep, pin in source.deps.items())

    def patched(self) -> dict[str, TreePin | PatchedPin]:
        """Return all that can have patches: trees, an overlay's packages and python/PACKAGE."""
        packages = {f"python/{name}": pin for name, pin in self.patched_packages.items()}
        return {**dict(self.trees()), **self.overlay, **packages}

    def pins(self) -> Iterator[tuple[str, Pin]]:
        """Yield every repository: the trees, and their submodules as TREE:PATH."""
        for name, tree in self.trees():
            yield name, tree
            yield from ((f"{name}:{path}", pin) for path, pin in tree.submodules.items())

    def commits(self) -> set[str]:
        """Return every commit that a build reads, those of published wheels included."""
        references = [one.built_from for one in self.reuses.values()]
        trees = [*references, *(dep for one in references for dep in one.deps.values())]
        pins = [*trees, *(pin for tree in trees for pin in tree.submodules.values())]
        old = {commit for _, pin in self.trees() for p in pin.patches for commit in p.made_on}
        return old | {pin.commit for pin in (*pins, *dict(self.pins()).values())}


@lru_cache(maxsize=4)
def _indented(compact: str) -> str:
    """Cached, since a build needs a lock's text several times, and Python indents JSON slowly."""
    return json.dumps(json.loads(compact), indent=2, sort_keys=True) + "\n"


def in_group(packages: dict[str, FilePin], group: Group) -> dict[str, FilePin]:
    """Return the packages of one group, sorted by name."""
    return {name: pin for name, pin in sorted(packages.items()) if group in pin.groups}
