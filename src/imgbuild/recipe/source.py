"""The `sources` section of a release."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, JsonValue, PositiveInt, Tag, model_validator

from imgbuild.recipe.model import Model
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.values import (
    GitHash,
    InnerPath,
    Line,
    Name,
    Project,
    PythonRequirement,
    Ref,
    Text,
    Url,
    Variable,
)


class Merge(Model):
    """A pull request or branch to merge."""

    pr: PositiveInt | None = None
    """The pull request's number."""
    ref: Ref | None = None
    """A branch or other ref, instead of `pr`."""
    commit: GitHash | None = None
    """Its head. If absent, it is looked up once and the lock holds it."""
    url: Url | None = None
    """Its repository, if that is not the source's."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.pr or self.ref or self.commit):
            raise ValueError("give 'pr', 'ref' or 'commit'")
        return self

    @property
    def head(self) -> str | None:
        return self.ref or (f"refs/pull/{self.pr}/head" if self.pr else None)

    @property
    def label(self) -> str:
        return f"#{self.pr}" if self.pr else self.ref or str(self.commit)[:12]


class CMake(Model):
    """Where to find the sources that the tree's CMake would clone."""

    files: tuple[InnerPath, ...] = ("CMakeLists.txt",)
    """The top file first, and any whose dependencies are always pinned; `*` is allowed."""
    variables: dict[Line, Text] = {}
    """Values that decide a pin, and that CMake gets or finds outside the release's settings."""


class Pinned(Model):
    commit: GitHash | None = None
    """The full hash of the commit."""
    tree: GitHash | None = None
    """That commit's tree, before merges and patches. If absent, the lock records it."""
    skip_submodules: tuple[InnerPath, ...] = ()
    """Submodules to leave out, by path; `*` is allowed."""
    patches: tuple[Patch, ...] = ()
    """Applied in order, after those inherited. They may change files of submodules."""


class Dep(Pinned):
    """A source that CMake declares. Its `commit` and `tree` are what the release expects."""

    url: Url | None = None
    """Where to fetch it, if not from where CMake says."""
    env: Variable | None = None
    """The variable that tells the build its folder. If absent, `CMAKE_ARGS` does."""
    subdir: InnerPath | None = None
    """A folder inside it to hand over instead of its top."""
    skip: bool = False
    """This build does not use it, so it is neither pinned nor handed over."""
    optional: bool = False
    """The tree need not declare it, so one file can serve several versions of the source."""


class Output(Model):
    """A file that the build must yield only if the source has a certain dependency."""

    path: Line
    """The end of its path; `*` is allowed."""
    dep: Line
    """The dependency, by FetchContent name."""


_PathOrOutput = Annotated[
    Annotated[Line, Tag("[path]")] | Annotated[Output, Tag("[output]")],
    Discriminator(lambda entry: "[output]" if isinstance(entry, dict | Output) else "[path]"),
]


class Build(Model):
    """How a source is built. The builder's own `build/NAME.yaml` gives the defaults."""

    with_: Name = Field(alias="with")
    """The builder: `wheel`, `vllm`, `commands`, or one of your own."""
    env: dict[Variable, Text] = {}
    """The environment of the build."""
    run: tuple[str, ...] = ()
    """Shell commands, run in the source's folder. What they put under `$OUT` enters the image."""
    outputs: tuple[_PathOrOutput, ...] = ()
    """Files that the build must yield, as the ends of their paths; `*` is allowed."""
    expect_extensions: bool = False
    """It must also yield each extension module that `setup.py` does not call optional."""
    dry_run: bool | None = None
    """First build with CUDA files only preprocessed. Default: if the tree has five or more."""
    name: Project | None = None
    """The Python package's name. Needed only where its build computes the name."""
    version: Text | None = None
    """Its version, if git would give it. May hold `{commit}`, `{tag}`. Default: `0+g{commit}`."""
    version_env: tuple[Variable, ...] = ()
    """The variables that pass the version to the build."""
    requirements: tuple[InnerPath, ...] = ()
    """The tree's files of run-time requirements, read besides `pyproject.toml`."""
    requires: tuple[PythonRequirement, ...] = ()
    """Build requirements besides those in `pyproject.toml`."""
    packages: tuple[InnerPath, ...] | None = None
    """The package's folders, for `not_native`. Default for setuptools: `NAME` or `src/NAME`."""
    not_native: tuple[Line, ...] = ()
    """Files that the build only copies, as in `.gitignore`. Editing one compiles nothing."""
    options: dict[str, JsonValue] = {}
    """Anything that a builder of your own reads."""
    template: InnerPath
    """The builder's stage template."""
    yields: Literal["wheel", "files"] = "files"
    """Whether the builder installs a Python package, or only leaves files."""

    def expected(self, deps: Collection[str] = ()) -> tuple[str, ...]:
        """The paths of `outputs`, for a source that has these dependencies."""
        return tuple(
            output if isinstance(output, str) else output.path
            for output in self.outputs
            if isinstance(output, str) or output.dep in deps
        )


class Source(Pinned):
    """A git repository at one commit."""

    url: Url
    """Anything that git takes, a local path too."""
    ref: Ref | None = None
    """Beside a commit, a hint for fetching. Alone, it is looked up once and the lock holds it."""
    merge: tuple[Merge, ...] = ()
    """Merged in order. The result is identified by its tree."""
    cmake: CMake | None = None
    """Find and pin the sources that this tree's CMake would clone."""
    deps: dict[Line, Dep] = {}
    """Settings for those sources, by FetchContent name."""
    build: Build | None = None
    """How to build it. Without this it is only pinned, for an overlay to take files from."""

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if not (self.commit or self.ref):
            raise ValueError("give 'commit', or a 'ref' for the lock to pin")
        if self.deps and not self.cmake:
            raise ValueError("'deps' needs 'cmake', which says where they are declared")
        return self
