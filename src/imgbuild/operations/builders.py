"""Chooses the builder in `build/` that suits a repository, for `init --from`."""

from typing import Any

from imgbuild.core import events
from imgbuild.core.errors import Error
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.recognition import recognized_builder
from imgbuild.recipe.workspace import Workspace

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_COMMANDS = {
    "CMakeLists.txt": [
        "cmake -B build",
        "cmake --build build",
        "DESTDIR=$OUT cmake --install build",
    ],
    "Makefile": ["make", "make install DESTDIR=$OUT"],
}


def choose_builder(workspace: Workspace, remotes: Remotes, name: str, pin: dict[str, str]) -> Any:
    """Return the value for a source's `build`. If its tree cannot be read, guess and warn."""
    builders = workspace.stems("build")
    try:
        url = pin["url"]
        commit = remotes.resolve(url, pin.get("commit") or pin["ref"], waits=False)
        tree = Tree.load(remotes.objects, clone(remotes, url, commit, pin.get("ref")).tree)
    except Error as error:
        guess = name if name in builders else "wheel"
        message = f"check that '{guess}' is the builder for {name}: {error.message}"
        events.warn(Warn.STARTER_GUESS, message)
        return guess
    return recognized_builder(workspace, tree.entries) or _generic_build(name, tree)


def _generic_build(name: str, tree: Tree) -> Any:
    """Return a `build` for a project that no builder recognises: a wheel, or shell commands."""
    if tree.entries.keys() & _PROJECT_FILES:
        return "wheel"
    folders = {path.partition("/")[0] for file in _PROJECT_FILES for path in tree.glob(f"*/{file}")}
    if "python" in folders or len(folders) == 1:
        return {"with": "wheel", "subdir": "python" if "python" in folders else folders.pop()}
    for file, commands in _COMMANDS.items():
        if file in tree.entries:
            events.warn(
                Warn.STARTER_GUESS,
                f"check the commands that build {name}, which are the usual for a {file}",
            )
            return {"with": "commands", "run": list(commands)}
    events.warn(Warn.STARTER_GUESS, f"no builder fits {name}; give its commands under 'run'")
    return "commands"
