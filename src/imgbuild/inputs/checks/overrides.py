"""Checks the workspace's files that override built-in ones, or that seem meant to."""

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
    """Report each file of the workspace that overrides a built-in file."""
    for name in _changed_copies(workspace):
        if not is_private(name) and not name.endswith(".lock.json"):
            findings.ok(Subject(OWNER, item=name), "overrides the built-in file")


def _changed_copies(workspace: Workspace) -> Iterator[str]:
    """Yield the workspace's files that differ from the built-in file of the same path.

    An exact copy, such as a bundle leaves, changes nothing.
    """
    library = Workspace(LIBRARY, workspace.revision)
    for name in _own_files(workspace):
        shipped = library.find(name)
        if shipped and shipped.read_bytes() != (workspace.root / name).read_bytes():
            yield name


def _former_overrides(recipe: Recipe) -> list[str]:
    """Return the unused files of the workspace that are at the old path of a private script.

    Another release may use such a file, so all the workspace's files are searched for its path.
    """
    workspace = recipe.workspace
    suspects = {name for name in (*private_scripts(), *_REMOVED_SCRIPTS) if workspace.find(name)}
    if not suspects:
        return []
    paths = (workspace.root / name for name in _own_files(workspace) if name not in suspects)
    texts = {p: p.read_text(errors="replace") for p in paths if p.stat().st_size < _MAX_TEXT}
    used = {name for name in suspects if any(name in text for text in texts.values())}
    used |= {*recipe.copied_files()}
    # A name that a template passes to `m.scripts` does not count as a use. That macro mounts the
    # built-in script, even if the template means the workspace's file.
    templates = "".join(text for path, text in texts.items() if path.suffix == ".j2")
    mounted = re.findall(r"""["']([^"']+)["']""", " ".join(_SCRIPTS_MACRO.findall(templates)))
    return sorted(suspects - (used - {*mounted, *(f"build/{name}" for name in mounted)}))


def _own_files(workspace: Workspace) -> list[str]:
    tops = [workspace.root / top for top in FOLDERS] if workspace.root != LIBRARY else []
    paths = (path for top in tops for path in top.rglob("*") if "__pycache__" not in path.parts)
    return sorted(str(path.relative_to(workspace.root)) for path in paths if path.is_file())
