"""What may be deleted from a store.

Its folder may hold the user's files too, so only files that are recognisably ours count.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.files import hash_file
from imgbuild.core.warning_kinds import Warn
from imgbuild.store.records import MEMOS
from imgbuild.store.store import SCRATCH_PREFIX, Store, is_marked_intact

_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
# What git leaves when a fetch breaks off. A plain web server's files end in .temp.
_UNFINISHED_GIT_FILES = ("git/objects/*/tmp_*", "git/objects/*/*.temp")


def unused_files(store: Store, needed: Collection[str]) -> list[Path]:
    return [path for path in _ours(store, "files", _is_stored_file) if path.name not in needed]


def temporary_files(store: Store) -> list[Path]:
    """Return what a later run makes again. Whole git objects stay: they may be the last copy."""
    return [
        *_ours(store, "trees", _is_tree),
        *_ours(store, "scratch", _is_scratch),
        *_ours(store, MEMOS, _is_memo_folder),
        *(path for pattern in _UNFINISHED_GIT_FILES for path in sorted(store.root.glob(pattern))),
    ]


def _ours(store: Store, folder: str, is_ours: Callable[[Path], bool]) -> list[Path]:
    ours = []
    others = []
    for path in sorted(store.root.glob(f"{folder}/*")):
        with suppress(FileNotFoundError):  # A dry run lets builds go on, and they delete files.
            if not path.is_symlink() and is_ours(path):
                ours.append(path)
            elif path.lstat():
                others.append(path.name)
    if others:
        place = store.root / folder
        events.warn(
            Warn.LEFT_BEHIND,
            f"left alone in {place}, as not known to be imgbuild's: {some(others)}",
        )
    return ours


def _is_stored_file(path: Path) -> bool:
    if not (_HASH.fullmatch(path.name) and path.is_file()):
        return False
    return is_marked_intact(path) or hash_file(path) == path.name


def _is_tree(path: Path) -> bool:
    if not (_HASH.fullmatch(path.name) and path.is_dir()):
        return False
    return all(_HASH.match(entry.name.removeprefix(".")) for entry in path.iterdir())


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(SCRATCH_PREFIX) and path.is_dir()


def _is_memo_folder(path: Path) -> bool:
    """Return whether each entry has a hash in its name, as a memo and its temporary file do."""
    return path.is_dir() and all(_HASH.search(entry.name) for entry in path.iterdir())
