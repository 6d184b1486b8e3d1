"""The image that each node has tagged, and the images that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from imgbuild.core import process
from imgbuild.core.errors import Error
from imgbuild.engine.client import OWNER_LABEL, Engine
from imgbuild.engine.image import RELEASE_LABEL
from imgbuild.fleet import history
from imgbuild.fleet.node import AT_ONCE, HERE, node_or_here
from imgbuild.fleet.warm import is_warm
from imgbuild.image import tags
from imgbuild.recipe.load import Recipe
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Status:
    node: str
    tag: str
    tagged: str | None = None
    running: dict[str, str] = field(default_factory=dict)
    """The identity that each container of the release runs."""
    error: str | None = None
    warm: bool = False
    history: list[str] = field(default_factory=list)
    """The identities that the tag was given there, oldest first."""


def status(recipe: Recipe, here: Engine, store: Store, names: Sequence[str]) -> list[Status]:
    """Return the status here and on each named node, or else on the nodes of earlier syncs."""
    tag = recipe.tag
    known = history.of_nodes(store, tag)
    histories = known | {HERE: tags.history(store, tag)}

    def ask(name: str) -> Status:
        engine = node_or_here(name, here)
        earlier = [one.identity for one in histories.get(name, ())]
        try:
            engine.require()
            containers = running(engine, recipe.release.name, recipe.name)
            if not (tagged := engine.image(tag)):
                return Status(name, tag, running=containers, history=earlier)
            warm = is_warm(recipe, engine, tagged)
        except Error as error:
            return Status(name, tag, error=error.message, history=earlier)
        return Status(name, tag, tagged.identity, containers, warm=warm, history=earlier)

    return process.parallel(ask, [HERE, *(names or known)], AT_ONCE)


def running(engine: Engine, repository: str, release: str | None = None) -> dict[str, str]:
    """Return the identity that each container runs, of one release or of a whole repository."""
    labels = [f"org.opencontainers.image.title={repository}"]
    labels.append(f"{RELEASE_LABEL}={release}" if release else RELEASE_LABEL)
    containers = engine.containers(*(f"label={label}" for label in labels))
    return {
        container["Name"].lstrip("/"): image.identity
        if (image := engine.image(container["Image"]))
        else "unknown"
        for container in containers
        if release or OWNER_LABEL not in container["Config"]["Labels"]
    }
