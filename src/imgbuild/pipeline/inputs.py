"""The inputs of a build: fetched into the store, and laid out for a builder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from imgbuild.context import Context
from imgbuild.core import process
from imgbuild.core.errors import CheckFailed, Damaged
from imgbuild.dockerfile.plan import Plan
from imgbuild.inputs.apt.packages import Apt
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import archive
from imgbuild.inputs.python.locking import fetch_python
from imgbuild.recipe.lock import FilePin, Lock


def fetch_packages(context: Context, lock: Lock) -> None:
    """Every stored file is hashed first, since damage need not change its size or time."""
    store = context.store
    process.parallel(partial(store.has, rehash=True), {pin.sha256 for pin in lock.stored()})

    def missing(pins: Mapping[str, FilePin]) -> dict[str, FilePin]:
        return {name: pin for name, pin in pins.items() if not store.has(pin.sha256)}

    for pin in lock.stored():
        if pin.origin and not store.has(pin.sha256):
            # Resolving fetches it.
            raise Damaged(f"the store has lost {pin.origin}", repair=lambda: None)

    def debs() -> None:
        if pins := missing(lock.debs):
            Apt(context, lock.base).fetch(list(pins.values()))
        if pins and (wrong := missing(pins)):
            raise CheckFailed(f"SHA-256 mismatch in the apt archive for {', '.join(wrong)}")

    def wheels() -> None:
        for locked in (lock.wheels, *lock.build_wheels.values()):
            if pins := missing(locked):
                fetch_python(context, pins)

    process.parallel(lambda fetch: fetch(), (debs, wheels))


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    """Write with fixed modes, ignoring the umask, since modes are part of BuildKit's cache key."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o644)
    return folder


def from_store(objects: Objects, plan: Plan) -> dict[str, str]:
    """A named context for each fetch stage, which then never runs."""
    contexts = {}
    for files in plan.stored:
        named = [*dict.fromkeys((pin.sha256, pin.file) for pin in files.pins.values())]
        contexts[files.stage] = objects.store.lay_out(named)
    trees = [tree for clone in plan.clones for tree in clone.trees]
    folders = process.parallel(lambda tree: archive(objects, tree.tree), trees)
    contexts |= {tree.stage: folder for tree, folder in zip(trees, folders, strict=True)}
    return {stage: str(folder) for stage, folder in contexts.items()}
