"""Frees disk, keeping whatever a release, a rollback or a container needs."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import size
from imgbuild.core.errors import BadInput, Error, MissingResource
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.errors import Conflict, NotFound
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import ARTIFACT_LABEL, Image, full_name
from imgbuild.engine.node import HERE
from imgbuild.fleet.activity import activities
from imgbuild.gating.baselines import Baselines
from imgbuild.image import copies
from imgbuild.image.journal import Journal
from imgbuild.image.results import Results
from imgbuild.inputs.git.working_tree import committed_files
from imgbuild.operations.old_images import Retention, Sorted
from imgbuild.pipeline.exchange import Place
from imgbuild.pipeline.last_build import built_locks
from imgbuild.recipe import groups
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.lock_reader import parse_lock, read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store import perishable
from imgbuild.store.compiled import Entry, artifacts, compiler_caches, jit_caches
from imgbuild.store.garbage import temporary_files, unused_files
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Garbage:
    kind: str
    """`image`, `tag`, `results`, `store`, or `container` or `volume` of a killed run."""
    name: str
    size: int
    node: str = HERE


_Removal = tuple[Garbage, Callable[[], None]]


def collect(
    workspace: Workspace,
    store: Store,
    engine: Engine,
    *,
    keep: int,
    limit: int,
    downloads: bool,
    dry_run: bool,
    nodes: Sequence[str] = (),
) -> tuple[list[Garbage], tuple[Finding, ...]]:
    """Return what was removed, and the findings about what could not be.

    `keep` is the number of previous images that a rollback can reach. `limit` is the bytes of
    artifacts and compiler caches to keep. With `downloads`, unused files go even if their servers
    may no longer have them. A dry run takes no lock, so it does not wait for a running build.
    """
    waiting = "waiting for the builds that use this store"
    with nullcontext() if dry_run else store.locked("store", waiting=waiting):
        locks = list(_locks(workspace, store))
        removals: list[_Removal] = []
        paths = temporary_files(store)
        journal = Journal(store, engine)
        names, baselines = _known(workspace, journal, nodes)
        busy = [one.tag for found in journal.ask(activities).values() for one in found]
        retention = Retention.of(journal, names, baselines, keep, busy)
        for name, one in _each_engine_once(journal).items():
            removals += _left_by_killed_runs(name, one)
            images = retention.sort(one, is_node=name != HERE)
            if name == HERE:
                artifact_images, files = _unneeded(locks, store, one, images.kept, limit, downloads)
                images.old += artifact_images
                paths += files
            removals += _old_on(name, one, images, retention)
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


def _each_engine_once(journal: Journal) -> dict[str, Engine]:
    """Return the engines that answer. This one may be a node too, under another name."""
    ids = journal.ask(lambda engine: engine.info["ID"])
    for name, error in journal.unreachable.items():
        what = "images and packages are" if name == HERE else f"{name} is"
        events.warn(Warn.LEFT_BEHIND, f"{what} left alone: {error.message}")
    names = {ids[name]: name for name in sorted(ids, key=lambda name: name == HERE)}
    return {name: journal.engines[name] for name in names.values()}


def _left_by_killed_runs(node: str, engine: Engine) -> Iterator[_Removal]:
    """Yield the containers first, since they keep their volumes and images in use."""
    for name in engine.abandoned_containers():
        yield Garbage("container", name, 0, node), partial(_remove_container, engine, name)
    for name in engine.abandoned_volumes():
        yield Garbage("volume", name, 0, node), partial(engine.delete_volume, name)
    for name in engine.abandoned_tags():
        yield Garbage("tag", name, 0, node), partial(engine.untag, name)


def _unneeded(
    locks: list[Lock], store: Store, engine: Engine, kept: list[Image], limit: int, downloads: bool
) -> tuple[list[Image], list[Path]]:
    """Return the received artifacts and the stored files that no lock or kept image needs."""
    for image in kept:
        try:
            locks = [*locks, *filter(None, [embedded_lock(engine, image)])]
        except NotFound:
            continue  # A build has replaced its candidate meanwhile.
        except BadInput as error:
            name = _describe_image(image).name
            events.warn(
                Warn.LEFT_BEHIND,
                f"packages are left alone while the image {name} is here, "
                f"since it may need them: {error.message}",
            )
            return [], []
    needed = {pin.sha256 for lock in locks for pin in lock.stored()}
    received = _received_artifacts(engine)
    entries = [*artifacts(store).entries(), *compiler_caches(store).entries(), *received.values()]
    entries += jit_caches(store).entries()
    recent = _most_recent(entries, limit)
    needed |= {entry.sha256 for entry in recent}
    old = engine.inspect([image for image, entry in received.items() if entry not in recent])
    unused = unused_files(store, needed)
    spared = set() if downloads else perishable.marked(store)
    if held := sum(_size(path) for path in unused if path.name in spared):
        events.note(
            f"{size(held)} of unused downloads stay, since their servers may no longer have them."
            " To remove them too, add --downloads"
        )
    return old, [path for path in unused if path.name not in spared]


def _received_artifacts(engine: Engine) -> dict[str, Entry]:
    """Return the images that another machine's `build --artifacts-to` left here, by ID."""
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
    """Yield the present and committed locks of each workspace, and those of the last builds."""
    for root in {workspace.root, *store.workspaces()}:
        yield from filter(None, map(read_lock, root.glob("versions/*.lock.json")))
        for name, content in committed_files(root / "versions", ".lock.json").items():
            with suppress(BadInput):  # Nothing can be built from it.
                yield parse_lock(content, name)
    yield from built_locks(store)


