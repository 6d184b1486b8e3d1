"""Patch scripts: the workspace owner's code, run on a scratch copy of the tree."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from imgbuild.core import process
from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.objects import neutral_environment
from imgbuild.inputs.git.tree import Entry, Tree
from imgbuild.inputs.patches import confine, script_run
from imgbuild.inputs.patches.drift import Patched
from imgbuild.inputs.patches.lending import files_to_lend, lending
from imgbuild.inputs.patches.script_inputs import Hashes, ScriptInputs, are_unchanged
from imgbuild.inputs.patches.script_run import (
    Run,
    check_first,
    check_second,
    left_out,
    rejects_among,
)
from imgbuild.inputs.patches.watching import watching
from imgbuild.recipe.environment import laid_over
from imgbuild.recipe.patch import PatchFile
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.records import Memo

ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TZ": "UTC",
}
ALSO_WRITABLE = ("/dev", "/tmp", "/var/tmp")
_SHOWN_BYTES = 8000
# A start-up file for bash, which logs each command that fails: without `set -e`, bash goes on after
# one. The ERR trap sees only the end of a pipeline, and `pipefail` would change what the script
# does, so the DEBUG trap looks at the rest. There, 141 (SIGPIPE) is no failure, and nor is 1 from
# grep, diff or cmp.
NOTE_FAILURES = """\
unset BASH_ENV
_imgbuild_failures=${BASH_SOURCE[0]}.log _imgbuild_seen='' _imgbuild_line=0 _imgbuild_commands=()
command_not_found_handle() {
  echo "$1: command not found" >&2
  echo "127 ${BASH_LINENO[0]}" >>"$_imgbuild_failures"
  return 127
}
_imgbuild_pipeline() {
  local IFS=' ' status before=${_imgbuild_commands[*]:0:${#3} / 2 + 1}
  if [[ $1 == 0 && $3 == *' '* && $3 != "$_imgbuild_seen" ]]; then
    for status in $3; do
      case $status:$before in
        0:* | 141:* | 1:*grep* | 1:*diff* | 1:*cmp*) ;;
        *) echo "$status $_imgbuild_line" >>"$_imgbuild_failures" ;;
      esac
    done
  fi
  _imgbuild_seen=$3 _imgbuild_line=$2
  _imgbuild_commands=("${BASH_COMMAND%% *}" "${_imgbuild_commands[@]:0:9}")
}
set -ET
trap 'echo "$? $LINENO" >>"$_imgbuild_failures"' ERR
trap : EXIT RETURN
trap '{ _imgbuild_pipeline $? $LINENO "${PIPESTATUS[*]}" "$_"; } 2>/dev/null' DEBUG
"""
_IMPORT_FROM = ("", "src", "python")


@dataclass(frozen=True)
class _Result:
    """What a script did to a tree."""

    first: Run
    changes: dict[str, Entry | None]
    inputs: Hashes


_RESULTS = Memo("script", _Result)


def apply(workspace: Workspace, tree: Tree, patch: PatchFile) -> Patched:
    """Return the tree as a script leaves it. It runs unless it has run on the same inputs."""
    objects, settings = tree.objects, patch.patch
    inputs = ScriptInputs(patch, workspace.root)
    key = [tree.hash, str(patch.path), patch.sha256, settings.args, settings.env, inputs.listing]
    key += [neutral_environment()]
    result = objects.store.recall(_RESULTS, key)
    if not (result and are_unchanged(result.inputs) and _is_stored(tree, result.changes)):
        with inputs.recording():
            first, changes = _run_twice(tree, patch)
        result = _Result(first, changes, inputs.hashes or {})
        if inputs.hashes is not None:
            objects.store.remember(_RESULTS, key, result)
    rejects = rejects_among(path for path in result.changes if path not in tree.entries)
    kept = {path: entry for path, entry in result.changes.items() if path not in rejects}
    return Patched(tree.changed(kept), left_out(result.first, [*result.changes], rejects))


def _is_stored(tree: Tree, changes: Mapping[str, Entry | None]) -> bool:
    """Return whether the store still has the files that a script wrote."""
    blobs = (entry.blob for entry in changes.values() if entry)
    return tree.objects.attempt(
        "rev-list", "--objects", "--stdin", feed="\n".join(blobs).encode()
    ).ok


def _run_twice(tree: Tree, patch: PatchFile) -> tuple[Run, dict[str, Entry | None]]:
    """Run a script on a copy of the tree, and return its first run and the changes.

    The second run checks that it changes nothing more.
    """
    name = patch.patch.file
    with tree.objects.store.scratch() as scratch, _bare_python() as python:
        lent = _files_it_borrows(tree, patch, python)
        folder = scratch / "tree"
        folder.mkdir()

        def run() -> Run:
            with lending(lent, patch.path.parent, folder):
                return _run(patch, scratch, folder, python)

        with tree.checked_out(folder) as git:
            first = run()
            check_first(name, first)
            patched = _collect(tree, name, folder, git)
            if not (changes := patched.changes_from(tree)):
                return first, changes
            if empty := _empty_folders(tree, folder, git):
                raise CheckFailed(
                    f"{name} leaves {some(empty)} empty, and a tree holds no empty folder",
                    "Have the script put a file there, or remove the folder.",
                )
            check_second(name, run(), [*_collect(tree, name, folder, git).changes_from(patched)])
    return first, changes


def _files_it_borrows(tree: Tree, patch: PatchFile, python: Path) -> list[str]:
    """Rehearse a script with the files beside it that it names. Return those it only reads."""
    if not (named := files_to_lend(patch.content.decode(), patch.path.parent, tree.entries)):
        return []
    with tree.objects.store.scratch() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        with (
            tree.checked_out(folder),
            lending(named, patch.path.parent, folder) as copies,
            watching([*copies]) as read,
        ):
            _run(patch, scratch, folder, python)
    return [name for path, name in copies.items() if path in read]


def command_for(patch: PatchFile, python: str, script: str) -> list[str]:
    """Return the command line that runs a script, with Python or with bash."""
    if script.lower().endswith(".py"):
        return [python, script, *patch.patch.args]
    # Bash takes the first line for a comment, and would lose the -e of `#!/bin/bash -e`.
    shebang = re.match(r"#!.*\b(?:ba|da)?sh[ \t]+(-.*)", patch.content.decode())
    return ["bash", *(shebang[1].split() if shebang else ()), script, *patch.patch.args]


def _collect(tree: Tree, name: str, folder: Path, git: dict[str, str]) -> Tree:
    """Return the tree of every file in the folder, whether or not .gitignore names it."""
    if nested := next(folder.glob("*/**/.git"), None):
        raise CheckFailed(
            f"{name} leaves a git repository in {nested.parent.relative_to(folder)}",
            "Its files would be left out. Have the script remove that .git.",
        )
    tree.objects.git("add", "--all", "--force", env=git, cwd=folder)
    return Tree.from_index(tree.objects, git)


def _empty_folders(tree: Tree, folder: Path, git: dict[str, str]) -> list[str]:
    """Return the empty folders that a script made. One whose files it deleted is meant to go."""
    listing = tree.objects.git("ls-files", "-z", "--others", "--directory", env=git, cwd=folder)
    folders = os.fsdecode(listing.out).split("\0")[:-1]
    return [name for name in folders if not any(path.startswith(name) for path in tree.entries)]


@contextmanager
def _bare_python() -> Iterator[Path]:
    """Yield a virtual environment with no packages.

    The `sitecustomize` hook alone would not hide this machine's packages from `python3 -I`.
    """
    with tempfile.TemporaryDirectory(prefix="imgbuild-") as name:
        venv.create(name, symlinks=True)
        Path(name, "startup").mkdir()
        hook = Path(__file__).with_name("only_the_tree.py")
        shutil.copyfile(hook, Path(name, "startup/sitecustomize.py"))
        yield Path(name)


def _run(patch: PatchFile, scratch: Path, folder: Path, python: Path) -> Run:
    """Run a script once in `folder`, with a neutral environment and confined writes."""
    startup, failures, log = scratch / "startup", scratch / "startup.log", scratch / "output"
    startup.write_text(NOTE_FAILURES)
    failures.write_text("")
    script = patch.path.absolute()
    if script.read_bytes() != patch.content:  # Saved with CRLF or a byte-order mark.
        script = scratch / script.name
        script.write_bytes(patch.content)
    command = command_for(patch, f"{python}/bin/python", os.fspath(script))
    env = neutral_environment() | ENVIRONMENT
    env |= dict.fromkeys(("HOME", "GIT_CEILING_DIRECTORIES"), os.fspath(scratch))
    env |= {"BASH_ENV": os.fspath(startup)} if command[0] == "bash" else {}
    env |= laid_over(patch.patch.env, env)
    for variable, first in (("PATH", f"{python}/bin"), ("PYTHONPATH", f"{python}/startup")):
        env[variable] = os.pathsep.join(filter(None, [first, env.get(variable)]))
    roots = (folder / top for top in _IMPORT_FROM)
    env["IMGBUILD_IMPORT_FROM"] = json.dumps([os.fspath(root) for root in roots if root.is_dir()])
    writable = (os.fspath(scratch), *ALSO_WRITABLE)
    command = [sys.executable, "-I", "-S", confine.__file__, *writable, "--", *command]
    code = None
    with (
        suppress(subprocess.TimeoutExpired),
        log.open("wb") as out,
        process.spawn(command, env=env, cwd=folder, stdout=out, stderr=out, detached=True) as child,
    ):
        code = child.wait(script_run.TIMEOUT)
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _SHOWN_BYTES, 0))
        return Run(code, file.read().decode(errors="replace"), failures.read_text())
