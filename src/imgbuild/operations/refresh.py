"""Writes a patch back from the folder that `checkout --edit` made."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.files import write
from imgbuild.inputs.git.combine import carry_over
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.git.working_tree import ignored_files, read_working_tree
from imgbuild.inputs.patches import conflicts, series, unified
from imgbuild.inputs.patches.placement import split_lines
from imgbuild.operations.checkout import Editing, patch_named, resolve_trees
from imgbuild.pipeline.task import Task
from imgbuild.recipe import sharing
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import ListedPatch, Recipe
from imgbuild.recipe.patch import Patch, PatchFile


@dataclass(frozen=True)
class Refreshed:
    """The result of `refresh`. The fields are the keys of its JSON."""

    files: list[str]
    """The files of the tree that the patch now changes."""
    ignored: list[str]
    """The new files that were left out, since the tree's .gitignore names them."""
    written: list[str]
    followers: list[str]
    """The other releases that change with this one."""


def refresh(task: Task, editing: Editing, folder: Path) -> Refreshed:
    """Make a folder's changes the new content of the patch that it was checked out to edit.

    The patch's own file is rewritten only if nothing else uses it. Otherwise this release gets a
    new file in its place.
    """
    recipe = task.recipe
    with task.writing_lock_file():
        trees, owner, _ = resolve_trees(task.origins, editing.owner)
        listed = patch_named(recipe, owner, editing.patch)
        old = series.read(recipe, listed.patch)
        if listed.patch.kind == "script":
            advice = "Edit the script, or save 'git diff' as a new patch."
            raise BadInput(f"{listed.patch.file} is a script, which cannot be written back", advice)
        if old.sha256 != editing.sha256:
            advice = "Check it out again, in a new folder."
            raise CheckFailed(f"{listed.patch.file} has changed since {folder} was written", advice)
        if trees.around(0)[0].hash != editing.unpatched:
            raise _outdated(folder)
        before = trees.around(listed.index)[0]
        after = _edited_tree(before, editing, folder)
        content = _description(old) + after.diff_from(before)
        assert trees.target
        strip = _strip_for(content, before, after, trees.target)
        edited, file = _place(EditedRelease.of(recipe), listed, old, strip)
        followers = sharing.followers(edited, owner)
        with edited.saving():
            write(recipe.workspace.root / file, content)
        sha256 = series.read(edited.recipe, Patch(file=file)).sha256
        replace(editing, patch=file, sha256=sha256).save(folder)
    written = [file, *([edited.file] if edited.is_changed else [])]
    return Refreshed([*after.changes_from(before)], ignored_files(folder), written, followers)


def _outdated(folder: Path) -> CheckFailed:
    message = f"the tree before the patch has changed since {folder} was written"
    return CheckFailed(message, "Check it out again, in a new folder.")


def _edited_tree(before: Tree, editing: Editing, folder: Path) -> Tree:
    """Return the tree before the patch with the folder's changes. Raise unless they are ready."""
    objects = before.objects
    working = read_working_tree(folder, objects, ()).tree
    if editing.tree != before.hash:  # An earlier patch was refreshed.
        is_known = objects.has(editing.tree)
        tree = is_known and carry_over(objects, before.hash, editing.tree, working.hash)[0]
        if not tree:
            raise _outdated(folder)
        working = Tree.load(objects, tree)
    if paths := conflicts.unresolved(before, working):
        advice = "Resolve each conflict. Make the change that a .rej file holds, and delete it."
        raise CheckFailed(f"{folder} has unresolved conflicts in {some(paths, 10)}", advice)
    if working.entries == before.entries:
        advice = "If the tree no longer needs the patch, drop it."
        raise CheckFailed(f"{folder} has no changes", advice)
    return working


def _description(old: PatchFile) -> bytes:
    """Return a patch's own explanation: the `why` of an edit list, or the text above a diff."""
    if old.edit_list:
        return "".join(f"# {line}\n" for line in old.edit_list.why.splitlines()).encode()
    first = unified.read(old.content, old.patch.file).files[0]
    above = split_lines(old.content)[: first.line - 1]
    return b"".join(line for line in above if not line.startswith((b"diff ", b"Index: ", b"====")))


def _strip_for(content: bytes, before: Tree, after: Tree, target: series.Target) -> int | None:
    """Return the `strip` with which a new diff gives exactly the edited tree: if it can, none."""
    for strip in (None, 1):
        file = PatchFile(Patch(file="new.diff", strip=strip), Path(), {"new.diff": content})
        try:
            if series.apply_one(before, file, target).tree.entries == after.entries:
                return strip
        except BadInput:
            if strip:
                raise
    raise CheckFailed("a diff cannot hold these changes", "Make them with a script.")


def _place(
    edited: EditedRelease, listed: ListedPatch, old: PatchFile, strip: int | None
) -> tuple[EditedRelease, str]:
    """Return the release as it must be to use the new diff, and the name of that diff's file."""
    recipe, patch = edited.recipe, listed.patch
    takes_the_diff = patch.kind == "diff" and not patch.exclude and patch.strip in (strip, 1)
    is_own = not (listed.is_inherited or recipe.workspace.is_built_in(patch.file))
    if takes_the_diff and is_own and not sharing.is_patch_shared(recipe, patch.file):
        return edited, patch.file
    keys: dict[str, object] = {"strip": strip} if strip else {}
    if old.obsolete_when and not patch.obsolete_when:
        keys["obsolete_when"] = old.obsolete_when.plain()
    file = _new_file(recipe, listed)
    return edited.with_patch_file(listed, file, keys), file


def _new_file(recipe: Recipe, listed: ListedPatch) -> str:
    """Return an unused name for a patch of this release alone.

    It is in no folder that has patches already, since a release may list such a folder whole.
    """
    folder = PurePosixPath(recipe.files[0]).with_suffix(".patches")
    while (recipe.workspace.root / folder / f"{listed.patch.name}.diff").exists():
        folder /= listed.owner
    return f"{folder}/{listed.patch.name}.diff"