def _known(
    workspace: Workspace, journal: Journal, more_nodes: Sequence[str]
) -> tuple[set[str], set[str]]:
    """Have the journal ask every node. Return the image names to judge, and the baselines."""
    journal.use([*groups.all_nodes(workspace), *more_nodes])
    names = {tag.rpartition(":")[0] for tag in journal.stored_tags()}
    baselines: set[str] = set()
    for one in map(Workspace, {workspace.root, *journal.store.workspaces()}):
        for release in one.releases():
            with suppress(BadInput):  # Nothing can be built from it.
                recipe = load(one, release)
                found = Baselines.of(recipe, journal).all().values()
                baselines |= {baseline.results.subject for baseline in found if baseline.results}
                if one == workspace:
                    names.add(full_name(recipe.release.name))
                    clusters = filter(None, (gate.cluster for gate in recipe.gates.values()))
                    journal.use(groups.expand(one, [n for c in clusters for n in c.nodes]))
    for tag in journal.tags():
        if tag.rpartition(":")[0] in names:
            journal.use(journal.history(tag).state().nodes)
    return names, baselines


def _old_on(name: str, engine: Engine, images: Sorted, retention: Retention) -> Iterator[_Removal]:
    """Yield an engine's old images and tags, and the results of images that it no longer has."""
    for image in images.old:
        yield replace(_describe_image(image), node=name), partial(_remove_image, engine, image)
    for tag in images.old_tags:
        yield Garbage("tag", tag, 0, name), partial(engine.untag, tag)
    needed = {*retention.needed, *(image.identity for image in images.kept)}
    for copy in copies.on_engine(engine, Results):
        if copy.record and copy.record.subject not in needed:
            remove = partial(_remove_results, retention.journal, engine, copy.record)
            yield Garbage("results", copy.name, 0, name), remove


def _remove_results(journal: Journal, engine: Engine, results: Results) -> None:
    """This copy may be the only one that has a failure, so the others get it first."""
    known = journal.share(results)
    for copy in copies.on_engine(engine, Results, results.subject):
        if copy.record and known.joined(copy.record) == known:
            engine.delete_volume(copy.name)


def _describe_image(image: Image) -> Garbage:
    return Garbage("image", ", ".join(image.tags) or image.short_id, image.size)


def _describe_path(store: Store, path: Path) -> Garbage:
    return Garbage("store", str(path.relative_to(store.root)), _size(path))


def _remove_container(engine: Engine, name: str) -> None:
    with suppress(Conflict):  # Docker is removing it already.
        engine.delete_container(name)


def _remove_image(engine: Engine, image: Image) -> None:
    for name in image.tags or [image.id]:
        engine.untag(name)


def _remove_path(path: Path) -> None:
    try:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    except OSError as error:
        raise MissingResource(f"cannot remove {path}: {error.strerror}") from None


def _size(path: Path) -> int:
    """Return the disk usage, not counting hard links to the store's packages."""
    is_folder = path.is_dir()
    in_folder = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in in_folder if is_folder else [path]:
        with suppress(FileNotFoundError):  # A dry run lets builds go on, and they delete files.
            status = file.lstat()
            total += status.st_size if status.st_nlink == 1 or not is_folder else 0
    return total
