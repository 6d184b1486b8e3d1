"""Patch scripts: the workspace owner's code, run on a scratch copy of the tree."""

import os
import sys
from pathlib import Path

from imgbuild import process
from imgbuild.display import some
from imgbuild.errors import CheckFailed
from imgbuild.recipe.patch import PatchFile
from imgbuild.sources.objects import neutral_environment
from imgbuild.sources.patches.drift import Drifted
from imgbuild.sources.tree import Tree

TIMEOUT = 600


def apply(tree: Tree, patch: PatchFile) -> Tree:
    """The tree after the script. One that changes nothing cannot say why, so it has drifted."""
    with tree.objects.store.scratch() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        with tree.checked_out(folder) as git:

            def run() -> tuple[process.Result, Tree]:
                result = _run(patch, scratch, folder)
                tree.objects.git("add", "--all", "--force", env=git, cwd=folder)
                return result, Tree.from_index(tree.objects, git)

            result, once = run()
            if not result.ok:
                said = (result.err or result.text).splitlines()[-5:]
                raise Drifted("\n".join([f"the script ended with status {result.code}", *said]))
            if once.entries == tree.entries:
                raise Drifted("the script changed nothing, and no 'present_when' holds")
            if again := run()[1].changes_from(once):
                raise CheckFailed(
                    f"a second run of the script changes {some(list(again))} again",
                    "Make it leave a tree alone that it has patched.",
                )
    return once


def _run(patch: PatchFile, scratch: Path, folder: Path) -> process.Result:
    script = patch.path.absolute()
    if script.read_bytes() != patch.content:  # Saved with CRLF or a byte-order mark.
        script = scratch / script.name
        script.write_bytes(patch.content)
    env = neutral_environment() | {
        "HOME": os.fspath(scratch),
        "GIT_CEILING_DIRECTORIES": os.fspath(scratch),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "TZ": "UTC",
    }
    program = sys.executable if script.suffix.lower() == ".py" else "bash"
    return process.run([program, script], env=env | patch.patch.env, cwd=folder, timeout=TIMEOUT)
