"""The `sources` section of a release."""

import posixpath
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    JsonValue,
    PositiveInt,
    Tag,
    model_validator,
)

from imgbuild.recipe.download import Download, OptionalRust
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.model import Model
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.reuse import OptionalReuse
from imgbuild.recipe.values import (
    CudaTarget,
    GitHash,
    InnerPath,
    Line,
    Name,
    Project,
    PythonRequirement,
    Reason,
    Ref,
    Text,
    Url,
    Variable,
    inner_path,
)


class Merge(Model):
    """A pull request, branch or commit to merge, pick or revert."""

    pr: PositiveInt | None = None
    """The pull request's number."""
    ref: Ref | None = None
    """A branch or other ref, instead of `pr`."""
    commit: GitHash | None = None
    """Its head. If absent, it is looked up once and recorded in the lock."""
    url: Url | None = None
    """Its repository, if that is not the source's."""
    how: Literal["merge", "pick", "revert"] = "merge"
    """`pick` takes its own changes, and `revert` undoes them. `merge`, if given, may bring more."""
    base: Ref | None = None
    """The branch or commit that it was made against. Default: the default branch."""
    exclude: tuple[InnerPath, ...] = ()
    """Files and folders that it must leave as they are; `*` is allowed."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.pr or self.ref or self.commit):
            raise ValueError("give 'pr', 'ref' or 'commit'")
        return self

    @property
    def head(self) -> str | None:
        """The ref to fetch, unless only a commit is given."""
        return self.ref or (f"refs/pull/{self.pr}/head" if self.pr else None)

    @property
    def label(self) -> str:
        """Its name in messages."""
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
    """A subfolder to give the build instead of the top folder."""
    override: bool = False
    """Build its `commit`, whatever the tree declares."""
    skip_submodules_for: dict[Line, tuple[InnerPath, ...]] = {}
    """Further submodules to leave out, if `cuda_arch` matches the key, as in `"12.*"`."""
    skip: bool = False
    """This build does not use it, so it is neither pinned nor given to the build."""
    optional: bool = False
    """The tree need not declare it, so one file can serve several versions of the source."""

    @model_validator(mode="after")
    def _overrides_with_something(self) -> Self:
        if self.override and not self.commit:
            raise ValueError("'override' needs the 'commit' to build")
        return self

    def skipped_for(self, cuda_arch: str) -> tuple[str, ...]:
        """Return the patterns of all the submodules to leave out."""
        by_arch = self.skip_submodules_for.items()
        more = (path for arch, paths in by_arch if fnmatchcase(cuda_arch, arch) for path in paths)
        return (*self.skip_submodules, *more)


class Output(Model):
    """A file that the build must produce only if the source has a certain dependency."""

    path: Line
    """The end of its path; `*` is allowed."""
    dep: Line
    """The dependency, by FetchContent name."""


_PathOrOutput = Annotated[
    Annotated[Line, Tag("[path]")] | Annotated[Output, Tag("[output]")],
    Discriminator(lambda entry: "[output]" if isinstance(entry, dict | Output) else "[path]"),
]


def _replaced_path(text: str) -> str:
    """Validate a path of `replaces`, and keep its leading slash."""
    return ("/" if text.startswith("/") else "") + inner_path(text.lstrip("/"))


_ReplacedPath = Annotated[str, AfterValidator(_replaced_path)]


class Excused(Model):
    """What the gates accept in this source's own files, each with its reason."""

    targets: dict[CudaTarget, Reason] = {}
    """A CUDA unit that has only such code, as in `sm_100f`, need not run on the GPU."""
    symbols: dict[Line, Reason] = {}
    """Symbols and libraries that something else provides at run time; `*` is allowed."""


