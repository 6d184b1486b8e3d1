"""Frees disk, keeping whatever a release, a rollback or a container needs."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from imgbuild import events
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import RELEASE_LABEL, Image
from imgbuild.errors import MissingResource
from imgbuild.fleet import history
from imgbuild.pipeline.last_build import built_locks
from imgbuild.recipe.lock import Lock, read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.files import Store
from imgbuild.verify import tags


@dataclass(frozen=True)
class Garbage:
    kind: str
    name: str
    size: int


def collect(
    workspace: Workspace, store: Store, engine: Engine, *, keep: int, dry_run: bool
) -> list[Garbage]:
    """`keep` is the number of images before the present one that a rollback can reach."""
    with store.locked("store", waiting="waiting for the builds that use this store"):
        locks = list(_locks(workspace, store))
        try:
            kept, old = _sort_images(store, engine, keep)
        except MissingResource as error:
            events.warn(f"images and packages are left alone: {error.message}")
            paths, old = list(_remade(store)), []
        else:
            locks += filter(None, (embedded_lock(engine, image) for image in kept))
            needed = {pin.sha256 for lock in locks for pin in lock.files()}
            unused = (path for path in store.root.glob("files/*") if path.name not in needed)
            paths = [*_remade(store), *unused]

        garbage = [Garbage("image", ", ".join(i.tags) or i.id[7:19], i.size) for i in old]
        garbage += [Garbage("store", str(p.relative_to(store.root)), _size(p)) for p in paths]
        if not dry_run:
            for image in old:
                for name in image.tags or [image.id]:
                    engine.untag(name)
            for path in paths:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        return garbage


def _locks(workspace: Workspace, store: Store) -> Iterator[Lock]:
    """Those of every workspace that has used this store, and of each release's last build."""
    for root in {workspace.root, *map(Path, store.records("workspaces"))}:
        yield from filter(None, map(read_lock, root.glob("versions/*.lock.json")))
    yield from built_locks(store)


def _sort_images(store: Store, engine: Engine, keep: int) -> tuple[list[Image], list[Image]]:
    """Our images: those to keep, and the rest. One with a tag that we did not date is kept."""
    used = {container["Image"] for container in engine.containers(stopped_too=True)}
    expired: set[str] = set()
    for record in store.records("tags"):
        tag, built = record["tag"], record["identities"]
        recent = {*built[-1 - keep :], *history.deployment(store, tag).identities[-1 - keep :]}
        expired |= {tags.immutable(tag, old).rpartition("/")[2] for old in {*built} - recent}
    kept: list[Image] = []
    old: list[Image] = []
    for image in engine.images(f"label={RELEASE_LABEL}"):
        has_live_tag = any(tag.rpartition("/")[2] not in expired for tag in image.tags)
        pulled_by_digest = image.digests and not image.tags
        needed = image.id in used or has_live_tag or pulled_by_digest
        (kept if needed else old).append(image)
    return kept, old


def _remade(store: Store) -> Iterator[Path]:
    """What any build makes again in seconds. Git objects always stay: they may be the last copy."""
    yield from store.root.glob("trees/*")
    yield from store.root.glob("scratch/*")


def _size(path: Path) -> int:
    """A folder's links to the store's packages take no room of their own."""
    if not path.is_dir():
        return path.stat().st_size
    found = (file.lstat() for file in path.rglob("*") if not file.is_dir())
    return sum(file.st_size for file in found if file.st_nlink == 1)
