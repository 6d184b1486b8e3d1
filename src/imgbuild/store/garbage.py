"""What may be deleted from a store.

Its folder may hold the user's files too, so only files that are recognisably ours count.
"""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.files import hash_file
from imgbuild.core.warning_kinds import Warn
from imgbuild.store.records import MEMOS
from imgbuild.store.store import SCRATCH_PREFIX, Store, is_sealed

_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


def unused_files(store: Store, needed: Collection[str]) -> list[Path]:
    return [path for path in _ours(store, "files", _is_stored_file) if path.name not in needed]


def remade(store: Store) -> list[Path]:
    """Return what a later run makes again. Git objects are kept: they may be the last copy."""
    return [
        *_ours(store, "trees", _is_tree),
        *_ours(store, "scratch", _is_scratch),
        *_ours(store, MEMOS, _is_memo_folder),
    ]


def _ours(store: Store, folder: str, is_ours: Callable[[Path], bool]) -> list[Path]:
    paths = sorted(store.root.glob(f"{folder}/*"))
    ours = [path for path in paths if not path.is_symlink() and is_ours(path)]
    if others := sorted(path.name for path in {*paths} - {*ours}):
        place = store.root / folder
        events.warn(
            Warn.LEFT_BEHIND,
            f"left alone in {place}, as not known to be imgbuild's: {some(others)}",
        )
    return ours


def _is_stored_file(path: Path) -> bool:
    if not (_HASH.fullmatch(path.name) and path.is_file()):
        return False
    return is_sealed(path) or hash_file(path) == path.name


def _is_tree(path: Path) -> bool:
    if not (_HASH.fullmatch(path.name) and path.is_dir()):
        return False
    return all(_HASH.match(entry.name.removeprefix(".")) for entry in path.iterdir())


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(SCRATCH_PREFIX) and path.is_dir()


def _is_memo_folder(path: Path) -> bool:
    """Each entry's name has a hash, or is a temporary file of one that does."""
    return path.is_dir() and all(_HASH.search(entry.name) for entry in path.iterdir())
