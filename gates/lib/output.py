"""Reads the output of a gate's commands, and keeps a bounded part of it in memory."""

import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from imgbuild.gating.messages import MAX_LINE, shortened
from imgbuild.gating.messages import MAX_SEARCHED as MAX_SEARCHED

MAX_TAIL = 1 << 20
"""Enough bytes to find the last line in."""


class Output(NamedTuple):
    """The end of what something printed."""

    tail: str
    left_out: int
    """How many bytes came before `tail`."""

    @classmethod
    def of(cls, tail: bytes | bytearray, left_out: int) -> "Output":
        """Decode the end of an output. Half a line may hold half a secret, so it is dropped."""
        start = 0
        if left_out:
            line_end = re.search(rb"[\r\n]", tail)
            start = line_end.end() if line_end else len(tail)
        return cls(str(memoryview(tail)[start:], "utf-8", "replace"), left_out + start)

    def whole(self) -> str:
        """Return all of the output, or raise: a pattern could miss what was left out."""
        if self.left_out:
            raise RuntimeError(
                f"the output has over {MAX_SEARCHED >> 20} MiB, which is too much to search. "
                "Make the command print less"
            )
        return self.tail

    def last_line(self) -> str:
        """Return the last line. For a progress bar, that is its last state."""
        text = self.tail.strip()
        return shortened(text[max(text.rfind("\n"), text.rfind("\r")) + 1 :], MAX_LINE)


def read_tail(path: Path, most: int) -> Output:
    """Return at most this many bytes from the end of a file."""
    with path.open("rb") as file:
        left_out = file.seek(max(path.stat().st_size - most, 0))
        return Output.of(file.read(most), left_out)


def run_logged(
    command: Sequence[str], most: int, *, with_errors: bool, env: Mapping[str, str] | None = None
) -> tuple[int, Output]:
    """Run a command, and return its exit status and at most `most` bytes of its output.

    The output also goes to the gate's log as it comes, so a timeout loses none of it.
    """
    tail = bytearray()
    size = 0
    errors = subprocess.STDOUT if with_errors else None
    with subprocess.Popen(command, 0, env=env, stdout=subprocess.PIPE, stderr=errors) as child:
        assert child.stdout
        while block := child.stdout.read(1 << 16):
            sys.stdout.buffer.write(block)
            size += len(block)
            tail += block
            del tail[:-most]
    return child.returncode, Output.of(tail, size - len(tail))
