"""Queries the dynamic loader."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path


def ldd(path: Path, *options: str, folders: Sequence[str] = ()) -> str:
    search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
    done = _run(["ldd", *options, str(path)], LD_LIBRARY_PATH=search)
    if done.returncode and "not found" not in done.stdout:
        raise RuntimeError(f"ldd cannot read {path}: {done.stdout.strip()}")
    return done.stdout


def loaded_by(path: Path, soname: str) -> Path | None:
    """Return the file that a program or library gets for a name."""
    return _place(ldd(path), soname)


def found_by_name(soname: str) -> Path | None:
    """Return the file that `dlopen` gives a program with no search path of its own."""
    return _place(_run(["/bin/sh"], LD_TRACE_LOADED_OBJECTS="1", LD_PRELOAD=soname).stdout, soname)


def preloaded() -> set[Path]:
    """Return the files that every process has loaded when it starts."""
    listed = _run(["/bin/sh"], LD_TRACE_LOADED_OBJECTS="1").stdout
    return {Path(path).resolve() for path in re.findall(r"(/\S+) \(0x", listed)}


def _place(listed: str, soname: str) -> Path | None:
    match = re.search(rf"^\s*{re.escape(soname)} => (/.*) \(0x", listed, re.MULTILINE)
    return Path(match[1]) if match else None


def _run(command: list[str], **env: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        env={**os.environ, "LC_ALL": "C", **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )


def mapped(start: str) -> list[Path]:
    """Return the files that this process has loaded, and whose names begin with `start`."""
    paths = map(Path, re.findall(r" (/.*)", Path("/proc/self/maps").read_text()))
    return sorted({path for path in paths if path.name.startswith(start)})
