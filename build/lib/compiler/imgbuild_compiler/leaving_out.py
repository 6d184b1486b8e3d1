"""Writes empty objects in the place of CUDA units, in a dry run or in another worker's share."""

import marshal
import os
import re
import subprocess
from pathlib import Path

from . import process
from .command import Command
from .memo import digest
from .state import State, append_line

MARK_PREFIX = "imgbuild-unit-"
MARK_DIGITS = 16


def may_be_left_out(command: Command) -> bool:
    """Build tools try the compiler on a file with a main function, and need the real result."""
    if not (command.is_nvcc and command.is_unit):
        return False
    return not re.search(rb"\bmain *\(", Path(command.sources[0]).read_bytes())


def record_targets(command: Command, targets: str, state: State) -> str:
    """Record the code that a command makes, and return the mark that targets.py looks for."""
    if not targets or "/CMakeFiles/" in command.source_path:
        return ""
    name = digest(os.fsencode("\0".join([command.folder, *command.arguments])))
    mark = MARK_PREFIX + name[:MARK_DIGITS]
    append_line(state.targets, f"{mark}\t{targets}\t{command.unit_name}")
    return mark


def mark_linked_file(command: Command, mark: str) -> None:
    """Mark what nvcc linked, since its link step adds a unit too. ELF allows text at the end."""
    output = Path(command.output)
    if mark and not command.compiles_only and output.is_file():
        with output.open("rb") as file:
            if file.read(4) == b"\x7fELF":
                append_line(output, mark)


def only_preprocess(command: Command, mark: str, state: State) -> int:
    """Check that all the unit's headers exist, and write an empty object."""
    append_line(state.left_out, command.sources[0])
    words = [command.compiler, "-M", *command.flags_without_action, command.sources[0]]
    status = process.run(words, command.environment, stdout=subprocess.DEVNULL)
    return status or write_empty_object(command, mark)


def write_empty_object(command: Command, mark: str = "") -> int:
    if command.wants_depfile:
        command.depfile.write_bytes(os.fsencode(f"{command.output}:\n"))
    source = f'#ident "{mark}"\n'.encode()  # The linker and strip both keep an #ident.
    words = ["cc", "-c", "-xc", "-", "-o", command.output]
    return process.run(words, command.environment, stdin=source)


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
