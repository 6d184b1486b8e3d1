"""Measures a unit, and reports it in the stage's log for imgbuild's compile profile."""

import resource
import time
from contextlib import suppress
from typing import NamedTuple

from .command import Command
from .state import State, append_line

_SHORTEST_HOST_UNIT = 1.0  # CPU seconds. Thousands of small host units would flood the log.


class Clocks(NamedTuple):
    """The time, and the CPU time of this process and its finished children, in seconds."""

    wall: float
    cpu: float

    @classmethod
    def now(cls) -> "Clocks":
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return cls(time.monotonic(), time.process_time() + children.ru_utime + children.ru_stime)

    @classmethod
    def at_process_start(cls) -> "Clocks":
        return cls(time.monotonic() - time.process_time(), 0)


def report_unit(
    command: Command, state: State, began: Clocks, *, is_cached: bool, targets: str, reason: str
) -> None:
    """Print the unit's line. `reason` is why it was not retargeted."""
    now = Clocks.now()
    # gcc's link step is quick, so the time of a command that compiles and links is the unit's.
    compiles = command.compiles_only or not (command.is_nvcc or command.has_unusual_files)
    if not compiles or len(command.sources) != 1 or "/CMakeFiles/" in command.source_path:
        return
    if not command.is_nvcc and now.cpu - began.cpu < _SHORTEST_HOST_UNIT:
        return
    fields = [
        command.unit_name,
        "cached" if is_cached else "compiled",
        round((now.wall - began.wall) * 1000),
        round((now.cpu - began.cpu) * 1000),
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss,  # Of the largest process, in KiB.
        targets,
        reason,
    ]
    with suppress(OSError):  # A build may compile as another user, who cannot open the log.
        append_line(state.stage_output, "imgbuild: unit: " + "\t".join(map(str, fields)))
