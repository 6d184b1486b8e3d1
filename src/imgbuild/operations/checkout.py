"""The exact tree that would be built, as a repository to make or refresh a patch in."""

import shutil
from pathlib import Path

from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.files import write
from imgbuild.core.findings import Finding, ReleaseErrors
from imgbuild.inputs.git.objects import RAW_ATTRIBUTES
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.series import Trees
from imgbuild.inputs.resolver import resolve
from imgbuild.inputs.sources.trees import resolve_source
from imgbuild.pipeline.task import Task
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.source import Dep


def checkout(task: Task, name: str, folder: Path, edit: str | None) -> tuple[str, list[Finding]]:
    """`name` is a source, SOURCE/DEP, an overlay's package or python/PACKAGE.

    Returns the tree's hash, and what `check` finds wrong with it, such as a patch that is left out.
    With `edit`, the commit is the tree before that patch, and the patch is the uncommitted change.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not empty", "Name a new folder.")
    trees, patches, problems = _find(task, name)
    committed = files = trees.result
    if edit:
        names = [patch.name for patch in patches]
        if edit not in names:
            raise BadInput(f"{name} has no patch '{edit}'", did_you_mean(edit, names))
        committed, files = trees.around(names.index(edit))
    with task.store.scratch() as scratch:
        _write(scratch / "tree", committed, files)
        shutil.copytree(scratch / "tree", folder, symlinks=True, dirs_exist_ok=True)
    return files.hash, problems


def _find(task: Task, name: str) -> tuple[Trees, tuple[Patch, ...], list[Finding]]:
    release = task.release
    (owner, _, dep) = name.partition("/")
    overlay = release.overlay.packages if release.overlay else {}
    locked = release.python.patches if release.python else {}
    packages = {key: package.patches for key, package in overlay.items()}
    packages |= {f"python/{key}": patches for key, patches in locked.items()}
    if name in packages:
        resolved = resolve(task.origins, task.recipe.read_lock())
        trees = resolved.resolution.patched.get(name)
        findings = resolved.findings
        patches = packages[name]
    elif owner in release.sources:
        source, findings = resolve_source(
            task.recipe, task.origins.remotes, task.recipe.read_lock(), owner
        )
        known = {"": source.trees, **source.deps} if source else {}
        if known and dep not in known and not any(f.owner == name for f in findings):
            advice = did_you_mean(dep, filter(None, known))
            raise BadInput(f"{owner} has no dependency '{dep}'", advice)
        trees = known.get(dep)
        given = release.sources[owner]
        patches = given.deps.get(dep, Dep()).patches if dep else given.patches
        if given.from_ and not dep:
            return _find(task, given.from_)
    else:
        advice = did_you_mean(name, [*release.sources, *packages])
        raise BadInput(f"{task.recipe.name} has no source '{name}'", advice)

    own = [finding for finding in findings if finding.owner in (name, owner)]
    if not trees or any(map(_prevents, own)):
        raise ReleaseErrors(own or findings)
    return trees, patches, [finding for finding in own if finding.level != "ok"]


def _prevents(finding: Finding) -> bool:
    """Whether a finding blocks the checkout. A drifted patch does not: it is the usual reason."""
    to_mend = finding.kind in ("patch", "syntax") and finding.exit_code == CheckFailed.exit_code
    return finding.level == "error" and not to_mend


def _write(folder: Path, committed: Tree, files: Tree) -> None:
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
