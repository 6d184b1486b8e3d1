"""Finds the API keys of a server that the gate has started."""

import os
import re
from contextlib import suppress
from pathlib import Path

VARIABLE = "VLLM_API_KEY"
_ARGUMENT = re.compile(r"\0--api[-_]key[=\0]([^\0]*)")
_SETTING = re.compile(rf"(?:^|\0){VARIABLE}=([^\0]*)")


def in_processes() -> list[str]:
    """Read the arguments and variables of this gate's processes, since a script or the shell may
    have computed a key."""
    keys = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # Processes come and go.
            if os.getsid(int(process.name)) == os.getsid(0):
                keys += _ARGUMENT.findall(os.fsdecode((process / "cmdline").read_bytes()))
                keys += _SETTING.findall(os.fsdecode((process / "environ").read_bytes()))
    return list(filter(None, map(str.strip, keys)))
