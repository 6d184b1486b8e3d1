"""Patch scripts: the workspace owner's code, run on a scratch copy of the tree."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from imgbuild import process
from imgbuild.display import redact, some
from imgbuild.errors import CheckFailed
from imgbuild.recipe.patch import PatchFile
from imgbuild.sources.objects import neutral_environment
from imgbuild.sources.patches.drift import Drifted, Warn
from imgbuild.sources.tree import Tree

TIMEOUT = 600
_SHOWN_LINES = 20
_SHOWN_BYTES = 8000
# Without `set -e`, bash goes on after a command fails. This notes each such command.
_NOTE_FAILURES = """\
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
class _Run:
    code: int
    output: list[str]
    failures: dict[str, str]
    """The exit status of each command that bash went on after, by its line."""


def apply(tree: Tree, patch: PatchFile, warn: Warn) -> Tree:
    """The tree after the script. One that changes nothing cannot say why, so it has drifted."""
    name = patch.patch.file
    with tree.objects.store.scratch() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        with tree.checked_out(folder) as git:
            _check(name, _run(patch, scratch, folder), warn)
            once = _collect(tree, name, folder, git)
            if once.entries == tree.entries:
                raise Drifted("the script changed nothing, and no 'present_when' holds")
            if empty := _empty_folders(tree, folder, git):
                warn(f"{name} leaves {some(empty)} empty, and a tree holds no empty folder")
            second = _run(patch, scratch, folder)
            if again := _collect(tree, name, folder, git).changes_from(once):
                raise CheckFailed(
                    f"a second run of the script changes {some(list(again))} again",
                    "Make it leave a tree alone that it has patched.",
                )
    if second.code:
        warn(f"{name} ends with status {second.code} on a tree that has its change already")
    return once


def _check(name: str, run: _Run, warn: Warn) -> None:
    if run.code:
        how = f"ended with status {run.code}" if run.code > 0 else f"got signal {-run.code}"
        raise CheckFailed("\n".join([f"the script {name} {how}", *run.output]), _ADVICE)
    for line, code in run.failures.items():
        if code in _CANNOT_RUN:
            message = f"{name}:{line}: the command could not be run"
            raise CheckFailed("\n".join([message, *run.output]), _ADVICE)
        warn(f"{name}:{line}: the command failed with status {code}, and the script went on")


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


def _run(patch: PatchFile, scratch: Path, folder: Path) -> _Run:
    startup, noted, log = scratch / "startup", scratch / "startup.log", scratch / "output"
    startup.write_text(_NOTE_FAILURES)
    noted.write_text("")
    env = neutral_environment() | {
        "HOME": os.fspath(scratch),
        "GIT_CEILING_DIRECTORIES": os.fspath(scratch),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "TZ": "UTC",
    }
    command = _command(patch, scratch)
    env |= {"BASH_ENV": os.fspath(startup)} if command[0] == "bash" else {}
    env |= patch.patch.env
    try:
        with (
            log.open("wb") as out,
            process.spawn(
                command, env=env, cwd=folder, stdout=out, stderr=out, detached=True
            ) as child,
        ):
            code = child.wait(TIMEOUT)
    except subprocess.TimeoutExpired:
        message = f"the script {patch.patch.file} timed out after {TIMEOUT:g} s"
        raise CheckFailed("\n".join([message, *_tail(log)]), _ADVICE) from None
    noted_lines = map(str.split, reversed(noted.read_text().splitlines()))  # A line's first counts.
    failures = {line: status for status, line in noted_lines}
    return _Run(code, _tail(log), failures)


def _command(patch: PatchFile, scratch: Path) -> list[str | Path]:
    script = patch.path.absolute()
    if script.read_bytes() != patch.content:  # Saved with CRLF or a byte-order mark.
        script = scratch / script.name
        script.write_bytes(patch.content)
    if script.suffix.lower() == ".py":
        return [sys.executable, script]
    # Bash takes the first line for a comment, and would lose the -e of `#!/bin/bash -e`.
    first = re.match(r"#!.*\b(?:ba|da)?sh[ \t]+(-.*)", patch.content.decode())
    return ["bash", *(first[1].split() if first else ()), script]


def _tail(log: Path) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _SHOWN_BYTES, 0))
        return redact(file.read().decode(errors="replace")).strip().splitlines()[-_SHOWN_LINES:]
