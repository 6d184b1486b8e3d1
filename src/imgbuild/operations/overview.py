"""All that `status` shows of a workspace: its releases, its groups, and what is running."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from imgbuild.core.errors import BadInput
from imgbuild.engine.client import Engine
from imgbuild.engine.image import LOCK_LABEL, Image
from imgbuild.engine.node import HERE
from imgbuild.fleet import status
from imgbuild.fleet.activity import Activity, activities
from imgbuild.fleet.groups import tags_of
from imgbuild.fleet.places import find_tagged
from imgbuild.fleet.status import Status
from imgbuild.gating.standing import Standing
from imgbuild.image.history import Move
from imgbuild.image.journal import Journal
from imgbuild.recipe.groups import all_nodes, read_groups
from imgbuild.recipe.load import Recipe, load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Gated:
    """An image, and what is known of its gates."""

    identity: str
    is_current: bool
    """It was built from the release's present lock."""
    gates: dict[str, str]
    """Each gate's state. It is `not-run` if no result of the gate as it is now defined is known."""
    scores: dict[str, dict[str, float]]
    rolled_back: str | None
    """When a rollback took the tag from it."""


@dataclass(frozen=True)
class ReleaseStatus:
    release: str
    tag: str | None = None
    tagged: Gated | None = None
    candidate: Gated | None = None
    error: str | None = None


@dataclass(frozen=True)
class GroupStatus:
    group: str
    nodes: list[Status]
    tag: str | None = None
    promoted: Move | None = None
    """The move that gave the group the image that it should have."""
    rolled_back: str | None = None
    """When it was rolled back, if that was its last move."""


@dataclass(frozen=True)
class Overview:
    releases: list[ReleaseStatus] = field(default_factory=list)
    groups: list[GroupStatus] = field(default_factory=list)
    nodes: list[Status] = field(default_factory=list)
    """Each release's own tag, here and on the nodes that it was synced to."""
    builds: list[Activity] = field(default_factory=list)
    unreachable: dict[str, str] = field(default_factory=dict)


def overview(workspace: Workspace, store: Store, here: Engine, names: Sequence[str]) -> Overview:
    """Ask this engine, the nodes of fleet.yaml, and `names` or else those of earlier syncs."""
    journal = Journal(store, here)
    journal.use([*all_nodes(workspace), *names])
    releases, nodes, repositories = [], [], set()
    for name in workspace.releases():
        try:
            recipe = load(workspace, name)
            repositories.add(recipe.release.name)
            nodes += status.of_release(recipe, journal, names)
            releases.append(_release(recipe, journal))
        except BadInput as error:  # One broken file must not hide the rest.
            releases.append(ReleaseStatus(name, error=error.message))
    groups = [
        one
        for name, members in read_groups(workspace).items()
        for one in _group(name, members, sorted(repositories), journal)
    ]
    reports = {(a.by, a.began): a for answer in journal.ask(activities).values() for a in answer}
    unreachable = {name: error.message for name, error in journal.unreachable.items()}
    return Overview(releases, groups, nodes, list(reports.values()), unreachable)


def _release(recipe: Recipe, journal: Journal) -> ReleaseStatus:
    history = journal.history(recipe.tag)
    lock = recipe.read_lock()

    def gated(image: Image) -> Gated:
        standing = Standing.of(recipe, lock, image.identity, journal)
        is_current = bool(lock and lock.sha256 == image.labels.get(LOCK_LABEL))
        is_earned = history.has(image.identity)
        states = {run.gate: run.result.state for run in standing.results.latest()}
        if is_current:
            runs = {n: standing.verdict(g, is_earned=is_earned) for n, g in standing.gates.items()}
            states = {name: run.result.state if run else "not-run" for name, run in runs.items()}
        rollback = history.state().rolled_back.get(image.identity)
        scores = standing.results.scores()
        return Gated(
            image.identity, is_current, {**states}, scores, rollback.when if rollback else None
        )

    tagged = find_tagged(journal, recipe.tag, history)
    held = journal.ask(lambda engine: engine.image(f"{recipe.tag}-candidate"))
    images = (held[name] for name in sorted(held, key=lambda name: name != HERE))
    candidates = [
        image
        for image in images
        if image and image.release == recipe.name
        if not (tagged and tagged.image.identity == image.identity)
    ]
    return ReleaseStatus(
        recipe.name,
        recipe.tag,
        gated(tagged.image) if tagged else None,
        gated(candidates[0]) if candidates else None,
    )


def _group(
    name: str, members: Sequence[str], repositories: Sequence[str], journal: Journal
) -> list[GroupStatus]:
    """Return a status for each image name that has been promoted to a group, or an empty one."""
    statuses = []
    for tag in tags_of(name, repositories, journal) or [f"{n}:{name}" for n in repositories[:1]]:
        state = journal.history(tag).state()
        last = state.last
        rolled_back = last.when if last and last.action == "rollback" else None
        promoted = state.images[-1] if state.images else None
        nodes = status.of_tag(tag, journal, members)
        statuses.append(GroupStatus(name, nodes, tag, promoted, rolled_back))
    return statuses or [GroupStatus(name, [])]
