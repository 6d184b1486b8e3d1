"""Writes a release as a folder that plain `docker buildx build` can build."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput
from imgbuild.core.files import write
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.render import render
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.objects import Objects, make_repository
from imgbuild.inputs.git.tree import Tree
from imgbuild.pipeline.contexts import write_files
from imgbuild.pipeline.task import Task
from imgbuild.recipe.values import inner_path
from imgbuild.store.store import Store

_LISTING = ".imgbuild-rendering.json"


def write_standalone(task: Task, folder: Path, *, frozen: bool) -> None:
    """The Dockerfile with all that its fetch stages read. An earlier rendering is replaced."""
    earlier = _listed(folder)
    with task.using_store(), task.store.scratch() as scratch:
        _write(task.store, Plan.of(task.relock(frozen=frozen)), scratch)
        _replace(folder, earlier, scratch)


def _listed(folder: Path) -> list[str]:
    """The files and folders that an earlier rendering wrote."""
    if not (folder.exists() and any(folder.iterdir())):
        return []
    try:
        return [inner_path(name) for name in json.loads((folder / _LISTING).read_bytes())]
    except (OSError, ValueError, TypeError):
        message = f"{folder} is not empty, and has no list of an earlier rendering's files"
        raise BadInput(message, "Name another folder, or empty this one.") from None


def _replace(folder: Path, earlier: list[str], new: Path) -> None:
    """Whatever else the user keeps in the folder stays."""
    names = sorted(str(path.relative_to(new)) for path in new.rglob("*"))
    added = (name for name in sorted({*names} - {*earlier}) if os.path.lexists(folder / name))
    if taken := [
        name for name in added if not ((new / name).is_dir() and (folder / name).is_dir())
    ]:
        raise BadInput(f"the rendering would overwrite {some(taken)} in {folder}", "Move it away.")
    write(folder / _LISTING, json.dumps(sorted({*earlier, *names})))  # In case this is interrupted.
    for path in (folder / name for name in sorted(earlier, reverse=True)):
        if not path.is_dir():
            path.unlink(missing_ok=True)
        elif not (path.is_symlink() or any(path.iterdir())):
            path.rmdir()
    for name in names:
        if (new / name).is_dir():
            (folder / name).mkdir(exist_ok=True)
        else:
            shutil.move(new / name, folder / name)
    write(folder / _LISTING, json.dumps(names))


def _write(store: Store, plan: Plan, folder: Path) -> None:
    objects = Objects(store)
    files = dict(render(plan).files) | dict(_changes(objects, plan))
    write_files(folder, files)
    for stored in plan.stored:
        for sha256 in stored.local:
            (folder / stored.carried).mkdir(exist_ok=True)
            shutil.copyfile(store.path(sha256), folder / stored.carried / sha256)
    for repository in {r.carried: r for clone in plan.clones for r in clone.repositories}.values():
        if repository.carried:
            make_repository(folder / repository.carried)
            objects.export(repository.commit, folder / repository.carried)


def _changes(objects: Objects, plan: Plan) -> Iterator[tuple[str, bytes]]:
    """For each tree, which files of its clone to keep, and the diff to apply to them."""
    for clone in plan.clones:
        cloned = as_cloned(objects, clone.pin) if clone.pin else Tree(objects, {})
        for tree in clone.trees:
            target = Tree.load(objects, tree.tree)
            kept = cloned.only(set(target.entries))
            if len(kept.entries) < len(cloned.entries):
                yield f"{tree.changes}/paths", os.fsencode("\0".join(kept.entries))
            yield f"{tree.changes}/diff", target.diff_from(kept)
