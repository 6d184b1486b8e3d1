"""How to tell that a tree has the fault that a built-in patch fixes."""

import functools
import re
from fnmatch import fnmatchcase

import yaml

from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.model import Model
from imgbuild.recipe.workspace import LIBRARY

FILE = LIBRARY / "images/lib/faults.yaml"
_COMMENT = re.compile(r"(?<!\S)#.*")


class Fault(Model):
    """A bug that a built-in patch fixes. The comment at the top of `FILE` explains the keys."""

    effect: str
    files: tuple[str, ...]
    has: str = ""
    unless: tuple[str, ...] = ()
    arch: str = ""

    def is_in(self, tree: Tree, cuda_arch: str) -> bool:
        """Return whether a tree has the fault, when it is built for this architecture."""
        if not re.match(self.arch, cuda_arch):
            return False
        paths = [path for path in tree.entries if any(fnmatchcase(path, p) for p in self.files)]
        content = b"\n".join(tree.read_all(sorted(paths)).values())
        text = _COMMENT.sub("", content.decode(errors="replace").replace("\r\n", "\n"))

        def holds(pattern: str) -> bool:
            return re.search(pattern, text, re.DOTALL) is not None

        return holds(self.has) and not any(map(holds, self.unless))


@functools.cache
def faults() -> dict[str, Fault]:
    """Return the known faults, by the file name of the patch that fixes each."""
    return {name: Fault(**keys) for name, keys in yaml.safe_load(FILE.read_bytes()).items()}
