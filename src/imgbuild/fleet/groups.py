"""A group of nodes, and the tag that says what it should run."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.node import HERE
from imgbuild.fleet.distribute import NodeState, move_on_nodes
from imgbuild.image.history import History, Move
from imgbuild.image.journal import Journal
from imgbuild.image.moves import engine_id
from imgbuild.recipe.groups import FILE, all_nodes, nodes_of, read_groups
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Group:
    tag: str
    nodes: Mapping[str, Engine]
    journal: Journal

    @classmethod
    def open(
        cls, workspace: Workspace, name: str, journal: Journal, repository: str | None = None
    ) -> "Group":
        """Without a `repository`, it is the workspace's image name that has been promoted there."""
        nodes = journal.use(nodes_of(workspace, name))
        if repository:
            return cls(f"{repository}:{name}", nodes, journal)
        tags = tags_of(name, image_names(workspace), journal)
        if len(tags) > 1:
            raise BadInput(f"{name} has several tags: {', '.join(tags)}", "Name one of them.")
        if not tags:
            for node in nodes.keys() & journal.unreachable.keys():
                raise journal.unreachable[node]
            advice = f"For an image name that no release has now, give NAME:{name}."
            raise CheckFailed(f"no release of this workspace has been promoted to {name}", advice)
        return cls(tags[0], nodes, journal)

    @classmethod
    def named(cls, workspace: Workspace, target: str, skip: Collection[str]) -> "Group | None":
        """Return the group that an argument names as GROUP or NAME:GROUP. `skip` is not asked."""
        repository, _, name = target.rpartition(":")
        if name not in read_groups(workspace):
            return None
        journal = Journal(Store(), Engine(), all_nodes(workspace))
        journal.leave_out(skip)
        return cls.open(workspace, name, journal, repository)

    def locked(self) -> AbstractContextManager[None]:
        """Make the commands that share a store take turns. `move_tag` deals with the others."""
        waiting = f"waiting for another run on {self.tag}"
        return self.journal.store.locked(f"the tag {self.tag}", waiting=waiting)

    def history(self, skip: Collection[str] = ()) -> History:
        """Return the group's history, and raise if its nodes are not those of this fleet.yaml."""
        history = self.journal.history(self.tag)
        state = history.state()
        last = state.last
        if HERE in self.nodes and last and last.here not in ("", engine_id(self.journal.here)):
            message = f"{self.tag} was last moved on another engine that was '{HERE}', {last.when}"
            raise CheckFailed(message, f"In {FILE}, name that machine by its ssh host.")
        if missing := sorted(state.nodes.keys() - {*self.nodes, *skip}):
            message = f"{some(missing)} has {self.tag} too, and is not in this {FILE}'s group"
            forget = f"imgbuild forget {self.tag.rpartition(':')[2]} {' '.join(missing)}"
            raise CheckFailed(message, f"Update your checkout. If it has left the group: {forget}")
        return history

    def move(
        self, history: History, move: Move, states: Sequence[NodeState], here: Mapping[str, Image]
    ) -> None:
        """Move the tag on the nodes. `here` has this engine's copy of the image, if it has one."""
        journal = self.journal
        here_id = engine_id(journal.here) if HERE in self.nodes else ""
        fields = {"nodes": tuple(state.name for state in states), "here": here_id}
        move_on_nodes(journal, self.tag, history, move.model_copy(update=fields), states, here)
        if not (here or HERE in journal.unreachable):
            # This engine lacks the image, and must not go on naming the one before.
            stale = journal.here.image(self.tag)
            now = journal.history(self.tag).state().images[-1]
            if stale and stale.identity != now.identity and len(states) == len(self.nodes):
                journal.here.discard(self.tag)


def tags_of(group: str, repositories: Iterable[str], journal: Journal) -> list[str]:
    """Return a group's tag for each of some image names that has been promoted to it."""
    tags = (f"{repository}:{group}" for repository in repositories)
    return [tag for tag in tags if journal.history(tag).state().images]


def image_names(workspace: Workspace) -> list[str]:
    """Return the `name` of each release. A broken file must not stop a rollback."""
    names = set()
    for release in workspace.releases():
        with suppress(BadInput):
            names.add(load(workspace, release).release.name)
    return sorted(names)
