"""Starts programs in the build's own environment."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

Environment = Mapping[str, str]

_SAVED_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "LC_CTYPE")  # See python.sh.


def build_environment() -> dict[str, str]:
    """Return the variables as they were before Python was started."""
    environment = dict(os.environ)
    for name in _SAVED_VARIABLES:
        environment.pop(name, None)
        if f"IMGBUILD_SAVED_{name}" in environment:
            environment[name] = environment.pop(f"IMGBUILD_SAVED_{name}")
    return environment


def find_programs(name: str, environment: Environment) -> list[str]:
    """Return each program of that name on the PATH, in order. A path stands for itself."""
    folders = os.get_exec_path(environment)
    paths = [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in folders]
    return [path for path in paths if os.access(path, os.X_OK) and Path(path).is_file()]


def run(
    words: Sequence[str],
    environment: Environment,
    *,
    stdin: bytes | None = None,
    stdout: int | None = None,
    stderr: int | None = None,
) -> int:
    """Run a program, and return its exit status as a shell would."""
    try:
        # Open files are inherited, since make hands out its jobs through a pipe.
        finished = subprocess.run(
            words, env=environment, input=stdin, stdout=stdout, stderr=stderr, close_fds=False
        )
    except (FileNotFoundError, PermissionError) as error:
        print(f"{words[0]}: {error.strerror}", file=sys.stderr)
        return 127
    return shell_status(finished.returncode)


def shell_status(returncode: int) -> int:
    """Return 128 plus the signal for a program that was killed, and else its exit status."""
    return returncode if returncode >= 0 else 128 - returncode


def output_of(words: Sequence[str], environment: Environment) -> str | None:
    """Return all that a program prints, untranslated, or None if it fails."""
    try:
        output = subprocess.check_output(
            words,
            env={**environment, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(output)
