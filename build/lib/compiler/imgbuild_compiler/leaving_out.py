"""Writes stubs in the place of CUDA units, in a dry run or in another worker's share."""

import marshal
import os
import subprocess
from pathlib import Path

from . import process
from .command import Command
from .memo import digest
from .state import State, append_line
from .stubs import has_main, write_stub


def may_be_left_out(command: Command) -> bool:
    return command.is_nvcc and command.is_unit and not has_main(command)


def record_targets(command: Command, mark: str, targets: str, state: State) -> bool:
    """Record the code that a command makes, for targets.py. Return whether it makes any."""
    if not targets or "/CMakeFiles/" in command.source_path:
        return False
    append_line(state.targets, f"{mark}\t{targets}\t{command.unit_name}")
    return True


def mark_linked_file(command: Command, mark: str) -> None:
    """Mark what nvcc linked, since its link step adds a unit too. ELF allows text at the end."""
    output = Path(command.output)
    if not command.compiles_only and output.is_file():
        with output.open("rb") as file:
            if file.read(4) == b"\x7fELF":
                append_line(output, mark)


def only_preprocess(command: Command, mark: str, state: State) -> int:
    """Check that all the unit's headers exist, and write a stub."""
    append_line(state.left_out, command.sources[0])
    words = [command.compiler, "-M", *command.flags_without_action, command.sources[0]]
    status = process.run(words, command.environment, stdout=subprocess.DEVNULL)
    return status or write_stub(command, mark)


def postpone_for_share(command: Command, state: State) -> bool:
    """Return whether this worker skips the unit for now. Its own units go into the queue.

    The queue lets the longest units start first. A unit outside /src cannot wait, since the build
    may delete its folder. share.py describes the file that is read here.
    """
    header, *rows = os.fsdecode(state.share.read_bytes()).rstrip("\n").split("\n")
    this_worker, *slots = header.split()
    name = command.unit_name
    slot = int(digest(os.fsencode(f"{name}\n"))[:7], 16) % len(slots)
    known = (row.split("\t")[1:] for row in rows if row.startswith(f"{name}\t"))
    owner, seconds = next(known, [slots[slot], "0"])
    if owner != this_worker:
        return True
    if not command.folder.startswith("/src/"):
        return False
    job = (command.words, dict(command.environment), command.folder, command.output)
    (state.queue / f"{int(seconds):08}.{os.urandom(8).hex()}").write_bytes(marshal.dumps(job))
    return True
