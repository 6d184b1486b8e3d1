"""The user's files that decide what a gate checks, by hash."""

import json
import re
from pathlib import Path, PurePosixPath

from imgbuild.core.files import hash_file
from imgbuild.gating.payload import Payload
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace

_LARGEST_HASHED = 64 << 20  # A larger file is a model's, and is known by its size.


def own_probe_files(
    workspace: Workspace, payload: Payload, name: str, gate: Gate
) -> dict[str, str]:
    """The workspace's files in gates/ that a gate may read."""
    own = [
        file
        for file in (*payload.code, *payload.data)
        if file.startswith("gates/") and workspace.find(file) and not workspace.is_as_shipped(file)
    ]
    probe = f"gates/{gate.probe or name}.py"
    # A probe can find its data with a glob, and so need not name it.
    first = [file for file in own if file == probe or (probe in own and file in payload.data)]
    return payload.named_files(first, json.dumps(gate.args), own)


def mounted_files(workspace: Workspace, gate: Gate) -> dict[str, str]:
    """Each file of this machine that a gate mounts alone, or names below a mounted folder."""
    named = map(PurePosixPath, [*gate.mounts, *re.findall(r"/[\w./+-]+", json.dumps(gate.args))])
    files = {
        str(path): workspace.root / Path(source).expanduser() / path.relative_to(target)
        for path in named
        for target, source in sorted(gate.mounts.items())
        if path.is_relative_to(target)
    }
    return {path: state for path, file in files.items() if (state := _state_of(file))}


def _state_of(file: Path) -> str | None:
    """None for a file that only the engine can read, as on another machine."""
    try:
        if not file.is_file():
            return None
        size = file.stat().st_size
        return hash_file(file) if size <= _LARGEST_HASHED else f"{size} bytes"
    except OSError:
        return None
