"""All that `status` shows of a workspace: its releases, its groups, and what is running."""

from collections.abc import Sequence
from dataclasses import dataclass

from imgbuild.core.errors import BadInput
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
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
    """An engine has it, and it was built from the release's present lock."""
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
    releases: list[ReleaseStatus]
    groups: list[GroupStatus]
    nodes: list[Status]
    """Each release's own tag, here and on the nodes that it was synced to."""
    builds: list[Activity]
    unreachable: dict[str, str]

    @property
    def missing(self) -> set[str]:
        """The engines that should have answered. A laptop with groups needs none of its own."""
        return self.unreachable.keys() - ({HERE} if self.groups else set())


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

    def gated(identity: str, image: Image | None) -> Gated:
        standing = Standing.of(recipe, lock, identity, journal)
        is_current = bool(image and image.is_built_from(lock))
        # The failure of a gate that this checkout lacks is shown too.
        latest = sorted(standing.results.latest(), key=lambda run: run.has_failed)
        states: dict[str, str] = {
            run.gate: run.result.state for run in latest if run.has_failed or not is_current
        }
        for name, gate in standing.gates.items() if is_current else ():
            run = standing.verdict(gate, is_earned=history.has(identity))
            states[name] = run.result.state if run else "not-run"
        rollback = history.state().rolled_back.get(identity)
        when = rollback.when if rollback else None
        return Gated(identity, is_current, states, standing.results.scores(), when)

    tagged = None
    if found := find_tagged(journal, recipe.tag, history):
        tagged = gated(found.image.identity, found.image)
    elif images := history.state().images:  # No engine that answers has it.
        tagged = gated(images[-1].identity, None)
    candidates = [
        image
        for image in journal.holders(f"{recipe.tag}-candidate").values()
        if image.release == recipe.name
        if not (tagged and tagged.identity == image.identity)
    ]
    return ReleaseStatus(
        recipe.name,
        recipe.tag,
        tagged,
        gated(candidates[0].identity, candidates[0]) if candidates else None,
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
        nodes = status.of_tag(tag, journal, [*dict.fromkeys([*members, *state.nodes])])
        statuses.append(GroupStatus(name, nodes, tag, promoted, rolled_back))
    return statuses or [GroupStatus(name, [])]
