"""A git tree as a value: a path for each file, and no checkout."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed
from imgbuild.core.files import hash_file, replacing
from imgbuild.core.hashing import sha256
from imgbuild.core.process import Result
from imgbuild.inputs.git.objects import Objects
from imgbuild.store.records import Memo
from imgbuild.store.store import is_marked_intact, mark_intact

FILE = "100644"
EXECUTABLE = "100755"
LINK = "120000"
SUBMODULE = "160000"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
"""The start of a file that Git LFS leaves in the place of the real one."""
_MAX_LINKS = 40
_UNSAFE = re.compile(r"/(\.git|\.\.|\.|)/", re.IGNORECASE)
_HASHES = Memo("tree-hash", str)
_ARCHIVE_HASHES = Memo("tree-archive", str)


class Entry(NamedTuple):
    """A file, link or submodule of a tree."""

    mode: str
    blob: str
    """The hash of its content. For a submodule, the hash of its commit."""

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class Tree:
    """An immutable map from paths to entries, whose contents are in the store."""

    def __init__(
        self, objects: Objects, entries: Mapping[str, Entry] | None, known_hash: str = ""
    ) -> None:
        """Make a tree.

        If `entries` is None, they are read on first use from the tree `known_hash`.
        """
        self.objects = objects
        self._entries = entries
        self._hash = known_hash

    @classmethod
    def load(cls, objects: Objects, tree: str) -> "Tree":
        """Read a tree of the store now, and raise if it has an unsafe path."""
        return cls(objects, _read_entries(objects, tree), tree)

    @classmethod
    def load_part(cls, objects: Objects, commit: str, paths: Collection[str]) -> "Tree":
        """Return the tree of just some paths of a commit, which is quick however large it is."""
        listed = objects.git("--literal-pathspecs", "ls-tree", "-r", "-z", commit, "--", *paths)
        lines = (line.partition("\t") for line in os.fsdecode(listed.out).split("\0")[:-1])
        return cls(objects, {path: Entry(details[:6], details[-40:]) for details, _, path in lines})

    @property
    def entries(self) -> Mapping[str, Entry]:
        if self._entries is None:
            self._entries = _read_entries(self.objects, self._hash)
        return self._entries

    @classmethod
    def from_index(cls, objects: Objects, env: Mapping[str, str]) -> "Tree":
        """Return the tree in the git index that `env` names."""
        lines = os.fsdecode(objects.git("ls-files", "--stage", "-z", env=env).out).split("\0")[:-1]
        # Each line is "MODE HASH STAGE<tab>PATH", with fixed widths before the path.
        return cls(objects, {line[50:]: Entry(line[:6], line[7:47]) for line in lines})

    @property
    def hash(self) -> str:
        """The tree's git hash. Computing it writes the tree into the store."""
        if not self._hash:
            store, key = self.objects.store, sha256(self._listing())
            tree_hash = store.recall(_HASHES, key)
            if not (tree_hash and self.objects.parse(f"{tree_hash}^{{tree}}")):
                with self.index() as env:
                    tree_hash = self.objects.git("write-tree", env=env).text
                store.remember(_HASHES, key, tree_hash)
            self._hash = tree_hash
        return self._hash

    @contextmanager
    def index(self) -> Iterator[dict[str, str]]:
        """Yield the environment for git commands whose index is this tree."""
        with self.objects.store.scratch() as scratch:
            env = {"GIT_INDEX_FILE": str(scratch / "index")}
            self.objects.git("update-index", "-z", "--index-info", feed=self._listing(), env=env)
            yield env

    @contextmanager
    def checked_out(self, folder: Path) -> Iterator[dict[str, str]]:
        """Write the files into a folder, and yield the environment for git commands on them."""
        with self.index() as env:
            env["GIT_WORK_TREE"] = str(folder)
            self.objects.git("checkout-index", "--all", "--index", env=env, cwd=folder)
            yield env

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if the path is missing or is not a regular file."""
        entry = self.entries.get(path)
        return self.objects.read([entry.blob])[0] if entry and entry.is_file else None

    def read_through_links(self, path: str) -> bytes | None:
        """Return a file's content, following links as the build will.

        Return None if there is no such file, or if a link leads out of the tree.
        """
        for _ in range(_MAX_LINKS):
            parts = path.split("/")
            prefixes = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
            links = (p for p in prefixes if p in self.entries and self.entries[p].mode == LINK)
            if (link := next(links, None)) is None:
                return self.read(path)
            target = os.fsdecode(self.objects.read([self.entries[link].blob])[0])
            rest = path.removeprefix(link)
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target) + rest)
        return None

    def read_all(self, paths: list[str]) -> dict[str, bytes]:
        """Return the content of each path that is a regular file."""
        files = [path for path in paths if path in self.entries and self.entries[path].is_file]
        return dict(zip(files, self.objects.read(self.entries[p].blob for p in files), strict=True))

    def glob(self, pattern: str) -> list[str]:
        """Return the paths that match a pattern, in which `*` does not match a slash."""
        depth = pattern.count("/")
        return [p for p in self.entries if p.count("/") == depth and fnmatchcase(p, pattern)]

    def changed(self, changes: Mapping[str, Entry | None]) -> "Tree":
        """Return a copy with some entries replaced or added. An entry of None deletes the path."""
        if not changes:
            return self
        entries = dict(self.entries)
        for path, entry in changes.items():
            if entry:
                entries[path] = entry
            else:
                entries.pop(path, None)
        if any(path not in self.entries for path in changes):
            _refuse_clashes(entries)
        return Tree(self.objects, entries)

    def with_files(self, contents: Mapping[str, bytes]) -> "Tree":
        """Return a copy with these files written. An existing file keeps its mode."""

        def entry(path: str) -> Entry:
            old = self.entries.get(path)
            mode = old.mode if old and old.is_file else FILE
            return Entry(mode, self.objects.write(contents[path]))

        return self.changed({path: entry(path) for path in contents})

    def with_diff(self, diff: bytes, options: list[str]) -> tuple["Tree | None", Result]:
        """Run `git apply`. Return the patched tree, or None if that fails, and git's result."""
        with self.index() as env:
            result = self.objects.attempt("apply", "--cached", *options, feed=diff, env=env)
            return (Tree.from_index(self.objects, env) if result.ok else None), result

    def below(self, folder: str | None) -> "Tree":
        """Return one of the folders as a tree of its own. With no folder, return this tree."""
        if not folder:
            return self
        inside = ((p, entry) for p, entry in self.entries.items() if p.startswith(f"{folder}/"))
        return Tree(self.objects, {path[len(folder) + 1 :]: entry for path, entry in inside})

    @classmethod
    def from_folder(cls, objects: Objects, folder: Path) -> "Tree":
        """Return the tree of every file in a folder, whether or not .gitignore names it."""
        folder.mkdir(exist_ok=True)
        with objects.store.scratch() as scratch:
            git = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_WORK_TREE": str(folder)}
            objects.git("add", "--all", "--force", env=git, cwd=folder)
            return cls.from_index(objects, git)

    def only(self, paths: set[str]) -> "Tree":
        """Return a copy that has only these paths."""
        return Tree(self.objects, {p: entry for p, entry in self.entries.items() if p in paths})

    def changes_from(self, older: "Tree") -> dict[str, Entry | None]:
        """Return the changes that turn `older` into this tree, in the form that `changed` takes."""
        differing = {path for path, _ in older.entries.items() ^ self.entries.items()}
        return {path: self.entries.get(path) for path in sorted(differing)}

    def diff_from(self, older: "Tree") -> bytes:
        options = ("-r", "--patch", "--binary", "--full-index", "--no-renames")
        return self.objects.git("diff-tree", *options, older.hash, self.hash).out

    def _listing(self) -> bytes:
        """Return the entries as input for `git update-index -z --index-info`."""
        entries = self.entries.items()
        return os.fsencode("".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in entries))


