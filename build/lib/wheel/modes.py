"""The mode and owner of what an overlay changes, written as `0644 0:0`.

A git tree holds only the executable bit. The rest comes from the base, unless the lock gives it.
"""

import os
import stat
from pathlib import Path


def status(path: Path) -> os.stat_result | None:
    """Return a path's lstat, or None if it is missing or lies behind a link to a folder."""
    if not os.path.lexists(path) or path.parent.resolve() != path.parent:
        return None
    return path.lstat()


def usual(path: Path, new: int) -> str:
    """Return the default mode and owner for what replaces a path. `new` is its `st_mode`."""
    old = status(path)
    is_executable = new & stat.S_IXUSR
    if not old or stat.S_IFMT(old.st_mode) != stat.S_IFMT(new):
        mode = 0o777 if stat.S_ISLNK(new) else 0o755 if is_executable else 0o644
        return f"{mode:04o} 0:0"
    mode = stat.S_IMODE(old.st_mode)
    if mode & stat.S_IXUSR != is_executable:
        mode = mode | stat.S_IXUSR | (mode & 0o044) >> 2 if is_executable else mode & ~0o111
    return f"{mode:04o} {old.st_uid}:{old.st_gid}"


def give(path: Path, wanted: str) -> None:
    """Set a path's mode and owner."""
    mode, owner = wanted.split()
    user, group = map(int, owner.split(":"))
    os.lchown(path, user, group)  # First, since it clears the set-user-ID bit.
    if not path.is_symlink():
        path.chmod(int(mode, 8))


def make_folders(folders: dict[str, str]) -> None:
    """Make folders with the given modes and owners, in the place of any file or link."""
    for name, wanted in sorted(folders.items()):
        path = Path(name)
        if path.is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
        give(path, wanted)
