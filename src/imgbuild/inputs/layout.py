"""What the plan of a build needs to know of the inputs, besides their lock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.inputs.rust.cargo import GitCrates
from imgbuild.recipe.lock import SourcePin
from imgbuild.recipe.release import Release
from imgbuild.recipe.stage_name import Part


@dataclass(frozen=True)
class Layout:
    """How a source's tree reaches its stages."""

    native: str
    """The tree that the compiling stage is given."""
    folders: tuple[str, ...] = ()
    """The folders of the source's Python packages."""
    parts: Mapping[Part, str] = field(default_factory=dict)
    """The trees of the `python` and `patched` stages, if it has them."""
    hidden: Mapping[str, int] = field(default_factory=dict)
    """The mode of each file that the compiling stage gets a placeholder for."""
    file_list: bool = False
    """Whether the wheel's build asks git for the list of files, as setuptools-scm does."""
    extra_projects: tuple[str, ...] = ()
    """The folders of `build.extra_projects` that hold a project in this tree."""
    cuda_files: int = 0
    """How many .cu files the tree has."""
    git_crates: GitCrates = field(default_factory=dict)
    predictions: Mapping[str, str] = field(default_factory=dict)
    """The text of each file that tells the compile what to check, by file name."""
    reuse: "ReuseLayout | None" = None


class PublishedLibrary(NamedTuple):
    """A library of a published wheel, as the compiler wrapper's choice.py reads it."""

    obstacle: str
    native_units: int
    needs: list[str]
    digest: str


class Reference(NamedTuple):
    """A source as its published wheel was built."""

    release: Release
    pin: SourcePin
    layout: Layout


class ReuseLayout(NamedTuple):
    """What a source with `build.reuse` may take, and what it is compared with."""

    libraries: Mapping[str, PublishedLibrary]
    reference: Reference | None
    """None if nothing differs, or if no library can be taken anyway."""


@dataclass
class Layouts:
    """The layouts of all the inputs. Each kind of input adds its part in `Kind.describe`."""

    sources: dict[str, Layout] = field(default_factory=dict)
    """The layout of each source that is built."""
    changed_files: dict[str, str] = field(default_factory=dict)
    """For each package of an overlay, and python/PACKAGE, the tree of its changed files."""
    apt_settings: dict[str, str] = field(default_factory=dict)
    base_layers: int = 0
    """How many layers the base has, or 0 if neither the engine nor its registry can tell."""
