"""The results of a walk through CMake's files."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.inputs.cmake.downloads.download import ROOT as ROOT
from imgbuild.inputs.cmake.reader.declaration import Declared


def folder_of(dependency: str) -> str:
    """Return the folder of a dependency, as the readers name it."""
    return f"/deps/{dependency}"


def shown_path(path: str) -> str:
    return path.removeprefix(f"{ROOT}/").lstrip("/")


class Note(NamedTuple):
    """Something that the walk could not read or decide."""

    where: str
    text: str
    advice: str


@dataclass
class Survey:
    """What a walk has found. Dependencies' names are in lower case, as CMake compares them."""

    declared: dict[str, Declared] = field(default_factory=dict)
    """The dependencies that would be downloaded."""
    local: dict[str, list[Declared]] = field(default_factory=dict)
    """The declarations that name a folder and download nothing."""
    needed: set[str] = field(default_factory=set)
    """The dependencies that every configure downloads."""
    ruled_out: dict[str, str] = field(default_factory=dict)
    """The places of declarations that this build does not reach."""
    doubts: list[Note] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    """The variables of the top folder at the end of the walk, and those of the cache."""

    def doubt(self, where: str, text: str, advice: str = "") -> None:
        if (note := Note(where, text, advice)) not in self.doubts:
            self.doubts.append(note)

    def drop_without_address(self, keep: Collection[str]) -> None:
        """Forget the conditional downloads that have no address, since they cannot happen."""
        for name, dep in list(self.declared.items()):
            if not (dep.has_address or name in self.needed or name in keep):
                del self.declared[name]

    def add(self, new: Declared) -> None:
        """Add a declaration that CMake may meet first, and combine it with any earlier one."""
        if not new.origin:
            self.local.setdefault(new.name, []).append(new)
            return
        old = self.declared.setdefault(new.name, new)
        if old.is_listed == new.is_listed:
            self.declared[new.name] = old if old is new else old.or_else(new)
            return
        # By listing a file, the release says which of two declarations its build meets.
        kept, other = (old, new) if old.is_listed else (new, old)
        self.declared[new.name] = kept
        if (kept.origin, kept.patch) != (other.origin, other.patch):
            text = f"another declaration of {new.name} may come first; that at {kept.where} is used"
            self.doubt(other.where, text, "Decide the conditions around them in 'cmake.variables'.")
