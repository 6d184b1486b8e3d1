"""Lists the files of a source that is a folder of the workspace.

A developer's folder and a clean checkout of it must give the same list.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from imgbuild.core.errors import BadInput
from imgbuild.recipe.ignore import IgnoreFiles
from imgbuild.recipe.workspace import Workspace

# Setuptools packs whatever an earlier build has left in build/, even modules deleted since. An
# editable install leaves extensions among the sources, compiled for the developer's machine.
_EARLIER_BUILD = re.compile(
    r"(.*/build)/(bdist|lib|temp)\.(linux|macosx|win)[^/]*|.*\.cpython-\d+[\w-]*\.so"
)


class Listing(NamedTuple):
    files: dict[str, str]
    """The name in the workspace of each path of the tree."""
    ignored: dict[str, str]
    """For each file or folder that a .gitignore leaves out, by its path, the rule's FILE:LINE."""


def list_folder(workspace: Workspace, folder: str, where: str) -> Listing:
    """Return the files of a source's `path`. `where` starts each error message."""
    top = workspace.root.resolve()
    locks = Path(os.path.realpath(workspace.lock("any").parent))
    rules = IgnoreFiles(top)
    ignored: dict[str, str] = {}

    def leaves_out(name: str) -> bool:
        if name.endswith(".egg-info"):
            return True
        real = Path(os.path.realpath(top / name))
        rule = rules.ignored_by(name)
        # A clean checkout also lacks what a link leads to, if that is ignored where it really is.
        if not rule and top in real.parents:
            rule = rules.ignored_by(str(real.relative_to(top)))
        if rule and name == folder:
            message = f"{where}: {rule} ignores {folder}, so a clean checkout would not have it"
            raise BadInput(message, "Move the folder, or change that rule.")
        if rule:
            ignored[os.path.relpath(name, folder)] = rule
        elif locks.is_relative_to(real) and real.is_relative_to(top):
            message = f"{where}: {folder} holds the lock, and the lock would hold its hash"
            raise BadInput(message, "Give the project a folder of its own, beside 'versions'.")
        elif earlier := _EARLIER_BUILD.fullmatch(name):
            left = earlier[1] or name
            message = f"{where}: {left} is left from a build, and could get into the image"
            raise BadInput(message, "Delete it, or add 'build/' and '*.so' to a .gitignore.")
        return bool(rule)

    files = workspace.contents(folder, where, leaves_out)
    if "" in files:
        raise BadInput(f"{where}: {folder} is a file", "Give the folder of the project.")
    return Listing(files, ignored)
