"""Writes the exact tree that would be built as a git repository, to make or refresh a patch in."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.files import write
from imgbuild.core.findings import Finding, ReleaseErrors
from imgbuild.inputs.git.objects import RAW_ATTRIBUTES
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.patches import conflicts, series
from imgbuild.inputs.patches.series import Trees
from imgbuild.inputs.resolver import resolve
from imgbuild.inputs.sources.trees import resolve_source
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import ListedPatch, Recipe
from imgbuild.recipe.patch import PatchFile

_EDITING = ".git/imgbuild.json"


@dataclass(frozen=True)
class Editing:
    """What a folder was checked out to edit. It is kept in the folder's `.git`, for `refresh`."""

    release: str
    """The name of the release's file."""
    owner: str
    patch: str
    """The name of the patch's file."""
    sha256: str
    """The patch's hash at that time."""
    tree: str
    """The tree before the patch."""
    unpatched: str
    """The tree before all patches."""

    @classmethod
    def read(cls, folder: Path) -> "Editing":
        try:
            return cls(**json.loads((folder / _EDITING).read_bytes()))
        except (OSError, ValueError, TypeError):
            advice = "Run: imgbuild checkout RELEASE SOURCE DIR --edit PATCH"
            raise BadInput(f"{folder} was not checked out to edit a patch", advice) from None

    def save(self, folder: Path) -> None:
        write(folder / _EDITING, json.dumps(asdict(self)))


class CheckedOut(NamedTuple):
    tree: str
    problems: list[Finding]
    """Errors and warnings of the tree, such as a drifted patch."""
    conflicts: list[str]
    """The files that a person must resolve."""


def checkout(task: Task, name: str, folder: Path, edit: str | None) -> CheckedOut:
    """Write a tree into a new folder.

    `name` is a source, SOURCE/DEP, an overlay's package or python/PACKAGE. With `edit`, the commit
    is the tree before that patch, and as much of the patch as fits is the uncommitted change.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not empty", "Name a new folder.")
    trees, owner, problems = resolve_trees(task.origins, name)
    committed = files = trees.result
    with task.store.in_use(), task.store.scratch() as scratch:
        if edit:
            listed = patch_named(task.recipe, owner, edit)
            patch = series.read(task.recipe, listed.patch)
            committed, files = _around(trees, listed.index, patch)
        _write_repository(scratch / "tree", committed, files)
        if edit:
            about = (task.recipe.files[0], owner, listed.patch.file, patch.sha256)
            editing = Editing(*about, committed.hash, trees.around(0)[0].hash)
            editing.save(scratch / "tree")
        shutil.copytree(scratch / "tree", folder, symlinks=True, dirs_exist_ok=True)
    return CheckedOut(files.hash, problems, conflicts.unresolved(committed, files))


def patch_named(recipe: Recipe, owner: str, name: str) -> ListedPatch:
    """Return a patch of one source, dependency or package, by its name or the end of its path."""
    listed = [one for one in recipe.listed_patches() if one.owner == owner]
    # A package of an overlay may have the name of a source, and then it is the one meant.
    listed = [one for one in listed if one.path == listed[-1].path]
    named = [one for one in listed if one.patch.file == name]
    named = named or [one for one in listed if one.patch.goes_by(name)]
    if not named:
        advice = did_you_mean(name, [one.patch.name for one in listed])
        raise BadInput(f"{owner} has no patch '{name}'", advice)
    if len(files := sorted({one.patch.file for one in named})) > 1:
        raise BadInput(f"'{name}' could be {' or '.join(files)}", "Give one of those.")
    return named[0]


def _around(trees: Trees, index: int, patch: PatchFile) -> tuple[Tree, Tree]:
    """Return the trees before and after a patch.

    One that was left out, or only seems to be there, is applied as far as it fits.
    """
    before, after = trees.around(index)
    assert trees.target
    if patch.patch.kind != "script" and before.entries == after.entries:
        after = conflicts.with_conflicts(before, patch, trees.target)
    return before, after


def resolve_trees(origins: Origins, name: str) -> tuple[Trees, str, list[Finding]]:
    """Return the trees of a source, dependency or package, its patches' owner and its problems."""
    recipe = origins.recipe
    release = recipe.release
    owner, _, dep = name.partition("/")
    packages = [*(release.overlay.packages if release.overlay else ())]
    packages += (f"python/{key}" for key in (release.python.patches if release.python else ()))
    if name in packages:
        resolved = resolve(origins, recipe.read_lock())
        trees = resolved.resolution.patched.get(name)
        findings = resolved.findings
    elif owner in release.sources:
        if (origin := release.sources[owner].from_) and not dep:
            return resolve_trees(origins, origin)
        source, findings = resolve_source(recipe, origins.remotes, recipe.read_lock(), owner)
        trees_by_dep = {"": source.trees, **source.deps} if source else {}
        if trees_by_dep and dep not in trees_by_dep and not any(f.owner == name for f in findings):
            advice = did_you_mean(dep, filter(None, trees_by_dep))
            raise BadInput(f"{owner} has no dependency '{dep}'", advice)
        trees = trees_by_dep.get(dep)
    else:
        advice = did_you_mean(name, [*release.sources, *packages])
        raise BadInput(f"{recipe.name} has no source '{name}'", advice)

    own_findings = [finding for finding in findings if finding.owner in (name, owner)]
    if not trees or any(map(_blocks_checkout, own_findings)):
        raise ReleaseErrors(own_findings or findings)
    return trees, name, [finding for finding in own_findings if finding.level != "ok"]


def _blocks_checkout(finding: Finding) -> bool:
    """Return whether a finding blocks the checkout.

    A patch that has drifted or breaks the syntax does not: mending it is the usual reason for one.
    """
    to_mend = finding.kind in ("patch", "syntax") and finding.exit_code == CheckFailed.exit_code
    return finding.level == "error" and not to_mend


def _write_repository(folder: Path, committed: Tree, files: Tree) -> None:
    """Make a repository whose HEAD has the tree `committed`, and whose working tree is `files`."""
    objects = files.objects
    repository = folder / ".git"
    folder.mkdir()
    with files.checked_out(folder):
        pass
    git = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)}
    objects.git("init", "--quiet", "--template=", env={"GIT_DIR": str(repository)}, cwd=folder)
    write(repository / "info/attributes", RAW_ATTRIBUTES)
    objects.export(objects.commit(committed.hash), repository)
    objects.git("reset", "--quiet", env=git, cwd=folder)
    # So that `git diff` shows the patch's new files too.
    if added := files.entries.keys() - committed.entries.keys():
        command = ("--literal-pathspecs", "add", "--force", "--intent-to-add", "--", *added)
        objects.git(*command, env=git, cwd=folder)
