"""The packages that have stages of their own, as the templates see them."""

from typing import NamedTuple

from imgbuild.dockerfile.inputs import Files
from imgbuild.recipe.lock import Group
from imgbuild.recipe.stage_name import StageName


class Sdist(NamedTuple):
    """A source distribution that is built."""

    stage: StageName
    is_zip: bool
    groups: tuple[Group, ...]
    changes: "Overlay | None" = None
    """The files that its patches change, if any."""


class OwnToolchain(NamedTuple):
    """The toolchain of one build, which needs other Python packages than the rest."""

    stage: str
    wheels: Files
    without: tuple[str, ...]


class Overlay(NamedTuple):
    """The changed files of one package: of an overlay's base, or with `python.patches`."""

    stage: str
    folder: str
    """Empty for site-packages, or for the top of a source distribution."""
    deleted: tuple[str, ...]
    tree: str
    """The git tree of the new and changed files."""
