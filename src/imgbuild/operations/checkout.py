"""Writes the exact tree that would be built as a git repository, to make or refresh a patch in."""

import shutil
from pathlib import Path

from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.files import write
from imgbuild.core.findings import Finding, ReleaseErrors
from imgbuild.inputs.git.objects import RAW_ATTRIBUTES
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.patches.series import Trees
from imgbuild.inputs.resolver import resolve
from imgbuild.inputs.sources.trees import resolve_source
from imgbuild.pipeline.task import Task
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.source import Dep


def checkout(task: Task, name: str, folder: Path, edit: str | None) -> tuple[str, list[Finding]]:
    """Write a tree into a new folder. Return its hash, and its problems, such as a drifted patch.

    `name` is a source, SOURCE/DEP, an overlay's package or python/PACKAGE. With `edit`, the commit
    is the tree before that patch, and the patch is the uncommitted change.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not empty", "Name a new folder.")
    trees, patches, problems = _resolve_trees(task.origins, name)
    committed = files = trees.result
    if edit:
        names = [patch.name for patch in patches]
        if edit not in names:
            raise BadInput(f"{name} has no patch '{edit}'", did_you_mean(edit, names))
        committed, files = trees.around(names.index(edit))
    with task.store.in_use(), task.store.scratch() as scratch:
        _write_repository(scratch / "tree", committed, files)
        shutil.copytree(scratch / "tree", folder, symlinks=True, dirs_exist_ok=True)
    return files.hash, problems


def _resolve_trees(origins: Origins, name: str) -> tuple[Trees, tuple[Patch, ...], list[Finding]]:
    """Return the trees, patches and problems of a source, dependency or package."""
    recipe = origins.recipe
    release = recipe.release
    owner, _, dep = name.partition("/")
    overlay = release.overlay.packages if release.overlay else {}
    python_patches = release.python.patches if release.python else {}
    packages = {key: package.patches for key, package in overlay.items()}
    packages |= {f"python/{key}": patches for key, patches in python_patches.items()}
    if name in packages:
        resolved = resolve(origins, recipe.read_lock())
        trees = resolved.resolution.patched.get(name)
        findings = resolved.findings
        patches = packages[name]
    elif owner in release.sources:
        source, findings = resolve_source(recipe, origins.remotes, recipe.read_lock(), owner)
        trees_by_dep = {"": source.trees, **source.deps} if source else {}
        if trees_by_dep and dep not in trees_by_dep and not any(f.owner == name for f in findings):
            advice = did_you_mean(dep, filter(None, trees_by_dep))
            raise BadInput(f"{owner} has no dependency '{dep}'", advice)
        trees = trees_by_dep.get(dep)
        settings = release.sources[owner]
        patches = settings.deps.get(dep, Dep()).patches if dep else settings.patches
        if settings.from_ and not dep:
            return _resolve_trees(origins, settings.from_)
    else:
        advice = did_you_mean(name, [*release.sources, *packages])
        raise BadInput(f"{recipe.name} has no source '{name}'", advice)

    own_findings = [finding for finding in findings if finding.owner in (name, owner)]
    if not trees or any(map(_blocks_checkout, own_findings)):
        raise ReleaseErrors(own_findings or findings)
    return trees, patches, [finding for finding in own_findings if finding.level != "ok"]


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
