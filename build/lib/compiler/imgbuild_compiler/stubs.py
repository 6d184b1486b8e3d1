"""Stubs: objects with no code, which stand for units that are not compiled.

A stub holds a mark, which names the command that it stands for. The linker carries the marks into
its output, so they show which units each library is made of.
"""

import os
import re
from pathlib import Path

from . import process
from .command import Command
from .memo import digest

_PREFIX = "imgbuild-unit-"
_DIGITS = 16
_MARK = re.compile(f"{_PREFIX}[0-9a-f]{{{_DIGITS}}}".encode())
# The temporary folders of Python, mktemp, setuptools, meson-python and call.py.
_RANDOM_FOLDER = (
    r"(?<=/)(tmp[a-z0-9_]{8}|tmp\.\w{10}|\.(tmp|mesonpy)-[a-z0-9_]{8}|scratch\.[0-9a-f]{16})\b"
)
# The mark is there twice, since `strip` and linker scripts can each remove one kind of section.
_SOURCE = r"""#ident "MARK"
__asm__(".pushsection .note.imgbuild, \"a\", %note; .balign 4; .long 4, 2f - 1f, 1; .asciz \"img\";"
        "1: .ascii \"MARK\"; 2: .balign 4; .popsection");
"""
_REPORTS_A_RUN = """int mkdir(const char *, unsigned);
__attribute__((constructor)) static void report(void) { mkdir("FOLDER", 0700); }
"""


def without_random_names(text: str) -> str:
    """Return text in which each temporary folder has the same name in every run."""
    return re.sub(_RANDOM_FOLDER, "temporary", text)


def mark_of(command: Command) -> str:
    """Return the mark of a command. It is the same in every run of a build."""
    text = without_random_names("\0".join([command.folder, *command.arguments]))
    return _PREFIX + digest(os.fsencode(text))[:_DIGITS]


def marks_in(content: bytes) -> set[str]:
    return {mark.decode() for mark in _MARK.findall(content)}


def write_stub(
    command: Command, text: str = "", path: Path | None = None, *, on_run: Path | None = None
) -> int:
    """Write a stub with some text in it, by default as the command's own output.

    If it is ever loaded or run, it makes the folder `on_run`.
    """
    if command.wants_depfile and not path:
        command.depfile.write_bytes(os.fsencode(f"{command.output}:\n"))
    source = _SOURCE.replace("MARK", text)
    source += _REPORTS_A_RUN.replace("FOLDER", str(on_run)) if on_run else ""
    words = ["cc", "-fPIC", "-c", "-xc", "-", "-o", str(path or command.output)]
    return process.run(words, command.environment, stdin=os.fsencode(source))


def has_main(command: Command) -> bool:
    """Build tools try the compiler on a file with a main function, and need the real result."""
    return any(re.search(rb"\bmain *\(", Path(source).read_bytes()) for source in command.sources)
