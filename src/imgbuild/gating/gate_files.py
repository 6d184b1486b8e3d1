"""The user's files that decide what a gate checks, by hash."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from imgbuild.core.files import hash_file
from imgbuild.gating.payload import Payload
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace

LARGEST_HASHED = 64 << 20  # A larger file is a model's, and is known by its size.


def own_probe_files(payload: Payload, name: str, gate: Gate) -> dict[str, str]:
    """Return the hash of each of the user's files in gates/ that a gate may read."""
    probe = f"gates/{gate.probe or name}.py"
    own = payload.own
    # A probe can find its data with a glob, and so need not name it.
    first = [file for file in own if file == probe or (probe in own and file in payload.data)]
    return payload.named_files(first, json.dumps(gate.args))


def scripts_of(workspace: Workspace, gate: Gate) -> dict[str, str]:
    """Return the hash of each file of the workspace that a gate's commands on this machine name."""
    commands = [gate.cluster.start] if gate.cluster else []
    commands += [str(gate.args.get("evaluation", ""))] if gate.on_host else []
    return {
        n: state
        for n in files_named(workspace, commands)
        if (state := _state_of(workspace.root / n))
    }


def files_named(workspace: Workspace, commands: Sequence[str]) -> list[str]:
    """Return the workspace's files that some commands may name, but not where output goes.

    A path may start at a variable, at the root, or in a folder that the commands name.
    """
    words = re.findall(r"[\w./-]+", re.sub(r">\s*\S+", " ", "\n".join(commands)))
    parts = [word.strip("/").split("/") for word in words]
    ends = ["/".join(one[start:]) for one in parts for start in range(len(one))]
    folders = [".", *(end for end in ends if os.path.isdir(workspace.root / end))]  # noqa: PTH112
    names = dict.fromkeys(os.path.normpath(f"{folder}/{end}") for folder in folders for end in ends)
    inner = (name for name in names if not name.startswith(("/", "..")))
    return [name for name in inner if os.path.isfile(workspace.root / name)]  # noqa: PTH113


def mounted_files(workspace: Workspace, gate: Gate) -> dict[str, str]:
    """Return the hash of each of a gate's `mounted_paths` that this machine can read."""
    paths = mounted_paths(workspace, gate)
    return {path: state for path, file in paths.items() if (state := _state_of(file))}


def mounted_paths(workspace: Workspace, gate: Gate) -> dict[str, Path]:
    """Map each path that a gate mounts, or names below a mount, to its place on this machine."""
    named = map(PurePosixPath, [*gate.mounts, *re.findall(r"/[\w./+-]+", json.dumps(gate.args))])
    return {
        str(path): workspace.root / Path(source).expanduser() / path.relative_to(target)
        for path in named
        for target, source in sorted(gate.mounts.items())
        if path.is_relative_to(target)
    }


def _state_of(file: Path) -> str | None:
    """Return a file's hash or size, or None if only the engine can read it."""
    try:
        if not file.is_file():
            return None
        size = file.stat().st_size
        return hash_file(file) if size <= LARGEST_HASHED else f"{size} bytes"
    except OSError:
        return None
