"""Files and folders of this machine: atomic writes, hashes, and where the user may write."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all. A link to it, its mode and its owner stay as they are."""
    if path.exists() and not path.is_file():  # A device or a pipe, such as /dev/stdout.
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}")
    try:
        with partial.open("xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # Only root can give a file away.
                old = path.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_folder(variable: str, default: str) -> Path:
    """Return the folder that a variable names, or `default`. With no home, that keeps its ~."""
    return Path(os.environ.get(variable) or os.path.expanduser(default))  # noqa: PTH111


def can_write(folder: Path) -> bool:
    """Return whether files can be made in a folder, which need not exist yet."""
    if str(folder).startswith("~"):
        return False
    folder = folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)
