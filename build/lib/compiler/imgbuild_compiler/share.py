"""Compiles one worker's share of a source's CUDA files. share.sh starts this.

The first line of /in/share has this worker's number, and then the number of a worker for each of
the slots that unknown units are hashed into. The other lines are UNIT, WORKER, SECONDS, with tabs.
"""

import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from . import process
from .state import State
from .trial import unpacked_sources

_USED_ENTRIES = "/ccache.used"
_SECONDS_BETWEEN_HEARTBEATS = 2


def main(source: str, command: str) -> int:
    environment = process.build_environment()
    state = State.create(environment)
    shutil.copyfile("/in/share", state.share)
    state.queue.mkdir()
    threading.Thread(target=_print_heartbeats, daemon=True).start()
    with unpacked_sources(environment):
        # The real compile reports any error, and one here may come only from the empty objects.
        subprocess.run(["sh", "-c", command], cwd=f"/src/{source}", env=environment)
        if not Path(_USED_ENTRIES).is_dir():
            return 0
        pack = ["tar", "-cf", f"/shared/entries/{source}.tar", "-C", _USED_ENTRIES, "."]
        return process.run(pack, environment)


def _print_heartbeats() -> None:
    """Show that compilers still use the CPU, since a unit may print nothing for half an hour."""
    previous_ticks = None
    while True:
        time.sleep(_SECONDS_BETWEEN_HEARTBEATS)
        ticks = _cpu_ticks()
        if ticks != previous_ticks:
            os.write(1, b"imgbuild: working\n")
        previous_ticks = ticks


def _cpu_ticks() -> int:
    """Return the CPU time of the stage's processes, less this one and shells that only wait."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # The process has just ended.
            number_and_name, _, fields = file.read_bytes().rpartition(b") ")
            number, _, name = number_and_name.partition(b" (")
            if fields and int(number) != os.getpid() and name not in (b"bash", b"sleep"):
                ticks += sum(map(int, fields.split()[11:13]))  # User and system time.
    return ticks
