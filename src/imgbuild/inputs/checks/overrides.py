"""The workspace's files that stand in for built-in ones, or that look as if they were meant to."""

import re
from collections.abc import Iterator

from imgbuild.core.errors import BadInput
from imgbuild.core.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.workspace import (
    FOLDERS,
    LIBRARY,
    Workspace,
    is_private,
    private_scripts,
)

OWNER = "workspace"
_REMOVED_SCRIPTS = ("build/uninstall.py",)
_SCRIPTS_MACRO = re.compile(r"\bscripts\(([^)]*)")
_MAX_TEXT = 1 << 20


def check_private_paths(recipe: Recipe, findings: Findings) -> None:
    """Refuse each file that would be ignored, since it has the name of a private script."""
    workspace = recipe.workspace
    for name in [*filter(is_private, _changed_copies(workspace)), *_former_overrides(recipe)]:
        message = f"{name} has the name of a private script, which no workspace can replace"
        advice = "If it is a copy of imgbuild's script, delete it. If it is your own, rename it."
        findings.fail(Subject(OWNER, item=name), BadInput(message, advice))


def list_overrides(workspace: Workspace, findings: Findings) -> None:
    for name in _changed_copies(workspace):
        if not is_private(name) and not name.endswith(".lock.json"):
            findings.ok(Subject(OWNER, item=name), "overrides the built-in file")


def _changed_copies(workspace: Workspace) -> Iterator[str]:
    """Exact copies, as a bundle leaves them, change nothing."""
    library = Workspace(LIBRARY, workspace.revision)
    for name in _own_files(workspace):
        shipped = library.find(name)
        if shipped and shipped.read_bytes() != (workspace.root / name).read_bytes():
            yield name


def _former_overrides(recipe: Recipe) -> list[str]:
    """The files at the scripts' former paths, less those that something of the user's uses.

    That may be another release, so all the workspace's files are searched for the path.
    """
    workspace = recipe.workspace
    suspects = {name for name in (*private_scripts(), *_REMOVED_SCRIPTS) if workspace.find(name)}
    if not suspects:
        return []
    paths = (workspace.root / name for name in _own_files(workspace) if name not in suspects)
    texts = {p: p.read_text(errors="replace") for p in paths if p.stat().st_size < _MAX_TEXT}
    used = {name for name in suspects if any(name in text for text in texts.values())}
    used |= {*recipe.copied_files()}
    # For these names `m.scripts` mounts our script, whichever of the two the template means.
    templates = "".join(text for path, text in texts.items() if path.suffix == ".j2")
    asked = re.findall(r"""["']([^"']+)["']""", " ".join(_SCRIPTS_MACRO.findall(templates)))
    return sorted(suspects - (used - {*asked, *(f"build/{name}" for name in asked)}))


def _own_files(workspace: Workspace) -> list[str]:
    tops = [workspace.root / top for top in FOLDERS] if workspace.root != LIBRARY else []
    paths = (path for top in tops for path in top.rglob("*") if "__pycache__" not in path.parts)
    return sorted(str(path.relative_to(workspace.root)) for path in paths if path.is_file())
