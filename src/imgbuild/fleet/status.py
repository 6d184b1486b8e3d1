"""The image that each node has under a tag, and the images that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imgbuild.engine.client import Engine
from imgbuild.engine.node import HERE
from imgbuild.fleet.places import running
from imgbuild.fleet.warm import is_warm
from imgbuild.image.journal import Journal
from imgbuild.recipe.load import Recipe


@dataclass(frozen=True)
class Status:
    node: str
    tag: str
    tagged: str | None = None
    running: dict[str, str] = field(default_factory=dict)
    """The identity that each container runs."""
    error: str | None = None
    warm: bool = False
    history: list[str] = field(default_factory=list)
    """The identities that the tag was given there, oldest first."""
    releases: dict[str, str] = field(default_factory=dict)
    """The release of each identity in `tagged` and `running`."""


def of_release(recipe: Recipe, journal: Journal, names: Sequence[str]) -> list[Status]:
    """Return the status here and on each named node, or else on the nodes of earlier syncs."""
    synced = journal.history(recipe.tag).state().nodes
    return of_tag(recipe.tag, journal, [*dict.fromkeys([HERE, *(names or synced)])], recipe)


def of_tag(
    tag: str, journal: Journal, names: Sequence[str], recipe: Recipe | None = None
) -> list[Status]:
    """With a `recipe`, only its own containers are listed, and its JIT caches are looked for."""
    journal.use(names)
    state = journal.history(tag).state()

    def ask(engine: Engine) -> Status:
        images = running(engine, tag.rpartition(":")[0])
        ours = {n: i for n, i in images.items() if not (recipe and i) or i.release == recipe.name}
        tagged = engine.image(tag)
        return Status(
            "",
            tag,
            tagged.identity if tagged else None,
            {name: image.identity if image else "unknown" for name, image in ours.items()},
            warm=bool(recipe and tagged and is_warm(recipe, engine, tagged)),
            releases={i.identity: i.release for i in (tagged, *ours.values()) if i and i.release},
        )

    answers = journal.ask(ask, among=names)
    statuses = []
    for name in names:
        moves = state.nodes.get(name, state.images if name == HERE else ())
        known = answers.get(name) or Status("", tag, error=journal.unreachable[name].message)
        statuses.append(replace(known, node=name, history=[move.identity for move in moves]))
    return statuses
