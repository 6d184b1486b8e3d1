"""Patch scripts: the workspace owner's code, run on a scratch copy of the tree."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from imgbuild import process
from imgbuild.display import redact, some
from imgbuild.errors import CheckFailed
from imgbuild.recipe.patch import PatchFile
from imgbuild.sources.objects import neutral_environment
from imgbuild.sources.patches.drift import Drifted, Report
from imgbuild.sources.tree import Tree

TIMEOUT = 600
ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TZ": "UTC",
}
_SHOWN_LINES = 20
_SHOWN_BYTES = 8000
# Without `set -e`, bash goes on after a command fails. This notes each such command.
NOTE_FAILURES = """\
unset BASH_ENV
_imgbuild_failures=${BASH_SOURCE[0]}.log
set -E
trap 'echo "$? $LINENO" >>"$_imgbuild_failures"' ERR
command_not_found_handle() {
  echo "$1: command not found" >&2
  echo "127 ${BASH_LINENO[0]}" >>"$_imgbuild_failures"
  return 127
}
"""
_CANNOT_RUN = ("126", "127")
_ADVICE = "Fix the script. Where it has nothing to do, it must change nothing and exit with 0."


@dataclass(frozen=True)
class Run:
    code: int | None
    """None after a timeout."""
    output: str
    failures: str
    """A line `STATUS LINE` for each command that bash went on after."""

    @property
    def tail(self) -> list[str]:
        return redact(self.output).strip().splitlines()[-_SHOWN_LINES:]


def apply(tree: Tree, patch: PatchFile, warn: Report) -> Tree:
    """The tree after the script."""
    name = patch.patch.file
    with tree.objects.store.scratch() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        with tree.checked_out(folder) as git:
            first = _run(patch, scratch, folder)
            check_first(name, first, warn)
            once = _collect(tree, name, folder, git)
            if once.entries == tree.entries:
                raise changed_nothing(first)
            if empty := _empty_folders(tree, folder, git):
                warn(f"{name} leaves {some(empty)} empty, and a tree holds no empty folder")
            second = _run(patch, scratch, folder)
            check_second(
                name, second, [*_collect(tree, name, folder, git).changes_from(once)], warn
            )
    return once


def changed_nothing(run: Run) -> Drifted:
    """Only the release can say whether no change is an error. The script's output may say why."""
    said = "".join(f"\n{line}" for line in run.tail)
    return Drifted(f"the script changed nothing{', and said:' if said else ''}{said}")


def check_first(name: str, run: Run, warn: Report) -> None:
    _check_time(name, run)
    if run.code:
        how = f"exited with status {run.code}" if run.code > 0 else f"got signal {-run.code}"
        raise CheckFailed("\n".join([f"the script {name} {how}", *run.tail]), _ADVICE)
    # Only the first failure of each line counts.
    noted = map(str.split, reversed(run.failures.splitlines()))
    for line, code in {line: status for status, line in noted}.items():
        if code in _CANNOT_RUN:
            message = f"{name}:{line}: the command could not be run"
            raise CheckFailed("\n".join([message, *run.tail]), _ADVICE)
        warn(f"{name}:{line}: the command failed with status {code}, and the script went on")


def check_second(name: str, run: Run, changed: list[str], warn: Report) -> None:
    _check_time(name, run)
    if changed:
        raise CheckFailed(
            f"a second run of the script changes {some(changed)} again",
            "Make it leave a tree alone that it has patched.",
        )
    if run.code:
        warn(f"{name} exits with status {run.code} on a tree that has its change already")


def _check_time(name: str, run: Run) -> None:
    if run.code is None:
        message = f"the script {name} timed out after {TIMEOUT:g} s"
        raise CheckFailed("\n".join([message, *run.tail]), _ADVICE)


def command_for(patch: PatchFile, python: str, script: str) -> list[str]:
    if script.lower().endswith(".py"):
        return [python, script, *patch.patch.args]
    # Bash takes the first line for a comment, and would lose the -e of `#!/bin/bash -e`.
    first = re.match(r"#!.*\b(?:ba|da)?sh[ \t]+(-.*)", patch.content.decode())
    return ["bash", *(first[1].split() if first else ()), script, *patch.patch.args]


def _collect(tree: Tree, name: str, folder: Path, git: dict[str, str]) -> Tree:
    """Every file in the folder, whether or not .gitignore names it."""
    if nested := next(folder.glob("*/**/.git"), None):
        raise CheckFailed(
            f"{name} leaves a git repository in {nested.parent.relative_to(folder)}",
            "Its files would be left out. Have the script remove that .git.",
        )
    tree.objects.git("add", "--all", "--force", env=git, cwd=folder)
    return Tree.from_index(tree.objects, git)


def _empty_folders(tree: Tree, folder: Path, git: dict[str, str]) -> list[str]:
    """Those that the script made. One whose files it deleted is meant to go."""
    listing = tree.objects.git("ls-files", "-z", "--others", "--directory", env=git, cwd=folder)
    folders = os.fsdecode(listing.out).split("\0")[:-1]
    return [name for name in folders if not any(path.startswith(name) for path in tree.entries)]


def _run(patch: PatchFile, scratch: Path, folder: Path) -> Run:
    startup, noted, log = scratch / "startup", scratch / "startup.log", scratch / "output"
    startup.write_text(NOTE_FAILURES)
    noted.write_text("")
    script = patch.path.absolute()
    if script.read_bytes() != patch.content:  # Saved with CRLF or a byte-order mark.
        script = scratch / script.name
        script.write_bytes(patch.content)
    command = command_for(patch, sys.executable, os.fspath(script))
    env = neutral_environment() | ENVIRONMENT
    env |= dict.fromkeys(("HOME", "GIT_CEILING_DIRECTORIES"), os.fspath(scratch))
    env |= {"BASH_ENV": os.fspath(startup)} if command[0] == "bash" else {}
    env |= patch.patch.env
    code = None
    with (
        suppress(subprocess.TimeoutExpired),
        log.open("wb") as out,
        process.spawn(command, env=env, cwd=folder, stdout=out, stderr=out, detached=True) as child,
    ):
        code = child.wait(TIMEOUT)
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _SHOWN_BYTES, 0))
        return Run(code, file.read().decode(errors="replace"), noted.read_text())
