"""The release file. One schema serves images and releases."""

from datetime import date
from graphlib import CycleError, TopologicalSorter
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from imgbuild.core.doubts import KINDS
from imgbuild.core.errors import did_you_mean
from imgbuild.recipe import toolkit
from imgbuild.recipe.download import File
from imgbuild.recipe.environment import expanded
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.model import Model
from imgbuild.recipe.overlay import Overlay
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.source import Build, Source
from imgbuild.recipe.values import (
    CudaArch,
    CudaVersion,
    Deb,
    ImageFile,
    ImagePath,
    ImageReference,
    InnerPath,
    Label,
    Line,
    MajorMinor,
    Name,
    PackageVersion,
    Platform,
    Project,
    PythonPackage,
    PythonRequirement,
    Repository,
    Size,
    Text,
    User,
    Variable,
    WebUrl,
    Words,
    this_platform,
)

VENV = "/opt/venv"


class Jobs(Model):
    """The number of compile jobs is the least of `max`, the cores, and free memory / `memory`."""

    max: PositiveInt = 16
    """The ceiling: `MAX_JOBS` in every compiling stage."""
    memory: Size = 2 << 30
    """The memory that one job may need. Default: `2GiB`."""
    runtime: PositiveInt | None = None
    """`MAX_JOBS` in the finished image, for JIT compiles."""


class Index(Model):
    """A package index that is searched before the default one."""

    url: WebUrl
    """The URL of its simple API."""
    as_of: bool = True
    """False for an index that gives no upload times."""
    packages: tuple[Project, ...] | None = Field(None, min_length=1)
    """It serves only these, and they come from no other. Default: whatever it has."""


class NamedVersion(Model):
    """A place in a source's tree that may name a package's version."""

    source: Name
    """The source."""
    file: InnerPath
    """A JSON file of its tree."""
    key: Line
    """The keys that lead to the version, joined by dots."""


class Upgrade(Model):
    """A version that replaces the one that other packages require, whatever `as_of` is."""

    at_least: PackageVersion | None = None
    """An older version is replaced by this one."""
    named_in: NamedVersion | None = None
    """If the tree names a version there, and it is not below `at_least`, that one is used."""

    @model_validator(mode="after")
    def _names_a_version(self) -> Self:
        if not (self.at_least or self.named_in):
            raise ValueError("give 'at_least' or 'named_in'")
        return self


class Python(Model):
    """The image's Python, and its packages."""

    version: MajorMinor
    """The version of the image's `python3`, so that resolving needs no engine."""
    glibc: MajorMinor = "2.28"
    """The image's glibc, which decides the wheels that fit."""
    packages: tuple[PythonPackage, ...] = ()
    """Installed in the image, besides what the sources require. Also a wheel's URL or path."""
    build_packages: tuple[PythonPackage, ...] = ()
    """Installed for compiling only, besides what the sources require."""
    overrides: tuple[PythonRequirement, ...] = ()
    """Each replaces all other requirements on that package."""
    upgrades: dict[Project, Upgrade] = {}
    """For packages that are required at a faulty version. `packages` and `overrides` win."""
    exclude: tuple[Project, ...] = ()
    """Never installed, even if required."""
    from_source: tuple[Project, ...] = ()
    """Built from their source distributions, even where a wheel fits."""
    prefer: tuple[Project, ...] = ()
    """Which package wins when two wheels have the same path with different contents."""
    indexes: tuple[Index, ...] = ()
    """Extra package indexes."""
    patches: dict[Project, tuple[Patch, ...]] = {}
    """For locked packages. Paths start at site-packages, or at a source distribution's top."""
    remove: tuple[Project, ...] = ()
    """Uninstalled from an overlay's base."""

    @model_validator(mode="after")
    def _one_index_each(self) -> Self:
        names = [name for index in self.indexes for name in {*(index.packages or ())}]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"{min(twice)} is in the 'packages' of two indexes")
        return self


class Apt(Model):
    """Debian or Ubuntu packages."""

    build: tuple[Deb, ...] = ()
    """Installed for compiling only."""
    run: tuple[Deb, ...] = ()
    """Installed in the image, and for compiling."""
    snapshot: WebUrl | None = None
    """An archive that replaces the base's apt sources; `{timestamp}` and `{date}` are `as_of`."""
    suites: tuple[Name, ...] = ()
    """The snapshot's suites. Default: the base's release, with Ubuntu's updates and security."""
    components: tuple[Name, ...] = ()
    """The snapshot's components. Default: `main`, with Ubuntu's `universe`."""
    key: Line | None = None
    """A file with the snapshot's signing key, if the base does not trust it already."""


