"""The files of a source and its dependencies, by the paths that the walk gives them."""

from imgbuild.inputs.cmake.reader.survey import ROOT
from imgbuild.inputs.git.tree import Entry, Tree


class TreeFiles:
    """Reads files from several trees, and remembers which paths were requested."""

    def __init__(self, source: Tree) -> None:
        self.trees = {ROOT: source}
        """The source's tree and those of its dependencies, by folder."""
        self._texts: dict[str, str] = {}
        self._requested: set[str] = set()

    def replace(self, trees: dict[str, Tree]) -> bool:
        """Switch to other trees, and return whether that changes any file that was requested."""
        before = [self._entry(path) for path in self._requested]
        self.trees = trees
        return before != [self._entry(path) for path in self._requested]

    def read(self, path: str) -> str | None:
        self._requested.add(path)
        if not (located := self._entry(path)):
            return None
        folder, entry = located
        if entry.blob not in self._texts:
            self._load(self.trees[folder], path.removeprefix(f"{folder}/"))
        return self._texts.get(entry.blob)

    def exists(self, path: str) -> bool | None:
        """Return whether a tree has a file or folder, or None for a path outside the trees."""
        for folder, tree in self.trees.items():
            if path.startswith(f"{folder}/"):
                name = path.removeprefix(f"{folder}/")
                return name in tree.entries or any(p.startswith(f"{name}/") for p in tree.entries)
        return None

    def _entry(self, path: str) -> tuple[str, Entry] | None:
        """Return the folder of the tree that has a path, and the path's entry."""
        for folder, tree in self.trees.items():
            name = path.removeprefix(f"{folder}/")
            if path.startswith(f"{folder}/") and (entry := tree.entries.get(name)):
                return folder, entry
        return None

    def _load(self, tree: Tree, name: str) -> None:
        """Read a file, and all the tree's CMake files with it.

        The walk will want many of them, and one git process is much quicker than many.
        """
        others = (path for path in tree.entries if path.endswith((".cmake", "CMakeLists.txt")))
        names = [path for path in (name, *others) if tree.entries[path].blob not in self._texts]
        for path, content in tree.read_all(names).items():
            self._texts[tree.entries[path].blob] = content.decode("utf-8-sig", "replace")
