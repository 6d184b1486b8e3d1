"""All that an overlay's patches have done to the base so far: files, folders, modes and owners."""

import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from imgbuild.inputs.git.tree import EXECUTABLE, FILE, LINK, Entry, Tree

Changes = dict[str, Entry | None]
"""New entries by path. None deletes the path."""


class Node(NamedTuple):
    """A file, link or folder in a container."""

    st_mode: int
    owner: str
    sha256: str
    extended_attributes: str

    @property
    def mode(self) -> str:
        """The permissions and the owner, as a lock holds them."""
        return f"{stat.S_IMODE(self.st_mode):04o} {self.owner}"

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.st_mode)

    @property
    def git_mode(self) -> str | None:
        """Its mode in a git tree, or None if it is neither a file nor a link."""
        if stat.S_ISREG(self.st_mode):
            return EXECUTABLE if self.st_mode & stat.S_IXUSR else FILE
        return LINK if stat.S_ISLNK(self.st_mode) else None


class Change(NamedTuple):
    """What one script did to one path."""

    before: Node | None
    after: Node | None
    entry: Entry | None
    """The new file or link. None if there is no new content."""
    in_base: int
    """The `st_mode` of the path in the base itself, or 0."""
    usual_mode: str
    """The mode and owner that the path gets if the lock gives none."""


@dataclass(frozen=True)
class BaseChanges:
    """The running total of an overlay's changes, by absolute path in the image."""

    in_packages: Changes = field(default_factory=dict)
    """The changes to the packages whose patches have all been applied."""
    elsewhere: Changes = field(default_factory=dict)
    """What scripts have changed outside their packages, and compiled files that they deleted."""
    modes: dict[str, str] = field(default_factory=dict)
    """The mode and owner of each file and link that does not have its usual one."""
    folders: dict[str, str] = field(default_factory=dict)
    """The folders that scripts made or changed, with their modes."""
    plain_folders: set[str] = field(default_factory=set)
    """The new folders with the usual mode. A layer gets them anyway, if it has a file in them."""
    deleted_folders: dict[str, str] = field(default_factory=dict)
    """Each deleted folder of the base, with the folder of the package whose script deleted it."""

    def add(self, folder: str, installed: Tree, tree: Tree, changes: Mapping[str, Change]) -> Tree:
        """Record a script's changes, and return the package's tree with them.

        `folder` is the package's folder, `installed` is its tree in the base, and `tree` is its
        tree before the script.
        """
        inside: Changes = {}
        for path, change in sorted(changes.items()):
            before, after = change.before, change.after
            inner = path.removeprefix(f"{folder}/")
            self._set_mode(path, change)
            if before and before.is_folder and not (after and after.is_folder):
                self._delete_folder(path, folder, change)
                gone = (p for p in tree.entries if f"{folder}/{p}".startswith(f"{path}/"))
                inside |= dict.fromkeys(gone)
            elif before and before.git_mode and not (after and after.git_mode):
                if inner in tree.entries:
                    inside[inner] = None
                # The package's tree cannot record this deletion: the file is outside it, or is one
                # that the tree leaves out, such as a compiled file.
                if inner not in tree.entries or (change.in_base and inner not in installed.entries):
                    self.elsewhere[path] = None
            # If removing the prefix changed nothing, the path is outside the package.
            if change.entry and inner == path:
                self.elsewhere[path] = change.entry
            elif change.entry:
                inside[inner] = change.entry
                if inner not in installed.entries and not self.elsewhere.get(path):
                    self.elsewhere.pop(path, None)
        return tree.changed(inside)

    def of_package(self, folder: str, installed: Tree, tree: Tree) -> Changes:
        """Return a package's changes from `installed` to `tree`, by path in the package.

        A file that was put back into a deleted folder counts as changed, even with its old content.
        """
        deleted = tuple(f"{path}/" for path, by in self.deleted_folders.items() if by == folder)
        restored = {
            p: entry for p, entry in tree.entries.items() if f"{folder}/{p}".startswith(deleted)
        }
        return dict(sorted((tree.changes_from(installed) | restored).items()))

    @property
    def clashes(self) -> list[str]:
        """The paths that are changed both under their package and by another package's script."""
        both = self.elsewhere.keys() & self.in_packages.keys()
        for deleted, package in self.deleted_folders.items():
            lost = (path for path in self._files if path.startswith(f"{deleted}/"))
            both |= {p for p in lost if p in self.in_packages and not p.startswith(f"{package}/")}
        return sorted(both)

    @property
    def locked_modes(self) -> dict[str, str]:
        """The modes for the lock, without those of files that a later diff has deleted."""
        return {path: mode for path, mode in self.modes.items() if self.in_packages.get(path, True)}

    @property
    def locked_folders(self) -> dict[str, str]:
        """The folders for the lock, without those that the changed files imply."""
        implied = self.plain_folders & _parents(self._files)
        return {path: mode for path, mode in self.folders.items() if path not in implied}

    @property
    def _files(self) -> list[str]:
        return [path for path, entry in (self.in_packages | self.elsewhere).items() if entry]

    def _set_mode(self, path: str, change: Change) -> None:
        self.modes.pop(path, None)
        self.folders.pop(path, None)
        self.plain_folders.discard(path)
        if not (after := change.after):
            return
        is_usual = after.mode == change.usual_mode
        if after.is_folder:
            self.folders[path] = after.mode
            if is_usual and not change.in_base:
                self.plain_folders.add(path)
        elif not is_usual:
            self.modes[path] = after.mode

    def _delete_folder(self, path: str, package: str, change: Change) -> None:
        """Record a folder's deletion, and forget the earlier changes inside it."""
        for records in (self.elsewhere, self.modes, self.folders, self.deleted_folders):
            for inner in [name for name in records if name.startswith(f"{path}/")]:
                del records[inner]
        if stat.S_ISDIR(change.in_base):
            self.deleted_folders[path] = package


def _parents(paths: Iterable[str]) -> set[str]:
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents}
