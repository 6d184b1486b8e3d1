"""Compares two releases, locks or images."""

from dataclasses import dataclass

from imgbuild.core import events
from imgbuild.core.errors import BadInput, Error
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.dockerfile.settings import container_facts, of_image
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image
from imgbuild.engine.node import HERE
from imgbuild.gating.older import results_with_older
from imgbuild.image.inventory import take_inventory
from imgbuild.image.journal import Journal
from imgbuild.inputs.git.history import CommitRange, commit_range
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.resolver import resolve
from imgbuild.inputs.sources.folder import is_folder
from imgbuild.pipeline.last_build import last_identity
from imgbuild.pipeline.task import Task
from imgbuild.recipe.changes import Change, Facts, compare, compare_locks, lock_facts
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.lock_reader import named_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Side:
    """One of the two things to compare. `lock` is None for an image with no lock inside."""

    lock: Lock | None
    settings: Facts | None = None
    """The environment, entry point and command, and for an image its user."""
    image: Image | None = None
    rendering: Rendering | None = None

    @property
    def key(self) -> str | None:
        """The build key, if it is known."""
        if self.image:
            return self.image.labels.get(KEY_LABEL)
        return self.rendering.key if self.rendering else None


@dataclass(frozen=True)
class Difference:
    changes: list[Change]
    commits: dict[str, CommitRange]
    files: list[Change]
    scores: list[Change]


def difference(
    workspace: Workspace,
    store: Store,
    engine: Engine,
    names: tuple[str, str],
    *,
    files: bool,
    offline: bool,
) -> Difference:
    """Compare two releases, lock files or images.

    Unless both have a lock, an image's installed packages are compared. With `files`, so are the
    files of two images, or else those of the sources.
    """
    old, new = (_load_side(workspace, store, engine, name, offline) for name in names)
    journal = Journal(store, engine)
    scores = compare(*(_scores(journal, side) for side in (old, new)))
    settings = _comparable_settings(old, new), _comparable_settings(new, old)
    if not (old.lock and new.lock):
        before, old_files = _contents(engine, old, files)
        after, new_files = _contents(engine, new, files)
        changed = compare(old_files, new_files) if old.image and new.image else []
        return Difference(compare(before | settings[0], after | settings[1]), {}, changed, scores)

    remotes = Remotes(Objects(store), workspace.root, offline=offline)
    changed = []
    if files and old.image and new.image:
        changed = compare(*(_contents(engine, side, files)[1] for side in (old, new)))
    elif files:
        changed = _source_files(remotes.objects, old.lock, new.lock)
    commits = _commits(remotes, old.lock, new.lock)
    changes = compare_locks(old.lock, new.lock, settings)
    is_one_release = old.lock.release == new.lock.release
    if not changes and is_one_release and old.key and new.key and old.key != new.key:
        changes = [Change("build key", old.key[:12], new.key[:12])]
    return Difference(changes, commits, changed, scores)


def _scores(journal: Journal, side: Side) -> dict[str, str]:
    """Return the latest scores of a side's image, or of the last image built from it."""
    if side.image:
        identity: str | None = side.image.identity
    else:
        assert side.lock
        label = f"{KEY_LABEL}={side.key}" if side.key else f"{LOCK_LABEL}={side.lock.sha256}"
        identity = last_identity(journal.store, label.partition("=")[2])
        if not identity:  # Another store may have built it.
            built = journal.ask(lambda engine: engine.images(f"label={label}")).get(HERE, [])
            identity = built[0].identity if len(built) == 1 else None
    by_gate = results_with_older(journal, identity, None, {}).scores() if identity else {}
    return {
        f"{gate} {name}": f"{value:g}"
        for gate, scores in by_gate.items()
        for name, value in scores.items()
    }


def _comparable_settings(side: Side, other: Side) -> dict[str, str]:
    """Return the settings of `side` that `other` can have too.

    A lock has no settings. An image also has those of its base, which a release does not list.
    """
    if not (side.settings and other.settings):
        return {}
    built = _build_settings(side, other) if _build_settings(other, side) else {}
    if side.image and not other.image:
        return built or {k: v for k, v in side.settings.items() if k in other.settings}
    return built | dict(side.settings)


def _build_settings(side: Side, other: Side) -> dict[str, str]:
    """Return the facts that a side was or would be built with. Empty if they are unknown."""
    if side.image:
        return of_image(side.image, other.rendering.settings if other.rendering else {}) or {}
    return dict(side.rendering.settings) if side.rendering else {}


def _contents(engine: Engine, side: Side, files: bool) -> tuple[dict[str, str], Facts]:
    """Return a side's pins and installed packages as facts, and with `files` its image's files."""
    facts = lock_facts(side.lock) if side.lock else {}
    if not side.image:
        return facts, {}
    inventory = take_inventory(engine, side.image, files=files)
    return facts | {"platform": side.image.platform} | inventory.packages, inventory.files


def _load_side(
    workspace: Workspace, store: Store, engine: Engine, name: str, offline: bool
) -> Side:
    """Read a name as a lock file, or else as a release, or else as an image."""
    if name.endswith(".json"):
        return Side(named_lock(name, workspace.root))
    if workspace.find_yaml(name if "/" in name else f"versions/{name}"):
        task = Task(load(workspace, name), store, engine, offline)
        previous = task.recipe.read_lock()
        resolved = resolve(task.origins, previous)
        release = task.release
        if not resolved.is_valid and previous:
            events.warn(
                Warn.PARTIAL_REPORT,
                f"{name} has errors (see 'imgbuild check'), so its lock is taken as it is",
            )
        lock = previous if previous and not resolved.is_valid else resolved.valid_lock()
        settings = container_facts(release.environment, release.entrypoint, release.cmd)
        rendering = task.render(resolved) if resolved.is_valid else None
        return Side(lock, settings, rendering=rendering)
    if image := engine.image(name):
        settings = container_facts(image.env, image.entrypoint, image.cmd)
        return Side(embedded_lock(engine, image), settings | {"user": image.user or "root"}, image)
    raise BadInput(f"'{name}' is not a release, a lock file or an image of {engine}")


def _commits(remotes: Remotes, old: Lock, new: Lock) -> dict[str, CommitRange]:
    """Return the commits that each source of both locks gains and loses. A folder has none."""
    ranges = {}
    for name in sorted(old.sources.keys() & new.sources.keys()):
        before, after = old.sources[name], new.sources[name]
        if before.commit != after.commit and not (is_folder(before) or is_folder(after)):
            try:
                ranges[name] = commit_range(remotes, before, after)
            except Error as error:
                message = f"the commits of {name} cannot be listed: {error.message}"
                events.warn(Warn.PARTIAL_REPORT, message)
    return ranges


def _source_files(objects: Objects, old: Lock, new: Lock) -> list[Change]:
    """Return the files that differ between the patched trees of two locks."""

    def listing(name: str, tree: str) -> Facts:
        entries = Tree.load(objects, tree).entries.items()
        return {f"{name}/{path}": f"{blob[:12]} {mode[3:]}" for path, (mode, blob) in entries}

    changes = []
    before = old.patched()
    after = new.patched()
    for name in sorted(before.keys() & after.keys()):
        trees = (before[name].result, after[name].result)
        if not all(map(objects.has, trees)):
            events.warn(
                Warn.PARTIAL_REPORT,
                f"the files of {name} are left out: the store is missing one of its trees",
            )
        elif trees[0] != trees[1]:
            changes += compare(*(listing(name, tree) for tree in trees))
    return changes
