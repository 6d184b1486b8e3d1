"""The inputs of a build: fetched into the store, and laid out for a builder."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from imgbuild import events, process
from imgbuild.context import Context
from imgbuild.errors import BadInput, CheckFailed, MissingResource
from imgbuild.locking.python import fetch_python
from imgbuild.locking.resolve import locked_plan, relock, resolve
from imgbuild.packages.apt import Apt
from imgbuild.recipe.lock import FilePin, Lock
from imgbuild.sources.clone import as_cloned
from imgbuild.sources.objects import Objects, make_repository
from imgbuild.sources.tree import Tree, archive
from imgbuild.stages.plan import Plan
from imgbuild.stages.render import render


def fetch(context: Context, *, frozen: bool) -> Lock:
    with context.exclusive():
        lock = relock(context, frozen=frozen)
        fetch_packages(context, lock, rehash=True)
        try:
            context.engine.require()
        except MissingResource as error:
            events.warn(f"the base was not fetched: {error.message}")
        else:
            context.engine.base(lock.base, lock.platform)
    return lock


def fetch_packages(context: Context, lock: Lock, *, rehash: bool = False) -> None:
    def missing(pins: Mapping[str, FilePin]) -> dict[str, FilePin]:
        return {
            n: pin for n, pin in pins.items() if not context.store.has(pin.sha256, rehash=rehash)
        }

    def debs() -> None:
        if pins := missing(lock.debs):
            Apt(context.recipe, lock.base, context.engine).fetch(list(pins.values()), context.store)
        if pins and (wrong := missing(pins)):
            raise CheckFailed(f"the archive sent other bytes for {', '.join(wrong)}")

    def wheels() -> None:
        if pins := missing(lock.wheels):
            fetch_python(context, pins)

    process.parallel(lambda fetch: fetch(), (debs, wheels))


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    """A file's mode is part of BuildKit's cache key, so the user's umask has no say in it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o644)
    return folder


def from_store(objects: Objects, plan: Plan) -> dict[str, str]:
    """A named context for each fetch stage, which then never runs."""
    contexts = {}
    for files in (*plan.debs, *plan.wheels):
        named = [(pin.sha256, pin.file) for pin in files.pins.values()]
        contexts[files.stage] = objects.store.lay_out(named)
    trees = [tree for clone in plan.clones for tree in clone.trees]
    folders = process.parallel(lambda tree: archive(objects, tree.tree), trees)
    contexts |= {tree.stage: folder for tree, folder in zip(trees, folders, strict=True)}
    return {stage: str(folder) for stage, folder in contexts.items()}


def write_standalone(context: Context, folder: Path, *, frozen: bool) -> None:
    """The Dockerfile with all that its fetch stages read. An earlier rendering is replaced."""
    if folder.exists() and any(folder.iterdir()) and not (folder / "lock.json").exists():
        raise BadInput(f"{folder} is neither empty nor an earlier rendering", "Name another.")
    with context.exclusive():
        plan = locked_plan(context, resolve(context), frozen=frozen)
    objects = Objects(context.store)
    files = render(plan) | dict(_changes(objects, plan))
    for ours in ("inputs", "remotes", "run"):
        shutil.rmtree(folder / ours, ignore_errors=True)
    write_files(folder, files)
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