class Toolchain(Model):
    """The compiler. A probe tries it for the arch before the first long compile."""

    cuda: CudaVersion | None = None
    """The version of [the toolkit](builders.md#the-toolkit) to install from NVIDIA's wheels."""
    env: dict[Variable, Text] = {}
    """The environment of every compiling stage."""
    headers: tuple[InnerPath, ...] = ()
    """Headers that the probe includes."""
    libraries: tuple[Name, ...] = ()
    """Libraries that it links, named as after `-l`."""
    retarget: bool = False
    """Assemble PTX for `cuda_arch` while building, and make no machine code for other GPUs."""


class Jit(Model):
    """What the image compiles while it runs."""

    caches: tuple[ImagePath, ...] = ()
    """The cache folders. The build prints the mounts for them."""
    inputs: tuple[Line, ...] = ()
    """Packages, sources and `SOURCE/DEP`s that kernels are compiled from. `ignore` spares them."""
    ignore: tuple[Line, ...] = ()
    """Those whose changes keep the caches, since no kernel depends on them; `*` is allowed."""


class Release(Model):
    """A release, or an image that releases extend."""

    extends: Line | None = None
    """An image (`images/vllm`) or another release (`versions/r27`)."""
    name: Repository
    """The image repository."""
    base: ImageReference
    """The base image. A tag alone, or a local image, is pinned by the lock."""
    platform: Platform = Field(default_factory=this_platform)
    """`linux/arm64` or `linux/amd64`. Default: this machine's."""
    cuda_arch: CudaArch = "12.1a"
    """`TORCH_CUDA_ARCH_LIST` in every compiling stage and in the image."""
    as_of: date | None = None
    """Packages resolve as of the end of this day, UTC."""
    jobs: Jobs = Jobs()
    """The compile budget."""
    sources: dict[Name, Source] = {}
    """The repositories and folders. Put the one that changes most often first."""
    python: Python | None = None
    """The Python packages."""
    apt: Apt = Apt()
    """The system packages."""
    toolchain: Toolchain = Toolchain()
    """What the compiler must have."""
    overlay: Overlay | None = None
    """Changes to a published image."""
    env: dict[Variable, Text] = {}
    """The image's environment. A value may name other variables, or its own earlier value."""
    files: dict[ImageFile, File] = {}
    """Files and folders, by their paths in the image. After a final `/`, a file keeps its name."""
    workdir: ImageFile | None = None
    """The working folder. If the base lacks it, it is made for `user`."""
    user: User | None = None
    """The user that containers and gates run as."""
    labels: dict[Label, Text] = {}
    """Extra labels."""
    entrypoint: Words | None = None
    """The entry point; `[]` clears the base's."""
    cmd: Words | None = None
    """The command."""
    jit: Jit = Jit()
    """The JIT caches."""
    gates: dict[Name, Gate] = {}
    """The gates, besides the [default ones](gates.md#default-gates)."""
    accept: dict[Name, tuple[Line, ...]] = {}
    """The doubts that do not stop the build: for each kind, the cases that its error names."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for kind in self.accept.keys() - KINDS:
            advice = did_you_mean(kind, KINDS)
            raise ValueError(f"'accept.{kind}' is not a kind of doubt. {advice}".strip())
        for name, build in self.builds.items():
            if build.yields == "wheel" and not self.python:
                raise ValueError(f"{name} is built as a wheel, so 'python.version' is needed")
        if cuda := self.toolchain.cuda:
            if not self.python or self.overlay:
                raise ValueError("'toolchain.cuda' needs 'python.version', and no 'overlay'")
            if int(cuda.partition(".")[0]) < toolkit.FIRST_MAJOR:
                raise ValueError(f"NVIDIA's wheels have no nvcc for CUDA {cuda}, only from 13.0 on")
        if "{" in (self.apt.snapshot or "") and not self.as_of:
            raise ValueError("'apt.snapshot' names a day, so 'as_of' is needed")
        for package in self.overlay.packages.values() if self.overlay else ():
            if unknown := package.sources - self.sources.keys():
                raise ValueError(f"the overlay names '{min(unknown)}', which is not a source")
        if self.python and self.python.remove and not self.overlay:
            raise ValueError("'python.remove' is for an overlay; use 'python.exclude'")
        if "settings" in self.gates:
            raise ValueError("the gate name 'settings' is taken by one that always runs")
        if len({name.lower() for name in self.sources}) < len(self.sources):
            raise ValueError("two sources have names that differ only in case")
        return self

    @model_validator(mode="after")
    def _sources_are_consistent(self) -> Self:
        for name, source in self.sources.items():
            origin = self.sources.get(source.from_ or "")
            if source.from_ and (not origin or origin.from_):
                what = "which is not a source with a 'url' or 'path'"
                raise ValueError(f"{name} is 'from' {source.from_}, {what}")
        for name, build in self.builds.items():
            if unknown := set(build.needs) - self.builds.keys():
                message = f"{name} needs '{min(unknown)}', which is not a source with a 'build'"
                raise ValueError(message)
            if build.links and not (self.python or self.overlay):
                raise ValueError(f"{name} has 'replaces', and the release has no Python packages")
        try:
            self.needed_by(*self.builds)
        except CycleError as error:
            raise ValueError(f"circular 'needs': {' -> '.join(error.args[1][::-1])}") from None
        return self

    @model_validator(mode="after")
    def _folders_need_no_history(self) -> Self:
        """Refuse the keys that compare a source with an earlier commit, which a folder lacks."""
        sources = self.sources
        folders = {name for name, source in sources.items() if sources[source.from_ or name].path}
        for name, build in self.builds.items():
            if build.reuse and name in folders:
                raise ValueError(f"'build.reuse' needs a repository, and {name} is a folder")
        for package in self.overlay.packages.values() if self.overlay else ():
            if package.python_from and (name := package.python_from.source) in folders:
                message = f"'python_from' needs a repository, and {name} is a folder"
                raise ValueError(f"{message}. Use 'files', or give it a 'build'")
        return self

    def needed_by(self, *names: str) -> list[str]:
        """Return the sources that these need, directly or not, each after its own needs."""
        needs = {name: build.needs for name, build in self.builds.items()}
        needed = {need for name in names for need in needs[name]}
        order = list(TopologicalSorter(needs).static_order())
        for name in reversed(order):
            needed |= set(needs[name]) if name in needed else set()
        return [name for name in order if name in needed]

    @property
    def builds(self) -> dict[str, Build]:
        """The build settings of each source that is built."""
        return {name: source.build for name, source in self.sources.items() if source.build}

    @property
    def interpreter(self) -> str:
        """The Python that has the image's packages."""
        if self.overlay:
            return self.overlay.python
        return f"{VENV}/bin/python" if self.python else "python3"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that the release adds to the base's environment."""
        env = {"TORCH_CUDA_ARCH_LIST": self.cuda_arch}
        if self.jobs.runtime:
            env["MAX_JOBS"] = str(self.jobs.runtime)
        return env | self._over_toolkit("env", self.env, env, toolkit.FOR_THE_IMAGE)

    @property
    def toolchain_environment(self) -> dict[str, str]:
        outer = {"TORCH_CUDA_ARCH_LIST": self.cuda_arch}
        return self._over_toolkit("toolchain.env", self.toolchain.env, outer, toolkit.FOR_COMPILING)

    def _over_toolkit(
        self, key: str, env: dict[str, str], outer: dict[str, str], of_toolkit: dict[str, str]
    ) -> dict[str, str]:
        """Return `env` expanded, with the toolkit's variables if the release has one."""
        of_toolkit = of_toolkit if self.toolchain.cuda else {}
        return toolkit.below(expanded(key, env, outer | of_toolkit, self.accept), of_toolkit)

    def gate_environment(self, name: str) -> dict[str, str]:
        """Return the variables that a gate adds to the image's environment."""
        return expanded(f"gates.{name}.env", self.gates[name].env, self.environment, self.accept)

    def patch_environment(self, patch: Patch) -> dict[str, str]:
        return expanded(f"patches.{patch.name}.env", patch.env, {}, self.accept)

    def build_environment(self, source: str) -> dict[str, str]:
        """Return the variables that one source's build adds to the toolchain's environment."""
        build = self.builds[source]
        written = (build.rust.env if build.rust else {}) | build.env
        env = {
            name: value.replace("{cuda_arch}", self.cuda_arch) for name, value in written.items()
        }
        outer = self.toolchain_environment | {"TORCH_CUDA_ARCH_LIST": self.cuda_arch, "OUT": "/out"}
        return expanded(f"sources.{source}.build.env", env, outer, self.accept)