@lru_cache(maxsize=32)
def _read_entries(objects: Objects, tree: str) -> Mapping[str, Entry]:
    """Return the entries of a tree of the store.

    Raise if a path is unsafe. It is cached, since a build reads a tree in several steps, and many
    projects share one CUTLASS.
    """
    entries: dict[str, Entry] = {}
    for line in os.fsdecode(objects.git("ls-tree", "-r", "-z", tree).out).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        if path in entries or _UNSAFE.search(f"/{path}/"):
            raise CheckFailed(f"the tree {tree[:12]} contains the unsafe path {path!r}")
        entries[path] = Entry(details[:6], details[-40:])
    _refuse_clashes(entries)
    return entries


def _refuse_clashes(entries: Mapping[str, Entry]) -> None:
    """Raise if a path lies below a file or link, where it could be written outside the tree."""
    folders = set[str]()
    level = set(entries)
    while level := {path.rpartition("/")[0] for path in level} - folders:
        folders |= level
    if clashes := folders & entries.keys():
        raise CheckFailed(f"{min(clashes)} would be both a folder and a file or link")


def blobs_of(changes: Mapping[str, Entry | None]) -> dict[str, str | None]:
    return {path: entry.blob if entry else None for path, entry in changes.items()}


def archive(objects: Objects, tree: str) -> Path:
    """Return a folder that holds only `<tree>.tar`, and write the archive if it is not intact.

    BuildKit treats files with the same path, size and time as equal, so the hash is the name.
    """
    store = objects.store
    path = store.root / "trees" / tree / f"{tree}.tar"
    if not (is_marked_intact(path) and hash_file(path) == store.recall(_ARCHIVE_HASHES, tree)):
        with replacing(path) as file:
            objects.git("-c", "tar.umask=022", "archive", objects.commit(tree), stdout=file)
        mark_intact(path)
        store.remember(_ARCHIVE_HASHES, tree, hash_file(path))
    return path.parent