class Build(Model):
    """How a source is built. The builder's own `build/NAME.yaml` gives the defaults."""

    with_: Name = Field(alias="with")
    """The builder: `wheel`, `commands`, another of `build/`, or one of your own."""
    subdir: InnerPath | None = None
    """The project's folder. `run`, `requirements`, `packages` and `rust.locks` start there."""
    extra_projects: tuple[InnerPath, ...] = ()
    """Further Python projects to install with this one, as folders from the top of the tree."""
    needs: tuple[Name, ...] = ()
    """Sources that are built first, and installed for this build."""
    downloads: dict[InnerPath, Download] = {}
    """Files that the build would fetch, by their paths from the top of the tree."""
    replaces: tuple[_ReplacedPath, ...] = ()
    """Wheels' files to link to this build's of the same name; from `/`, paths to overwrite."""
    reuse: OptionalReuse = None
    """Take each unchanged library from [a published wheel](../explanation/caching.md)."""
    rust: OptionalRust = None
    """Pin the crates and the toolchain of its Rust parts."""
    env: dict[Variable, Text] = {}
    """The environment of the build. A value may hold `{cuda_arch}`."""
    run: tuple[str, ...] = ()
    """Shell commands, run in the source's folder. What they put under `$OUT` enters the image."""
    outputs: tuple[_PathOrOutput, ...] = ()
    """Files that the build must produce, as the ends of their paths; `*` is allowed."""
    expect_extensions: bool = False
    """It must also produce each extension module that `setup.py` does not mark optional."""
    excused: Excused = Excused()
    """What the gates `arch` and `symbols` accept in its files."""
    dry_run: bool | None = None
    """First build with CUDA files only preprocessed. Default: if the tree has five or more."""
    name: Project | None = None
    """The Python package's name. Needed only where its build computes the name."""
    version: Text | None = None
    """Its version, if git would give it. May hold `{commit}`, `{tag}`. Default: `0+g{commit}`."""
    version_env: tuple[Variable, ...] = ()
    """The variables that pass the version to the build."""
    requirements: tuple[InnerPath, ...] = ()
    """The tree's files of run-time requirements, besides `pyproject.toml`; `[]` for none."""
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
    """Whether the builder installs a Python package, or only files."""

    @model_validator(mode="after")
    def _extra_projects_see_all_files(self) -> Self:
        if self.extra_projects and self.not_native:
            raise ValueError("'not_native' cannot be used with 'extra_projects'")
        return self

    @model_validator(mode="after")
    def _can_reuse(self) -> Self:
        if self.reuse and (self.template, self.yields) != ("build/wheel.j2", "wheel"):
            raise ValueError("'reuse' needs the builder 'wheel', or one with the same template")
        if self.reuse and self.dry_run is False:
            raise ValueError("'reuse' needs the dry run, so remove 'dry_run: false'")
        return self

    @property
    def links(self) -> tuple[str, ...]:
        """The files of wheels that become links to this build's files."""
        return tuple(path for path in self.replaces if not path.startswith("/"))

    @property
    def overwrites(self) -> tuple[str, ...]:
        """The files and folders of the image where this build may overwrite lower layers."""
        return tuple(path for path in self.replaces if path.startswith("/"))

    def expected(self, deps: Collection[str] = ()) -> tuple[str, ...]:
        """Return the files that the build must produce, if its source has these dependencies."""
        implied = [*map(posixpath.basename, self.links), *(self.rust.outputs if self.rust else ())]
        return tuple(
            output if isinstance(output, str) else output.path
            for output in (*self.outputs, *implied)
            if isinstance(output, str) or output.dep in deps
        )

    def in_tree(self, path: str) -> str:
        """Turn a path from the project's folder into a path from the top of the tree."""
        return posixpath.normpath(posixpath.join(self.subdir or "", path))


class Source(Pinned):
    """A git repository at one commit, or a folder of the workspace."""

    url: Url = ""
    """Any URL that git accepts, or the path of a local repository."""
    path: Annotated[Line, Field(min_length=1)] | None = None
    """Instead of `url`: [a folder of the workspace](builders.md#a-project-in-the-workspace)."""
    from_: Name | None = Field(None, alias="from")
    """Instead of `url`: another source, whose merged and patched tree this one builds too."""
    ref: Ref | None = None
    """With a commit, a hint for fetching. Alone, it is looked up once and recorded in the lock."""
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
        git_keys = ("url", "ref", "commit", "merge", "skip_submodules")
        pin_keys = (*git_keys, "path", "tree", "patches")
        if self.from_ and (key := next((key for key in pin_keys if getattr(self, key)), None)):
            raise ValueError(f"with 'from', the '{key}' is that of {self.from_}; give it there")
        if self.path and (key := next((key for key in git_keys if getattr(self, key)), None)):
            raise ValueError(
                f"'{key}' is for a repository, and 'path' is a folder. "
                "Remove one, with null if it is inherited"
            )
        if not (self.url or self.path or self.from_):
            raise ValueError("'url' is missing, or 'path' for a folder of the workspace")
        if self.url and not (self.commit or self.ref):
            may_be_folder = is_local(self.url) or self.url.startswith("file:")
            other = ". For a folder of the workspace, write 'path' in place of 'url'"
            raise ValueError(
                f"give 'commit', or a 'ref' for the lock to pin{other if may_be_folder else ''}"
            )
        if self.deps and not self.cmake:
            raise ValueError("'deps' needs 'cmake', which says where they are declared")
        return self
