"""The folders, modes and owners that an overlay's scripts left."""

import os
import stat
from collections.abc import Collection, Iterator

from gates.lib.probe import Image


def problems(image: Image, written: Collection[str]) -> Iterator[str]:
    """Yield a problem for each path that is not as a script left it.

    `written` are the files that the overlay adds, which may bring a deleted folder back.
    """
    for pin in image.lock.get("overlay", {}).values():
        wanted = pin.get("modes", {}) | pin.get("folders", {})
        for path in pin.get("deleted_folders", ()):
            if not any(f"{other}/".startswith(f"{path}/") for other in (*wanted, *written)):
                wanted[path] = "nothing"
        for path, mode in wanted.items():
            if (actual := _mode(path)) not in (mode, None):
                yield f"a script left {mode} at {path}, and the image has {actual}"


def _mode(path: str) -> str | None:
    """Return a path's mode and owner, or None if the image's user cannot reach it."""
    try:
        status = os.lstat(path)
    except OSError as error:
        return None if isinstance(error, PermissionError) else "nothing"
    return f"{stat.S_IMODE(status.st_mode):04o} {status.st_uid}:{status.st_gid}"
