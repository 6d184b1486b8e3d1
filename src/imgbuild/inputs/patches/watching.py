"""Finds out which files a script reads, with Linux's inotify.

This module also runs inside an overlay's base, with Python 3.9 on.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

# A file that is mapped or cloned shows only when it is closed.
_ACCESS, _CLOSE_NOWRITE, _MOVE_SELF, _ONESHOT = 0x1, 0x10, 0x800, 0x80000000
_EVENTS = _ACCESS | _CLOSE_NOWRITE | _MOVE_SELF | _ONESHOT
_IGNORED = 0x8000
_OVERFLOW = -1


@contextmanager
def watching(files: Collection[str]) -> Iterator[set[str]]:
    """Yield a set that, after the block, holds those of the files that were read during it.

    A file that cannot be watched counts as read.
    """
    read = set(files)
    watches: dict[str, int] = {}
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError, OSError):  # No ctypes, or no inotify.
            import ctypes

            libc = ctypes.CDLL(None)
            if (queue := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) >= 0:
                stack.callback(os.close, queue)
                events = ctypes.c_uint32(_EVENTS)
                watches = {f: libc.inotify_add_watch(queue, os.fsencode(f), events) for f in files}
        yield read
        fired = set(_fired(queue)) if watches else set()
    if _OVERFLOW not in fired:
        read -= {file for file, watch in watches.items() if watch >= 0 and watch not in fired}


def _fired(queue: int) -> Iterator[int]:
    """Yield the watch of each event. The events of a file have no name, and so are of one size."""
    with suppress(BlockingIOError):
        while True:
            events = struct.iter_unpack("iIII", os.read(queue, 1 << 16))
            yield from (watch for watch, mask, _, _ in events if not mask & _IGNORED)
