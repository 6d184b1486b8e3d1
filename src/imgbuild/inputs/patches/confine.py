"""Starts a command that can write only below some folders: confine.py FOLDER... -- COMMAND...

It uses Landlock, which needs no privilege. On a kernel without it, the command runs unconfined.
"""

import ctypes
import os
import signal
import struct
import sys
from pathlib import Path

# These numbers are the same on x86-64 and ARM64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38
_WRITE_FILE = 1 << 1
_MAKE_REMOVE_AND_MOVE = sum(1 << bit for bit in range(4, 14))
_TRUNCATE = 1 << 14


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    """Make a system call, and return its result."""
    wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """Return the kernel's version of Landlock, or 0 if it has no usable one.

    Version 1 counts as none, since it forbids every move between folders.
    """
    try:
        version = _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0
    return version if version > 1 else 0


def _confine(folders: list[str], version: int) -> None:
    """Forbid this process and its children to write outside some folders."""
    rights = _WRITE_FILE | _MAKE_REMOVE_AND_MOVE | (_TRUNCATE if version > 2 else 0)
    rules = _syscall(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    for folder in filter(Path.is_dir, map(Path, folders)):
        rule = struct.pack("=Qi", rights, os.open(folder, os.O_PATH))
        _syscall(_ADD_RULE, rules, _PATH_BENEATH, rule, 0)
    ctypes.CDLL(None).prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0)))
    _syscall(_RESTRICT_SELF, rules, 0)


if __name__ == "__main__":
    end = sys.argv.index("--")
    if available := landlock_version():
        _confine(sys.argv[1:end], available)
    # An ignored signal stays ignored across exec, so restore the defaults for the command.
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])
