"""The store: everything that a build needs, kept by hash. Writes are atomic."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from imgbuild.core import events
from imgbuild.core.errors import BadInput, Damaged, MissingResource
from imgbuild.core.folders import can_write, user_folder
from imgbuild.core.hashing import digest
from imgbuild.core.warning_kinds import Warn

T = TypeVar("T")
FORMAT = 1
SCRATCH_PREFIX = "imgbuild-scratch-"
_NAME_ANOTHER = "Name a folder that you can write to in IMGBUILD_STORE."
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|Out of diskspace")

# A file is given this time once its content is known to be right. Any later write changes the
# time, so `check` need not hash gigabytes. A build hashes what it uses all the same.
_SEALED = 1_000_000_000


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


def seal(path: Path) -> None:
    path.chmod(0o644)
    os.utime(path, (_SEALED, _SEALED))


def is_sealed(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime == _SEALED


def _link(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.parent.chmod(0o755)
    try:
        os.link(file, place)
    except OSError:
        shutil.copy2(file, place)


def _read_record(path: Path) -> Any:
    if not path.exists():
        return None
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record["check"] == digest(record["value"]):
            return record["value"]
    events.warn(Warn.STORE_REPAIRED, f"the store's record {path} is damaged, and is not used")
    return None


def default_root() -> Path:
    if given := os.environ.get("IMGBUILD_STORE"):
        return Path(given)
    data = user_folder("XDG_DATA_HOME", "~/.local/share")
    if str(data).startswith("~"):
        raise MissingResource("this account has no home to keep the store in", _NAME_ANOTHER)
    return data / "imgbuild"


class Store:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or default_root()).absolute()
        marker = self.root / "format"
        try:
            # In this order, since another run may be making the store, and writes the marker first.
            if (self.root / "git").exists() and not marker.exists():
                message = f"{self.root} is not a store, and a store would write into its git/"
                raise BadInput(message, "Name an empty folder in IMGBUILD_STORE.")
            if not marker.exists():
                write(marker, f"{FORMAT}\n")
            found = marker.read_text(errors="replace").strip()
        except OSError as error:
            self.raise_if_disk_full(str(error))
            message = f"cannot use the store {self.root}: {error.strerror}"
            raise MissingResource(message, _NAME_ANOTHER) from None
        if found != str(FORMAT):
            raise BadInput(
                f"the store {self.root} has format {found}, and this imgbuild reads {FORMAT}",
                "Upgrade imgbuild, or name another folder in IMGBUILD_STORE.",
            )

    def raise_if_disk_full(self, output: str) -> None:
        """Raise if a program that wrote to the store says so."""
        if _DISK_FULL.search(output):
            advice = "Free disk space, for example with: imgbuild gc"
            raise MissingResource(f"the disk of the store {self.root} is full", advice)

    def path(self, sha256: str) -> Path:
        return self.root / "files" / sha256

    def has(self, sha256: str, *, rehash: bool = False) -> bool:
        """Whether the file is here and whole. A damaged one is thrown away."""
        path = self.path(sha256)
        if not path.exists():
            return False
        if is_sealed(path) and not rehash:
            return True
        if hash_file(path) == sha256:
            seal(path)
            return True
        events.warn(
            Warn.STORE_REPAIRED, f"the store's file {sha256[:12]} was damaged, and was deleted"
        )
        path.unlink(missing_ok=True)
        return False

    def raise_if_damaged(self, sha256: str) -> None:
        """Call this before blaming a stored file's content on whoever made it."""
        if self.path(sha256).exists() and not self.has(sha256, rehash=True):
            raise Damaged(f"the store's file {sha256[:12]} is damaged", repair=lambda: None)

    def admit(self, file: Path) -> str:
        """Move a file from a scratch folder into the store, and return its hash."""
        sha256 = hash_file(file)
        seal(file)
        self.path(sha256).parent.mkdir(exist_ok=True)
        file.replace(self.path(sha256))
        return sha256

    def lay_out(self, files: Collection[tuple[str, str]]) -> Path:
        """A folder with hard links at HASH/NAME. It is reused until one of its files is
        replaced."""
        inodes = [(sha256, name, self.path(sha256).stat().st_ino) for sha256, name in files]
        folder = self.root / "trees" / digest(inodes)
        with self.locked(folder.name):
            if not all(self._is_copy(folder / sha256 / name, sha256) for sha256, name in files):
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)
                for sha256, name in files:
                    _link(self.path(sha256), folder / sha256 / name)
        return folder

    def _is_copy(self, place: Path, sha256: str) -> bool:
        """On a disk without hard links it is a file of its own, which can be damaged alone."""
        return is_sealed(place) and (
            place.samefile(self.path(sha256)) or hash_file(place) == sha256
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the store's own disk. `gc` removes those that a killed run left."""
        parent = self._writable("scratch")
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as folder:
            yield Path(folder)

    @contextmanager
    def locked(self, name: str, *, shared: bool = False, waiting: str = "") -> Iterator[None]:
        """Exclude other processes and threads. The lock is released if its holder dies."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with (self._writable("locks") / digest(name)[:32]).open("a") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if waiting:
                    events.note(waiting)
                fcntl.flock(file, mode)
            yield

    def in_use(self) -> AbstractContextManager[None]:
        """Block `gc`. Any number of runs may use the store at once."""
        return self.locked("store", shared=True, waiting="waiting for gc")

    def recall(self, kind: str, key: object) -> Any:
        """A record, or None if there is none or it is damaged."""
        return _read_record(self._record(kind, key))

    def remember(self, kind: str, key: object, value: object) -> None:
        write(self._record(kind, key), json.dumps({"check": digest(value), "value": value}))

    def forget(self, kind: str, key: object) -> None:
        self._record(kind, key).unlink(missing_ok=True)

    def memo(self, kind: str, key: object, work: Callable[[], T]) -> T:
        """Cache the result of a pure function that returns plain data."""
        value: T | None = self.recall(f"memo/{kind}", key)
        if value is None:
            value = work()
            self.remember(f"memo/{kind}", key, value)
        return value

    def add_workspace(self, root: Path) -> None:
        """Tell `gc` where to find locks whose files it must keep."""
        if not self.recall("workspaces", str(root)):
            self.remember("workspaces", str(root), str(root))

    def records(self, kind: str) -> Iterator[Any]:
        for path in sorted((self.root / kind).glob(f"{'[0-9a-f]' * 40}.json")):
            if (value := _read_record(path)) is not None:
                yield value

    def _writable(self, name: str) -> Path:
        """A folder of the store. Every change starts with a lock or a scratch folder."""
        folder = self.root / name
        if not can_write(folder):
            raise MissingResource(f"cannot write to the store {self.root}", _NAME_ANOTHER)
        folder.mkdir(exist_ok=True)
        return folder

    def _record(self, kind: str, key: object) -> Path:
        return self.root / kind / f"{digest(key)[:40]}.json"
