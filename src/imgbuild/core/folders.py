"""Checks on folders of this machine."""

import os
from pathlib import Path


def user_folder(variable: str, default: str) -> Path:
    """The folder that a variable names. For an account with no home, `default` keeps its ~."""
    return Path(os.environ.get(variable) or os.path.expanduser(default))  # noqa: PTH111


def can_write(folder: Path) -> bool:
    """Whether files can be made in a folder, which need not exist yet."""
    if str(folder).startswith("~"):
        return False
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)
