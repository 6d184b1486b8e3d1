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
    """Write the Dockerfile with all that its fetch stages read. Replace an earlier rendering."""
    earlier = _earlier_paths(folder)
    with task.using_store(), task.store.scratch() as scratch:
        _write_context(task.store, Plan.of(task.relock(frozen=frozen)), scratch)
        _replace_rendering(folder, earlier, scratch)


def _earlier_paths(folder: Path) -> list[str]:
    """Return the files and folders that an earlier rendering wrote. Raise for a foreign folder."""
    if not (folder.exists() and any(folder.iterdir())):
        return []
    try:
        return [inner_path(name) for name in json.loads((folder / _LISTING).read_bytes())]
    except (OSError, ValueError, TypeError):
        message = f"{folder} is not empty, and has no list of an earlier rendering's files"
        raise BadInput(message, "Name another folder, or empty this one.") from None


def _replace_rendering(folder: Path, earlier: list[str], new: Path) -> None:
    """Remove the `earlier` paths from a folder, and move in the contents of `new`.

    Whatever else the user keeps in the folder stays.
    """
    names = sorted(str(path.relative_to(new)) for path in new.rglob("*"))
    added = (name for name in sorted({*names} - {*earlier}) if os.path.lexists(folder / name))
    taken = [name for name in added if not ((new / name).is_dir() and (folder / name).is_dir())]
    if taken:
        raise BadInput(f"the rendering would overwrite {some(taken)} in {folder}", "Move it away.")
    # List both renderings first, so that the next run can clean up if this one is interrupted.
    write(folder / _LISTING, json.dumps(sorted({*earlier, *names})))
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


def _write_context(store: Store, plan: Plan, folder: Path) -> None:
    """Write the context, with copies of the local files and repositories that it needs."""
    objects = Objects(store)
    files = dict(render(plan).files) | dict(_tree_changes(objects, plan))
    write_files(folder, files)
    for stored in plan.stored:
        for sha256 in stored.local:
            (folder / stored.carried).mkdir(exist_ok=True)
            shutil.copyfile(store.path(sha256), folder / stored.carried / sha256)
    for repository in {r.carried: r for clone in plan.clones for r in clone.repositories}.values():
        if repository.carried:
            make_repository(folder / repository.carried)
            objects.export(repository.commit, folder / repository.carried)


def _tree_changes(objects: Objects, plan: Plan) -> Iterator[tuple[str, bytes]]:
    """Yield the files that make each tree from its clone: the paths to keep, and a diff."""
    for clone in plan.clones:
        cloned = as_cloned(objects, clone.pin) if clone.pin else Tree(objects, {})
        for tree in clone.trees:
            target = Tree.load(objects, tree.tree)
            kept = cloned.only(set(target.entries))
            if len(kept.entries) < len(cloned.entries):
                yield f"{tree.changes}/paths", os.fsencode("\0".join(kept.entries))
            yield f"{tree.changes}/diff", target.diff_from(kept)
