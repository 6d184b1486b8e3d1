"""Keeps a build's output within BuildKit's limit, without slowing the build.

BuildKit clips a step's log at 2 MiB, which would lose the error at its end. So after the first MiB
only some progress is printed, and the rest is held back until a failure.
"""

import os
import re
import sys
import time

_PRINTED_IN_FULL = 1 << 20
_PRINTED_AT_MOST = _PRINTED_IN_FULL + (256 << 10)
_LONGEST_LINE = 2000
_LONGEST_PROGRESS_LINE = 100
_SECONDS_BETWEEN_PROGRESS = 5
_HELD_BACK_BYTES = 1 << 20
_FAILURE_LINES = 300
_FAILURE_BYTES = 400 << 10

# These match the newline before a line, which is much quicker than matching its start.
_COPIED_FILE = re.compile(rb"\n(?:copying |creating |adding '|Copying |-- Installing: ).*")
_PROGRESS = re.compile(rb"\n(\[[^\]\n]*\].*)")
_NINJA_FAILURE = b"\nFAILED: "


class BoundedLog:
    """Passes output on to standard output. In a block of lines, each starts with its newline."""

    def __init__(self) -> None:
        self._printed_bytes = 0
        self._next_progress_time = 0.0
        self._held_back = bytearray()
        """From ninja's first failure on, or else the end of the output."""
        self._holds_failure = False

    def copy_from(self, descriptor: int) -> None:
        """Read a pipe to its end."""
        unfinished = b"\n"
        while data := os.read(descriptor, 1 << 20):
            block, newline, last_line = (unfinished + data).rpartition(b"\n")
            self._add(block)
            # A carriage return at the very end must stay, since the next text replaces this one.
            ending = b"\r" if last_line.endswith(b"\r") else b""
            unfinished = newline + _as_shown(last_line) + ending
        if unfinished != b"\n":
            self._add(unfinished)

    def print_failure(self) -> None:
        """Print the part of the held-back output that most likely has the error."""
        lines = [_as_shown(line) for line in bytes(self._held_back).split(b"\n")[1:]]
        if self._holds_failure:
            text = b"\n".join(lines[:_FAILURE_LINES])[:_FAILURE_BYTES]
        else:
            text = b"\n".join(lines[-_FAILURE_LINES:])[-_FAILURE_BYTES:]
        if text:
            self._print(text)

    def _add(self, block: bytes) -> None:
        block = _COPIED_FILE.sub(b"", block)
        if self._printed_bytes < _PRINTED_IN_FULL:
            lines = iter(block.split(b"\n")[1:])
            for line in lines:
                self._print(_as_shown(line))
                if self._printed_bytes >= _PRINTED_IN_FULL:
                    break
            block = b"".join(b"\n" + line for line in lines)
        self._print_progress(block)
        self._hold_back(block)

    def _print_progress(self, block: bytes) -> None:
        is_due = time.monotonic() >= self._next_progress_time
        if (
            is_due
            and self._printed_bytes < _PRINTED_AT_MOST
            and (lines := _PROGRESS.findall(block))
        ):
            self._print(_as_shown(lines[-1])[:_LONGEST_PROGRESS_LINE])
            self._next_progress_time = time.monotonic() + _SECONDS_BETWEEN_PROGRESS

    def _hold_back(self, block: bytes) -> None:
        if self._holds_failure:
            self._held_back += block[: max(0, _HELD_BACK_BYTES - len(self._held_back))]
        elif _NINJA_FAILURE in block:
            self._holds_failure = True
            self._held_back = bytearray(block[block.index(_NINJA_FAILURE) :])
        else:
            self._held_back += block
            del self._held_back[:-_HELD_BACK_BYTES]

    def _print(self, line: bytes) -> None:
        """Write a line at once, so that a unit's report cannot land in the middle of it."""
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
        self._printed_bytes += len(line) + 1


def _as_shown(line: bytes) -> bytes:
    """Return the start of a line. Of a progress bar, only the last state is kept."""
    return line.rstrip(b"\r").rpartition(b"\r")[2][:_LONGEST_LINE]
