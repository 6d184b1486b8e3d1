"""Frees disk, keeping whatever a release, a rollback or a container needs."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import size
from imgbuild.core.errors import BadInput, Error, MissingResource
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import ARTIFACT_LABEL, RELEASE_LABEL, Image, full_name
from imgbuild.fleet import history
from imgbuild.image import tags
from imgbuild.inputs.git.working_tree import committed_files
from imgbuild.pipeline.exchange import Place
from imgbuild.pipeline.last_build import built_locks
from imgbuild.recipe.lock import Lock, parse_lock, read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store import perishable
from imgbuild.store.compiled import Entry, artifacts, compiler_caches, jit_caches
from imgbuild.store.garbage import remade, unused_files
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Garbage:
    kind: str
    name: str
    size: int


def collect(
    workspace: Workspace,
    store: Store,
    engine: Engine,
    *,
    keep: int,
    limit: int,
    downloads: bool,
    dry_run: bool,
) -> tuple[list[Garbage], tuple[Finding, ...]]:
    """Return what was removed, and the findings about what could not be.

    `keep` is the number of previous images that a rollback can reach. `limit` is the bytes of
    artifacts and compiler caches to keep. With `downloads`, unused files go even if their servers
    may no longer have them.
    """
    with store.locked("store", waiting="waiting for the builds that use this store"):
        images, paths = _find(workspace, store, engine, keep, limit, downloads)
        removals = [(_describe_image(i), partial(_remove_image, engine, i)) for i in images]
        removals += [(_describe_path(store, path), partial(_remove_path, path)) for path in paths]
        removed = []
        failures = Findings()
        for item, remove in removals:
            try:
                if not dry_run:
                    remove()
                removed.append(item)
            except Error as error:
                failures.fail(item.name, error)
        if not dry_run:
            _forget_removed(store)
        return removed, failures.all()


def _find(
    workspace: Workspace, store: Store, engine: Engine, keep: int, limit: int, downloads: bool
) -> tuple[list[Image], list[Path]]:
    locks = list(_locks(workspace, store))
    try:
        engine.require()
    except MissingResource as error:
        events.warn(Warn.LEFT_BEHIND, f"images and packages are left alone: {error.message}")
        return [], remade(store)
    kept, old = _sort_images(store, engine, keep)
    for image in kept:
        try:
            locks += filter(None, [embedded_lock(engine, image)])
        except BadInput as error:
            name = _describe_image(image).name
            events.warn(
                Warn.LEFT_BEHIND,
                f"packages are left alone while the image {name} is here, "
                f"since it may need them: {error.message}",
            )
            return old, remade(store)
    needed = {pin.sha256 for lock in locks for pin in lock.stored()}
    received = _received_artifacts(engine)
    entries = [*artifacts(store).entries(), *compiler_caches(store).entries(), *received.values()]
    entries += jit_caches(store).entries()
    recent = _most_recent(entries, limit)
    needed |= {entry.sha256 for entry in recent}
    old += engine.inspect([image for image, entry in received.items() if entry not in recent])
    unused = unused_files(store, needed)
    spared = set() if downloads else perishable.marked(store)
    if held := sum(_size(path) for path in unused if path.name in spared):
        events.note(
            f"{size(held)} of unused downloads stay, since their servers may no longer have them."
            " To remove them too, add --downloads"
        )
    return old, [*remade(store), *(path for path in unused if path.name not in spared)]


def _received_artifacts(engine: Engine) -> dict[str, Entry]:
    """The images that another machine's `build --artifacts-to` left here, by ID."""
    received = {}
    for image in engine.images(f"label={ARTIFACT_LABEL}"):
        key = image.labels[ARTIFACT_LABEL]
        if all(tag == Place("", engine).tag(key) for tag in image.tags):
            arrived = datetime.fromisoformat(image.details["Metadata"]["LastTagTime"]).timestamp()
            received[image.id] = Entry(key, "", image.id, image.size, arrived)
    return received


def _most_recent(entries: list[Entry], limit: int) -> list[Entry]:
    recent = []
    for entry in sorted(entries, key=lambda entry: -entry.last_used):
        limit -= entry.size
        if limit < 0:
            break
        recent.append(entry)
    return recent


def _forget_removed(store: Store) -> None:
    for collection in (artifacts(store), compiler_caches(store), jit_caches(store)):
        for entry in collection.entries():
            if not store.path(entry.sha256).exists():
                collection.forget(entry)


def _locks(workspace: Workspace, store: Store) -> Iterator[Lock]:
    """The present and committed locks of each workspace of this store, and the last builds'."""
    for root in {workspace.root, *store.workspaces()}:
        yield from filter(None, map(read_lock, root.glob("versions/*.lock.json")))
        for name, content in committed_files(root / "versions", ".lock.json").items():
            with suppress(BadInput):  # Nothing can be built from it.
                yield parse_lock(content, name)
    yield from built_locks(store)


def _sort_images(store: Store, engine: Engine, keep: int) -> tuple[list[Image], list[Image]]:
    """Split our images into those to keep and the rest. One with an unknown tag is kept."""
    used = {container["Image"] for container in engine.containers(stopped_too=True)}
    expired = set(_expired(store, keep))
    kept: list[Image] = []
    old: list[Image] = []
    for image in engine.images(f"label={RELEASE_LABEL}"):
        if image.tags:
            is_old = all((full_name(tag), image.identity) in expired for tag in image.tags)
        else:  # An image with a digest was pulled by the user.
            is_old = not image.digests and not engine.is_derived(image)
        (old if is_old and image.id not in used else kept).append(image)
    return kept, old


def _expired(store: Store, keep: int) -> Iterator[tuple[str, str]]:
    """The immutable tags that nothing needs any longer, each with its identity."""
    for tag in tags.recorded_tags(store):
        built = [one.identity for one in tags.history(store, tag)]
        nodes = history.of_nodes(store, tag)
        sent = [*history.sent(nodes)[-1 - keep :], *(own[-1] for own in nodes.values() if own)]
        recent = {*built[-1 - keep :], *(one.identity for one in sent)}
        recent |= {*tags.latest_by_workspace(store, tag).values()}
        yield from ((full_name(tags.immutable(tag, old)), old) for old in {*built} - recent)


def _describe_image(image: Image) -> Garbage:
    return Garbage("image", ", ".join(image.tags) or image.id[7:19], image.size)


def _describe_path(store: Store, path: Path) -> Garbage:
    return Garbage("store", str(path.relative_to(store.root)), _size(path))


def _remove_image(engine: Engine, image: Image) -> None:
    for name in image.tags or [image.id]:
        engine.untag(name)


def _remove_path(path: Path) -> None:
    try:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    except OSError as error:
        raise MissingResource(f"cannot remove {path}: {error.strerror}") from None


def _size(path: Path) -> int:
    """Disk usage, not counting hard links to the store's packages."""
    if not path.is_dir():
        return path.stat().st_size
    found = (file.lstat() for file in path.rglob("*") if not file.is_dir())
    return sum(file.st_size for file in found if file.st_nlink == 1)
