"""Writes a release as a folder that plain `docker buildx build` can build."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from imgbuild.context import Context
from imgbuild.errors import BadInput
from imgbuild.locking.resolve import relock
from imgbuild.pipeline.inputs import write_files
from imgbuild.pipeline.planning import plan_of
from imgbuild.sources.clone import as_cloned
from imgbuild.sources.objects import Objects, make_repository
from imgbuild.sources.tree import Tree
from imgbuild.stages.plan import Plan
from imgbuild.stages.render import render


def write_standalone(context: Context, folder: Path, *, frozen: bool) -> None:
    """The Dockerfile with all that its fetch stages read. An earlier rendering is replaced."""
    if folder.exists() and any(folder.iterdir()) and not (folder / "lock.json").exists():
        raise BadInput(f"{folder} is neither empty nor an earlier rendering", "Name another.")
    with context.exclusive():
        lock = relock(context, context.read_lock(), frozen=frozen)
    plan = plan_of(context.recipe, lock, context.store)
    objects = Objects(context.store)
    files = dict(render(plan).files) | dict(_changes(objects, plan))
    for ours in ("inputs", "remotes", "run"):
        shutil.rmtree(folder / ours, ignore_errors=True)
    write_files(folder, files)
    for stored in plan.stored:
        for sha256 in stored.local:
            (folder / stored.carried).mkdir(exist_ok=True)
            shutil.copyfile(context.store.path(sha256), folder / stored.carried / sha256)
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
