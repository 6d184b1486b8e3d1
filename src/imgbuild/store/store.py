"""The store: everything that a build needs, kept by hash. Writes are atomic."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import TypeVar

from imgbuild.core import disk, events, process
from imgbuild.core.errors import BadInput, Damaged, MissingResource
from imgbuild.core.files import can_write, hash_file, user_folder, write
from imgbuild.core.hashing import digest
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.store.records import Durable, Kind, Memo

T = TypeVar("T")
FORMAT = 1
SCRATCH_PREFIX = "imgbuild-scratch-"
_NAME_ANOTHER = "Name a folder that you can write to in IMGBUILD_STORE."

# A file is given this time once its content is known to be right. Any later write changes the
# time, so `check` need not hash gigabytes. A build does not trust that: see `Store.verify`.
_INTACT_TIME = 1_000_000_000
_WORKSPACES = Durable("workspaces", Path)
_VERIFIED = Memo("verified-files", bool)


def mark_intact(path: Path) -> None:
    path.chmod(0o644)
    os.utime(path, (_INTACT_TIME, _INTACT_TIME))


def is_marked_intact(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime == _INTACT_TIME


def _link(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.parent.chmod(0o755)
    try:
        os.link(file, place)
    except OSError:
        shutil.copy2(file, place)


def _root() -> Path:
    if given := os.environ.get("IMGBUILD_STORE"):
        return Path(given)
    data = user_folder("XDG_DATA_HOME", "~/.local/share")
    if str(data).startswith("~"):
        raise MissingResource("this account has no home to keep the store in", _NAME_ANOTHER)
    return data / "imgbuild"


class Store:
    def __init__(self) -> None:
        self.root = _root().absolute()
        marker = self.root / "format"
        try:
            # In this order, since another run may be making the store, and writes the marker first.
            if (self.root / "git").exists() and not marker.exists():
                message = f"{self.root} is not a store, and a store would write into its git/"
                raise BadInput(message, "Name an empty folder in IMGBUILD_STORE.")
            if not marker.exists():
                write(marker, f"{FORMAT}\n")
            version = marker.read_text(errors="replace").strip()
        except OSError as error:
            self.raise_if_disk_full(error)
            message = f"cannot use the store {self.root}: {error.strerror}"
            raise MissingResource(message, _NAME_ANOTHER) from None
        if version != str(FORMAT):
            raise BadInput(
                f"the store {self.root} has format {version}, and this imgbuild reads {FORMAT}",
                "Upgrade imgbuild, or name another folder in IMGBUILD_STORE.",
            )

    def raise_if_disk_full(self, failure: str | OSError) -> None:
        """Raise if a write to the store failed because its disk is full."""
        if disk.is_full(failure):
            raise disk.DiskFull(f"the store {self.root}") from None

    def path(self, sha256: str) -> Path:
        return self.root / "files" / sha256

    def has(self, sha256: str, *, rehash: bool = False) -> bool:
        """Return whether the file is here and whole. A damaged one is thrown away."""
        path = self.path(sha256)
        if not path.exists():
            return False
        if is_marked_intact(path) and not rehash:
            return True
        if hash_file(path) == sha256:
            if not is_marked_intact(path):
                mark_intact(path)
            return True
        events.warn(
            Warn.STORE_REPAIRED, f"the store's file {sha256[:12]} was damaged, and was deleted"
        )
        path.unlink(missing_ok=True)
        return False

    def verify(self, hashes: Collection[str]) -> None:
        """Hash some stored files, and raise if one is damaged.

        A program can restore a file's size and modification time, but not its change time. While
        that stays the same the files are hashed once a day, for faults of the disk itself.
        """
        names = sorted(hashes)

        def state() -> object:
            statuses = (self.path(name).stat() for name in names)
            return [str(date.today()), names, [(one.st_ino, one.st_ctime_ns) for one in statuses]]

        before = state()
        if self.recall(_VERIFIED, before):
            return
        if not all(process.parallel(partial(self.has, rehash=True), names)):
            raise Damaged("some of the store's files are damaged", repair=lambda: None)
        self.remember(_VERIFIED, before, True)

    def raise_if_damaged(self, sha256: str) -> None:
        """Call this before blaming a stored file's content on whoever made it."""
        if self.path(sha256).exists() and not self.has(sha256, rehash=True):
            raise Damaged(f"the store's file {sha256[:12]} is damaged", repair=lambda: None)

    def admit(self, file: Path) -> str:
        """Move a file from a scratch folder into the store, and return its hash."""
        sha256 = hash_file(file)
        mark_intact(file)
        self.path(sha256).parent.mkdir(exist_ok=True)
        file.replace(self.path(sha256))
        return sha256

    def lay_out(self, files: Collection[tuple[str, str]]) -> Path:
        """Return a folder with hard links at HASH/NAME. It is reused until a file is replaced."""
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
        """Return whether a link is whole. Without hard links it is a copy, which can rot alone."""
        return is_marked_intact(place) and (
            place.samefile(self.path(sha256)) or hash_file(place) == sha256
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder on the store's own disk. `gc` removes those that a killed run left."""
        parent = self._writable("scratch")
        folder = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent)
        try:
            yield Path(folder.name)
        finally:
            with uninterrupted():
                folder.cleanup()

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

    def recall(self, kind: Kind[T], key: object) -> T | None:
        """Return a record's value, or None if there is none or it is damaged."""
        return kind.read(self.root / kind.file_name(key))

    def remember(self, kind: Kind[T], key: object, value: T) -> None:
        kind.write(self.root / kind.file_name(key), value)

    def update(self, kind: Kind[T], key: object, change: Callable[[T | None], T]) -> None:
        """Replace a record with a function of its value, without losing another run's change."""
        with self.locked(kind.file_name(key)):
            self.remember(kind, key, change(self.recall(kind, key)))

    def forget(self, kind: Kind[T], key: object) -> None:
        (self.root / kind.file_name(key)).unlink(missing_ok=True)

    def memo(self, kind: Memo[T], key: object, work: Callable[[], T]) -> T:
        """Return the remembered result of `work`. The key must hold all that it depends on."""
        value = self.recall(kind, key)
        if value is None:
            value = work()
            self.remember(kind, key, value)
        return value

    def records(self, kind: Durable[T]) -> Iterator[T]:
        for path in sorted((self.root / kind.folder).glob(f"{'[0-9a-f]' * 40}.json")):
            if (value := kind.read(path)) is not None:
                yield value

    def add_workspace(self, root: Path) -> None:
        """Tell `gc` where to find locks whose files it must keep."""
        if not self.recall(_WORKSPACES, str(root)):
            self.remember(_WORKSPACES, str(root), root)

    def workspaces(self) -> set[Path]:
        return set(self.records(_WORKSPACES))

    def _writable(self, name: str) -> Path:
        """Return a folder of the store. Every change starts with a lock or a scratch folder."""
        folder = self.root / name
        if not can_write(folder):
            raise MissingResource(f"cannot write to the store {self.root}", _NAME_ANOTHER)
        folder.mkdir(exist_ok=True)
        return folder
