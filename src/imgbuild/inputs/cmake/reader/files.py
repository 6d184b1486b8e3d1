"""The files of a source and its dependencies, by the paths that the walk gives them."""

from imgbuild.inputs.cmake.reader.survey import ROOT
from imgbuild.inputs.git.tree import Entry, Tree


class Files:
    def __init__(self, source: Tree) -> None:
        self.trees = {ROOT: source}
        """By folder."""
        self._texts: dict[str, str] = {}
        self._asked: set[str] = set()

    def replace(self, trees: dict[str, Tree]) -> bool:
        """Take other trees, and return whether that changes any file that was asked for."""
        before = [self._entry(path) for path in self._asked]
        self.trees = trees
        return before != [self._entry(path) for path in self._asked]

    def read(self, path: str) -> str | None:
        self._asked.add(path)
        if not (found := self._entry(path)):
            return None
        folder, entry = found
        if entry.blob not in self._texts:
            self._load(self.trees[folder], path.removeprefix(f"{folder}/"))
        return self._texts.get(entry.blob)

    def exists(self, path: str) -> bool | None:
        """Whether a tree has a file or folder. None for a path outside the trees."""
        for folder, tree in self.trees.items():
            if path.startswith(f"{folder}/"):
                name = path.removeprefix(f"{folder}/")
                return name in tree.entries or any(p.startswith(f"{name}/") for p in tree.entries)
        return None

    def _entry(self, path: str) -> tuple[str, Entry] | None:
        for folder, tree in self.trees.items():
            if path.startswith(f"{folder}/") and (
                entry := tree.entries.get(path[len(folder) + 1 :])
            ):
                return folder, entry
        return None

    def _load(self, tree: Tree, name: str) -> None:
        """One git process reads all of a tree's CMake files, since the walk will want many."""
        others = (path for path in tree.entries if path.endswith((".cmake", "CMakeLists.txt")))
        names = [path for path in (name, *others) if tree.entries[path].blob not in self._texts]
        for path, content in tree.read_all(names).items():
            self._texts[tree.entries[path].blob] = content.decode("utf-8-sig", "replace")
