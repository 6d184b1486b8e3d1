"""Gives each nvcc command a seed that is the same on every run, and that no other object has.

nvcc names a unit's anonymous namespace after the unit's first external definition. If there is
none, it uses the seed, or else its own process ID, which is not repeatable. Those names are global,
so two variants of one file with one seed would be merged when they are linked.
"""

import binascii
import os
import re
from pathlib import Path

from . import process
from .command import Command
from .memo import digest, file_digest, remembered, stamps_of
from .state import State, temporary_folder


def needs_seed(command: Command, state: State) -> bool:
    """Return whether nvcc compiles something, accepts a seed, and was given none."""

    def accepts_seed(nvcc: str) -> bool:
        return "--frandom-seed" in (process.output_of([nvcc, "--help"], command.environment) or "")

    variables = [command.environment.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")]
    if (
        not command.is_nvcc
        or not (command.compiles_only or command.sources)
        or any(flag.startswith(("-frandom-seed", "--frandom-seed")) for flag in command.flags)
        or any("-frandom-seed" in variable for variable in variables)
    ):
        return False
    stamps = stamps_of([command.compiler])
    return any(remembered(state.memos / "accepts-seed", accepts_seed, stamps).values())


def first_seed(command: Command) -> int:
    """Return the first seed to try. A change to this calculation changes every image."""
    text = "\n".join([command.folder, command.output, *command.sources, *command.flags]) + "\n"
    # The number of threads and the random part of a temporary folder's name vary between runs.
    text = re.sub(r"(?m)^(-t|--threads)(\n.*|=?[0-9]+)\n", "", text)
    temporary = re.escape(temporary_folder(command.environment))
    text = re.sub(rf'(?m)(^|[=,"]|-[A-Za-z]+)({temporary}|/tmp)/[^/\n]+', r"\1TEMPORARY", text)
    text = re.sub(r"tmp\.[A-Za-z0-9]{10}|(tmp|\.mesonpy-)[a-z0-9_]{8}", "TEMPORARY", text)
    return _cksum(os.fsencode(text))


def claim_seed(seed: int, command: Command, state: State) -> bool:
    """Return whether the seed belongs to the output just made. It goes to the first to claim it."""
    content = file_digest(command.output) if Path(command.output).is_file() else ""
    owner = digest(os.fsencode("\0".join([command.folder, *command.arguments, content])))
    claim = state.seeds / str(seed)
    try:
        claim.symlink_to(owner)  # A link is made with its content in one step.
    except FileExistsError:
        return str(claim.readlink()) == owner
    return True


def _cksum(content: bytes) -> int:
    """Return what `cksum` prints: CRC-32 of the content and its length, with the bits reversed."""
    content += len(content).to_bytes((len(content).bit_length() + 7) // 8, "little")
    reversed_bytes = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
    crc = binascii.crc32(content.translate(reversed_bytes), 0xFFFFFFFF)
    return int(f"{crc:032b}"[::-1], 2)
