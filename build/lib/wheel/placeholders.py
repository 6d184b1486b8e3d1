"""Placeholders for the files that `not_native` hides, and the check that no build reads one.

A placeholder names its file, and is an error to Python, C, CMake and the shell. A build may list
it, and its backend may copy it into the wheel. Any other read, by any process, could make the
result depend on content that the build did not see.
"""

import ctypes
import json
import os
import struct
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import checkout

MARK = b"#error imgbuild placeholder"
OPENED = "opened.json"
_LARGEST_PLACEHOLDER = 16 << 10

_COPIERS = {"copyfile", "_copy_file_contents"}
_WHEEL_WRITERS = ("wheel.wheelfile", "._wheelfile", "hatchling.builders.wheel", "flit_core.wheel")
# What these read ends up in the metadata, which is made again from the real files.
_METADATA_READERS = ("setuptools.config.expand", "hatchling.metadata.core", "flit_core.config")

# The events of inotify(7).
_ACCESS = 0x1
_CLOSE_WRITE = 0x8
_CLOSE_NOWRITE = 0x10
_OPEN = 0x20
_OVERFLOW = 0x4000


def content(path: str) -> bytes:
    message = f"error: the build runs {path}, which 'not_native' hides. Remove it from that list."
    return b"%b\nraise SystemExit(%b)\n#%b" % (
        MARK,
        ascii(message).encode(),
        json.dumps(path).encode(),
    )


def write(hidden: Mapping[str, int]) -> None:
    """Write a placeholder, with its mode, for each hidden file that is not here."""
    epoch = int(os.environ["SOURCE_DATE_EPOCH"])
    for name, mode in hidden.items():
        if not (path := Path(name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content(name))
            path.chmod(mode)
            os.utime(path, (epoch, epoch))


def original(path: Path) -> str | None:
    """Return the hidden file that a path stands for, if it is an unchanged placeholder."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_PLACEHOLDER:
        return None
    data = path.read_bytes()
    with suppress(ValueError):
        if data.startswith(MARK) and data == content(
            name := json.loads(data.rpartition(b"\n#")[2])
        ):
            return str(name)
    return None


def refuse(what: str, names: list[str]) -> NoReturn:
    rest = f" and {len(names) - 5} more" if len(names) > 5 else ""
    listed = ", ".join(names[:5]) + rest
    sys.exit(
        f"error: {what} {listed}, which 'not_native' hides.\n"
        f"Let the build see it: add \"!/{names[0]}\" to 'build.not_native'."
    )


@contextmanager
def watching(*folders: str, record: Path | None = None) -> Iterator[None]:
    """Fail if the block reads a placeholder in one of the folders, or a copy that it makes of one.

    `record` gets the names of all the placeholders that were opened.
    """
    if not checkout.source().get("hidden"):
        yield
        return
    watch = _Watch(folders)
    sys.addaudithook(watch.audit)
    try:
        yield
    finally:
        # After a failure too, since a placeholder is then the likely cause.
        if read := watch.stop():
            refuse("the build reads", read)
    if record:
        record.write_text(json.dumps(sorted({watch.names[file] for file in watch.opens})))


class _Watch:
    """Finds the placeholders that were really read.

    inotify counts every open of a placeholder or its copy, by any process. An audit hook counts the
    harmless opens of this process, such as copies. A file with more opens than that was read.
    """

    def __init__(self, folders: tuple[str, ...]) -> None:
        self.libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor = self._checked(self.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self.names: dict[int, str] = {}
        self.inodes: dict[int, int] = {}
        self.opens: Counter[int] = Counter()
        self.harmless: Counter[int] = Counter()
        self.being_read: set[int] = set()
        self.overwritten: set[int] = set()
        self.copying: str | None = None
        self.new_copy: tuple[Any, str] | None = None
        self.active = True
        self.overflowed = False
        for path in (path for folder in folders for path in checkout.files(folder)):
            if name := original(path):
                self._add(path, name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.active:
            return
        if self.new_copy:  # The copy is complete by the next event.
            (path, name) = self.new_copy
            self.new_copy = None
            self._add(path, name)
        if event == "open" and not isinstance(arguments[0], int):
            self._opening(arguments[0], arguments[2], sys._getframe(1))

    def stop(self) -> list[str]:
        """End the watch, and return the hidden files whose placeholders were read."""
        self.active = False
        self._count_events()
        read = sorted({self.names[file] for file in self.opens - self.harmless})
        if self.overflowed and not read:
            sys.exit("error: too many hidden files were opened to check. Shorten 'not_native'.")
        return read

    def _opening(self, path: Any, flags: int, caller: FrameType | None) -> None:
        copying = self.copying
        self.copying = None
        if flags & os.O_ACCMODE != os.O_RDONLY:
            if copying:
                self._count_events()
                self.new_copy = (path, copying)
            return
        try:
            file = self.inodes.get(os.stat(path).st_ino)  # noqa: PTH116
        except (OSError, ValueError):
            return
        self._count_events()
        if file is None or file in self.overwritten:
            return
        module, function = _reader(caller)
        if function in _COPIERS:
            self.copying = self.names[file]
        if function in _COPIERS or module.endswith(_WHEEL_WRITERS + _METADATA_READERS):
            self.harmless[file] += 1

    def _add(self, path: Any, name: str) -> None:
        # Closes are asked for too, or inotify would merge two opens in a row into one.
        mask = _OPEN | _ACCESS | _CLOSE_NOWRITE | _CLOSE_WRITE
        file = self._checked(self.libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask))
        self.overwritten.discard(file)
        self.names[file] = name
        self.inodes[os.stat(path).st_ino] = file  # noqa: PTH116

    def _count_events(self) -> None:
        with suppress(BlockingIOError):
            while events := os.read(self.descriptor, 1 << 16):
                for file, mask, _, _ in struct.iter_unpack("iIII", events):
                    self._count_event(file, mask)

    def _count_event(self, file: int, mask: int) -> None:
        if mask & _OVERFLOW:
            self.overflowed = True
        elif file in self.overwritten:
            return
        elif mask & _OPEN:
            self.opens[file] += 1
        elif mask & _ACCESS:
            self.being_read.add(file)
        elif mask & _CLOSE_NOWRITE:
            self.being_read.discard(file)
        else:  # It was written or deleted, and is no placeholder any more.
            self.overwritten.add(file)
            if mask & _CLOSE_WRITE and file not in self.being_read:
                self.harmless[file] += 1

    def _checked(self, result: int) -> int:
        if result < 0:
            sys.exit(
                f"error: cannot watch the hidden files: {os.strerror(ctypes.get_errno())}.\n"
                "Raise the builder's fs.inotify limits, or set 'build.not_native' to []."
            )
        return result


def _reader(frame: FrameType | None) -> tuple[str, str]:
    """Return the module and function that open a file. Of Python's own, only copiers count."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        function = frame.f_code.co_name
        if module.endswith(("shutil", "distutils.file_util")) and function in _COPIERS:
            return module, function
        if module.partition(".")[0] not in sys.stdlib_module_names:
            return module, ""
        frame = frame.f_back
    return "", ""
