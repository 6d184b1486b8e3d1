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
    """A command that would use the network. `text` describes it for a message."""

    where: str
    text: str
    path: str | None = None
    """The file that it writes, from the top of the tree. None if it is elsewhere or unknown."""
    is_reached: bool = True
    """False if the build may not run it."""


def in_tree(folder: str, path: str) -> str | None:
    """Return a path in `folder` relative to the tree's top, or None if it is outside or unknown."""
    full = posixpath.normpath(posixpath.join(folder, path))
    is_known = path and not re.search(r"[\0$?`{]", full)
    return full.removeprefix(f"{ROOT}/") if is_known and full.startswith(f"{ROOT}/") else None
