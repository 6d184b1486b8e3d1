"""Reads a lock file, and explains one that is not valid."""

import json
from pathlib import Path

from pydantic import ValidationError

from imgbuild.core import textfile
from imgbuild.core.errors import BadInput
from imgbuild.recipe.lock import FORMAT, Lock

MAX_BYTES = 16 << 20


def read_lock(path: Path) -> Lock | None:
    """Return the lock in a file, or None if there is no such file."""
    return parse_lock(textfile.read_bytes(path, MAX_BYTES), str(path)) if path.exists() else None


def named_lock(name: str, workspace_root: Path) -> Lock:
    """Return the lock that a command line names, from the working folder or else the workspace."""
    if not (lock := read_lock(Path(name) if Path(name).exists() else workspace_root / name)):
        raise BadInput(f"there is no file {name}")
    return lock


def parse_lock(content: bytes, name: str) -> Lock:
    advice = "Restore it from version control, or delete it and run: imgbuild lock RELEASE"
    try:
        data = json.loads(textfile.decode(content, name))
    except json.JSONDecodeError as error:
        raise BadInput(f"{name}:{error.lineno}: not valid JSON: {error.msg}", advice) from None
    except (RecursionError, ValueError):
        raise BadInput(f"{name} is not a valid lock file", advice) from None
    lock_format = data.get("format") if isinstance(data, dict) else None
    if isinstance(lock_format, int) and lock_format > FORMAT:
        message = f"{name} has lock format {lock_format}, and this imgbuild reads up to {FORMAT}"
        raise BadInput(message, "Upgrade imgbuild.")
    try:
        return Lock.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top"
        message = f"{name} is not a valid lock file: at {place}: {problem['msg']}"
        raise BadInput(message, advice) from None
