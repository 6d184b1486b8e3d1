"""Hashes all that a dry run can notice. An edit inside a kernel is not part of that."""

import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from .memo import digest, file_digest, stamps_of
from .process import Environment

_INPUTS = Path("/in")
_SMALL_INPUTS = ("source.json", "run.sh", "places", "cargo.*", "predicted/*")
_CODE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")
_INCLUDE_OR_CONDITION = re.compile(rb"\n[ \t]*#[ \t]*(?:include|if|el).*")


def dry_run_key(command: str, environment: Environment, memos: Path) -> str:
    """Return the key, without unpacking anything. `memos` keeps a hash for each tree."""
    facts = [command]
    facts += [f"{k}={v}" for k, v in environment.items() if k not in ("MAX_JOBS", "HOSTNAME")]
    python_prefix = Path(environment.get("VIRTUAL_ENV") or "/usr/local")
    facts += map(str, python_prefix.glob("lib/python*/*-packages/*"))

    files = [Path("/var/lib/dpkg/status"), *(_INPUTS / "needs").rglob("*")]
    files += [file for pattern in _SMALL_INPUTS for file in _INPUTS.glob(pattern)]
    facts += [f"{file} {file_digest(file)}" for file in stamps_of(map(str, files))]

    memos.mkdir(parents=True, exist_ok=True)
    for archive in [*_INPUTS.glob("src/*/*.tar"), *_INPUTS.glob("deps/*/*.tar")]:
        memo = memos / archive.stem  # An archive is named by the hash of its tree.
        if not (memo.exists() and memo.stat().st_size):
            memo.write_text(digest(b"\0".join(_outline(archive))))
        facts.append(f"{archive.parent} {memo.read_text()}")
    return digest(os.fsencode("\0".join(sorted(facts))))


def _outline(archive: Path) -> Iterator[bytes]:
    """Yield each path with a hash: of the includes and conditions in code, or of all of it."""
    with tarfile.open(archive) as tree:
        for member in tree:
            yield os.fsencode(f"{member.name} {member.linkname}")
            if member.isfile() and (file := tree.extractfile(member)):
                content = file.read()
                if member.name.endswith(_CODE_SUFFIXES):
                    content = b"".join(_INCLUDE_OR_CONDITION.findall(b"\n" + content))
                yield digest(content).encode()
