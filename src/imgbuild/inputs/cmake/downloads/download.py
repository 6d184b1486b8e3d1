"""One use of the network, as a reader of CMake, shell or Python finds it."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

ROOT = "/source"
"""The folder of the source, as the readers call it."""

IGNORED = "would download, and its failure is ignored"

Supplied = Collection[str]
"""The files of `build.downloads`, from the top of the tree."""


@dataclass(frozen=True)
class Download:
    where: str
    text: str
    path: str | None = None
    """The file that it writes, from the top of the tree. None if it is elsewhere or unknown."""
    is_reached: bool = True
    """False if the build may not run it."""


def in_tree(folder: str, path: str) -> str | None:
    """A path from a folder, as one from the top of the tree. None if it is elsewhere or unknown."""
    whole = posixpath.normpath(posixpath.join(folder, path))
    is_known = path and not re.search(r"[\0$?`{]", whole)
    return whole.removeprefix(f"{ROOT}/") if is_known and whole.startswith(f"{ROOT}/") else None
