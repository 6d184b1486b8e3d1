"""The user's files that decide what a gate checks, by hash."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from imgbuild.core.files import hash_file
from imgbuild.gating.payload import Payload
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace

_LARGEST_HASHED = 64 << 20  # A larger file is a model's, and is known by its size.


def own_probe_files(payload: Payload, own: Sequence[str], name: str, gate: Gate) -> dict[str, str]:
    """Return the hash of each of the user's `own` files in gates/ that a gate may read."""
    probe = f"gates/{gate.probe or name}.py"
    # A probe can find its data with a glob, and so need not name it.
    first = [file for file in own if file == probe or (probe in own and file in payload.data)]
    return payload.named_files(first, json.dumps(gate.args), own)


def mounted_files(workspace: Workspace, gate: Gate) -> dict[str, str]:
    """Return the hash of each file that a gate mounts alone, or names below a mounted folder."""
    named = map(PurePosixPath, [*gate.mounts, *re.findall(r"/[\w./+-]+", json.dumps(gate.args))])
    files = {
        str(path): workspace.root / Path(source).expanduser() / path.relative_to(target)
        for path in named
        for target, source in sorted(gate.mounts.items())
        if path.is_relative_to(target)
    }
    return {path: state for path, file in files.items() if (state := _state_of(file))}


def _state_of(file: Path) -> str | None:
    """Return a file's hash or size, or None if only the engine can read it."""
    try:
        if not file.is_file():
            return None
        size = file.stat().st_size
        return hash_file(file) if size <= _LARGEST_HASHED else f"{size} bytes"
    except OSError:
        return None
