"""Hashes every file that a unit read, or could read under a name that it spells.

The second kind is what ccache misses: a new header that shadows an old one, or that a
`__has_include` now finds.
"""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from .description import Description
from .header_names import read_names
from .memo import Stamp, Uncacheable, digest, file_digest, remembered, stamps_of

_NO_SUCH_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def digest_of_headers(depfile: Path, description: Description, memos: Path, began: int) -> str:
    """Return one hash for the paths and contents of the files. The compile started at `began`."""
    stamps = files_of_unit(depfile, description, memos)
    if any(stamp[0] >= began for stamp in stamps.values()):
        raise Uncacheable("a file was written during the compile")
    digests = remembered(memos / "headers", file_digest, stamps)
    return digest(os.fsencode("\0".join(f"{path}\0{digests[path]}" for path in sorted(digests))))


def files_of_unit(depfile: Path, description: Description, memos: Path) -> dict[str, Stamp]:
    """Return the stamp of each file that a unit read or could read, or raise Uncacheable."""
    dependencies = read_depfile(depfile)
    stamps = stamps_of(dependencies)
    if not dependencies or len(stamps) != len(dependencies):
        raise Uncacheable("a file that the compiler read is gone")

    included: list[str] = []
    possible = [*description.header_names]
    quoted_by_folder: dict[str, list[str]] = defaultdict(list)
    files_by_folder: dict[str, set[str]] = defaultdict(set)
    has_computed_include = False
    for path, names in remembered(memos / "header-names", read_names, stamps).items():
        if not names:
            raise Uncacheable(f"the text of {path} does not show all that it depends on")
        folder, slash, file = path.rpartition("/")
        files_by_folder[folder + slash].add(file)
        included.append(names[0])
        quoted_by_folder[folder + slash].append(names[1])
        possible.append(names[2])
        has_computed_include |= names[3]

    on_search_path = _NameTree(included)
    anywhere = _NameTree(possible)  # A macro can carry a name into any file.
    if has_computed_include:
        # The name in `#include MACRO` is unknown, but it is the end of some dependency's path.
        for folder, files in files_by_folder.items():
            parts = folder.split("/")
            for start in range(len(parts)):
                anywhere.below(parts[start:]).files |= files

    search = _Search()
    search_path = [f"{folder.rstrip('/')}/" for folder in description.search_path]
    for folder in search_path:
        search.look(folder, on_search_path)
    for folder in {"", *search_path, *files_by_folder}:
        search.look(folder, anywhere)
    for folder, files in files_by_folder.items():
        beside = _NameTree(quoted_by_folder[folder])
        beside.files |= files
        search.look(folder, beside)
    search.look(
        "/", _NameTree(name.lstrip("/") for name in on_search_path.absolute | anywhere.absolute)
    )
    return stamps | stamps_of(search.paths.difference(stamps))


def read_depfile(depfile: Path) -> set[str]:
    """Return the prerequisites in the first rule of a dependency file for make."""
    rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition("\n")[0]
    prerequisites = re.split(r":(?:[ \t]|$)", rule, maxsplit=1)[-1]
    unescaped = prerequisites.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$")
    return {path.replace("\0", " ") for path in unescaped.replace("\t", " ").split(" ") if path}


class _NameTree:
    """Header names as a tree of folders, so that a folder's listing rules out most at once."""

    def __init__(self, lists: Iterable[str] = ()) -> None:
        """Each of `lists` has a name on each line."""
        self.files: set[str] = set()
        self.folders: dict[str, _NameTree] = {}
        self.absolute: set[str] = set()
        files_by_folder = defaultdict(list)
        for name in set("\n".join(lists).split("\n")) - {""}:
            if name[0] == "/":
                self.absolute.add(name)
            else:
                folder, _, file = name.rpartition("/")
                files_by_folder[folder].append(file)
        for folder, files in files_by_folder.items():
            self.below(folder.split("/")).files.update(files)

    def below(self, parts: Iterable[str]) -> "_NameTree":
        """Return the tree of a subfolder, and add it if it is new."""
        tree = self
        for part in parts:
            if part not in ("", "."):
                if part not in tree.folders:
                    tree.folders[part] = _NameTree()
                tree = tree.folders[part]
        return tree


class _Search:
    """Collects the paths at which names exist. A folder ends in a slash, or is "" for this one."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self._listings: dict[str, set[str]] = {}
        self._precompiled: dict[str, set[str]] = {}

    def look(self, folder: str, names: _NameTree) -> None:
        entries = self._listing(folder)
        if self._precompiled[folder] & names.files:
            raise Uncacheable("a precompiled header hides its sources")
        self.paths.update([folder + file for file in entries & names.files])
        for subfolder in entries.intersection(names.folders):
            self.look(f"{folder}{subfolder}/", names.folders[subfolder])

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                entries = [*os.listdir(folder or "."), ".."]  # noqa: PTH208
            except OSError as error:
                if error.errno not in _NO_SUCH_FOLDER:
                    raise
                entries = []
            self._listings[folder] = set(entries)
            self._precompiled[folder] = {name[:-4] for name in entries if name.endswith(".gch")}
        return self._listings[folder]
