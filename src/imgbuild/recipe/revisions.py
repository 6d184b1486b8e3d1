"""Revisions of the built-in releases, images and patches. See revisions/README.md."""

from collections.abc import Collection
from dataclasses import dataclass

import yaml

from imgbuild.recipe.workspace import LATEST_REVISION, REVISIONS, Workspace


@dataclass(frozen=True)
class Revision:
    """One revision, as `revisions/NUMBER.yaml` describes it."""

    number: int
    fixes: list[str]
    """What it fixes, in words for the user."""
    adds: list[str]
    """The names of the files that are new in it."""

    def changes(self, name: str) -> bool:
        """Return whether it adds or changes a file. The folder before it keeps the old file."""
        return name in self.adds or (REVISIONS / str(self.number - 1) / name).is_file()


def after(number: int) -> list[Revision]:
    """Return the revisions after a number, oldest first."""
    return [
        Revision(later, **yaml.safe_load((REVISIONS / f"{later}.yaml").read_bytes()))
        for later in range(number + 1, LATEST_REVISION + 1)
    ]


def newer(workspace: Workspace, names: Collection[str]) -> list[Revision]:
    """Return the revisions after the workspace's that change a built-in file among these."""
    built_in = [name for name in names if workspace.is_built_in(name)]
    return [later for later in after(workspace.revision) if any(map(later.changes, built_in))]


def first_with(workspace: Workspace, names: Collection[str]) -> int:
    """Return the first revision, from the workspace's on, that has all of these files."""
    adding = (later for later in newer(workspace, names) if set(later.adds) & set(names))
    return max((later.number for later in adding), default=workspace.revision)
