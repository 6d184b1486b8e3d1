"""Lets a script use the files beside it by relative paths, although it starts in the tree.

Authors copy a script and its files into the tree, and run it there. So the files that it names are
lent to the tree for each run, if a rehearsal shows that it reads them and does not write to them.

This module also runs inside an overlay's base, with Python 3.9 on.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

_OWN_LOCATION = re.compile(
    r"(dirname|readlink|realpath)\b.*\$\{?0\b|\$\{0%|BASH_SOURCE"
    r"|(?<![.\w])__file__|argv\[0\]|sys\.path\[0\]"
)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_VARIABLE = re.compile(r"\$?\{\w+\}|\$\w+")
_LONGEST_NAME = 255
_WORD = re.compile(r"[\w./*?@+-]+")


def files_to_lend(script: str, folder: Path, tree: Collection[str]) -> list[str]:
    """Return the files of a script's folder that it names, itself or through another script.

    A name that matches something in the `tree` means that. A script that finds its own folder gets
    nothing, since its relative paths are the tree's, as in `cp "$(dirname "$0")/new.py" new.py`.
    """
    lent: set[Path] = set()
    texts = [] if _OWN_LOCATION.search(script) else [script]
    for text in texts:
        code = _VARIABLE.sub("*", _COMMENT.sub("", text))
        for word in {*_WORD.findall(re.sub(r"\*+", "*", code))}:
            parts = Path(word).parts
            if not parts or {"/", ".."} & {*parts} or len(word) > _LONGEST_NAME:
                continue
            matches = [*folder.glob("/".join(parts))]
            if matches and not any(_is_named(path, parts) for path in tree):
                below = (path for top in matches for path in (top, *top.rglob("*")))
                new = {path for path in below if path.is_file()} - lent
                scripts = (path for path in new if path.suffix in (".py", ".sh"))
                texts += (path.read_text(errors="replace") for path in scripts)
                lent |= new
    return sorted(str(path.relative_to(folder)) for path in lent)


def _is_named(path: str, patterns: tuple[str, ...]) -> bool:
    """Return whether the parts of a pattern match a path, or a folder above it."""
    parts = path.split("/")
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))


@contextmanager
def lending(names: Collection[str], source: Path, tree: Path) -> Iterator[dict[str, str]]:
    """Copy files into a tree for the block, and yield each copy's name by its path.

    After the block, only those that were not written to are left in that mapping.
    """
    copies = {}
    folders = {up for name in names for up in (tree / name).parents if not up.exists()}
    for name in (name for name in names if not os.path.lexists(tree / name)):
        with suppress(FileExistsError, NotADirectoryError):  # The tree has a file in the way.
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            os.utime(shutil.copy(source / name, tree / name), (0, 0))
            copies[str(tree / name)] = name
    yield copies
    for path in filter(Path.is_file, [*map(Path, copies)]):
        if path.stat().st_mtime:
            del copies[str(path)]
        path.unlink()
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # It is gone, or the script has put something there.
            folder.rmdir()
