"""What differs between two releases, locks or images, and whether a commit is in an image."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild import events
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.errors import BadInput, CheckFailed, Error
from imgbuild.pipeline.job import Job
from imgbuild.pipeline.prepare import prepare, remotes_of
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import Lock, read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.reports.changes import (
    Change,
    Facts,
    compare,
    compare_locks,
    lock_facts,
    settings_facts,
)
from imgbuild.reports.inventory import take_inventory
from imgbuild.sources.history import Journey, holds_commit, holds_request, journey
from imgbuild.sources.objects import Objects
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.tree import Tree
from imgbuild.store.files import Store


@dataclass(frozen=True)
class Side:
    lock: Lock | None
    settings: Facts | None = None
    image: Image | None = None


@dataclass(frozen=True)
class Difference:
    changes: list[Change]
    commits: dict[str, Journey] = field(default_factory=dict)
    files: list[Change] = field(default_factory=list)


def difference(
    workspace: Workspace, store: Store, engine: Engine, names: tuple[str, str], *, files: bool
) -> Difference:
    old, new = sides = [_side(workspace, store, engine, name) for name in names]
    both_images = bool(old.image and new.image)
    # An image has its base's settings too, so against a release only what that names counts.
    settings = [
        dict(side.settings or {}) if old.settings and new.settings else {} for side in sides
    ]
    if not both_images:
        named = {
            key
            for side, facts in zip(sides, settings, strict=True)
            if not side.image
            for key in facts
        }
        settings = [
            {key: value for key, value in facts.items() if key in named} for facts in settings
        ]
    unlocked = not (old.lock and new.lock)
    held = [
        take_inventory(engine, side.image, files=files)
        if side.image and (unlocked or (files and both_images))
        else None
        for side in sides
    ]
    changed_files = compare(held[0].files, held[1].files) if held[0] and held[1] else []

    if not (old.lock and new.lock):
        facts = [
            (lock_facts(side.lock) if side.lock else {})
            | ({"platform": side.image.platform} if side.image else {})
            | (inventory.packages if inventory else {})
            | own
            for side, inventory, own in zip(sides, held, settings, strict=True)
        ]
        return Difference(compare(*facts), files=changed_files)
    remotes = Remotes(Objects(store), workspace.root, offline=engine.offline)
    if files and not both_images:
        changed_files = _source_files(remotes.objects, old.lock, new.lock)
    changes = compare_locks(old.lock, new.lock, (settings[0], settings[1]))
    return Difference(changes, _commits(remotes, old.lock, new.lock), changed_files)


def contains(job: Job, what: str) -> tuple[Image, dict[str, str]]:
    """The release's image, and how each of its sources has a commit or `[SOURCE]#N`."""
    image = job.engine.image(job.recipe.tag)
    lock = image and embedded_lock(job.engine, image)
    if not (image and lock):
        raise CheckFailed(
            f"{job.engine} has no image {job.recipe.tag} with a lock",
            f"Run: imgbuild build {job.recipe.name}",
        )
    remotes = remotes_of(job)
    if request := re.fullmatch(r"([\w.-]*)#(\d+)", what):
        name = request[1] or next(iter(job.release.sources), "")
        if name not in lock.sources:
            raise BadInput(f"the image has no source '{name}'")
        found = {name: holds_request(remotes, lock.sources[name], int(request[2]))}
    elif re.fullmatch(r"[0-9a-fA-F]{7,40}", what):
        found = {
            name: holds_commit(remotes, pin, what.lower()) for name, pin in lock.sources.items()
        }
    else:
        raise BadInput(
            f"{what!r} is neither a commit's hash nor a pull request, such as '#582' or 'vllm#582'"
        )
    return image, {name: how for name, how in found.items() if how}


def _side(workspace: Workspace, store: Store, engine: Engine, name: str) -> Side:
    if name.endswith(".json"):
        path = Path(name) if Path(name).exists() else workspace.root / name
        if not (lock := read_lock(path)):
            raise BadInput(f"there is no file {name}")
        return Side(lock)
    if workspace.find_yaml(name if "/" in name else f"versions/{name}"):
        job = Job(load(workspace, name), store, engine)
        prepared, release = prepare(job), job.release
        if not prepared.is_sound and job.locked:
            events.warn(f"{name} has faults (see 'imgbuild check'), so its lock is taken as it is")
        lock = job.locked if job.locked and not prepared.is_sound else prepared.sound_lock()
        return Side(lock, settings_facts(release.environment, release.entrypoint, release.cmd))
    if image := engine.image(name):
        settings = settings_facts(image.env, image.entrypoint, image.cmd)
        return Side(embedded_lock(engine, image), settings | {"user": image.user or "root"}, image)
    raise BadInput(f"'{name}' is no release, no lock file, and no image of {engine}")


def _commits(remotes: Remotes, old: Lock, new: Lock) -> dict[str, Journey]:
    journeys = {}
    for name in sorted(old.sources.keys() & new.sources.keys()):
        if old.sources[name].commit != new.sources[name].commit:
            try:
                journeys[name] = journey(remotes, old.sources[name], new.sources[name])
            except Error as error:
                events.warn(f"the commits of {name} cannot be listed: {error.message}")
    return journeys


def _source_files(objects: Objects, old: Lock, new: Lock) -> list[Change]:
    before, after = (
        {name: pin.result for name, pin in lock.patched().items()} for lock in (old, new)
    )
    changes = []
    for name in sorted(before.keys() & after.keys()):
        trees = (before[name], after[name])
        if not all(map(objects.has, trees)):
            events.warn(
                f"the files of {name} cannot be listed, since the store lacks one of its trees"
            )
        elif trees[0] != trees[1]:
            listings = (
                {
                    f"{name}/{p}": f"{e.blob[:12]} {e.mode[3:]}"
                    for p, e in Tree.load(objects, t).entries.items()
                }
                for t in trees
            )
            changes += compare(*listings)
    return changes
