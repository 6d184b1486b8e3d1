"""Finds out which engine has an earned image, and what runs there."""

from dataclasses import dataclass

from imgbuild.engine.client import OWNER_LABEL, Engine
from imgbuild.engine.image import RELEASE_LABEL, Image
from imgbuild.engine.node import HERE
from imgbuild.image.history import History, Move
from imgbuild.image.journal import Journal
from imgbuild.image.tags import image_of


@dataclass(frozen=True)
class Located:
    node: str
    engine: Engine
    image: Image


def find_tagged(journal: Journal, tag: str, history: History) -> Located | None:
    """Return the image that a release's tag stands for.

    That is this engine's, unless a node has the tag on a later one. A laptop may have none, and a
    group's nodes have only the immutable tag.
    """
    images = history.state().images
    order = {move.identity: index for index, move in enumerate(images)}
    holders = journal.ask(lambda engine: engine.image(tag))
    here = holders.get(HERE)
    ranked = [(order[i.identity], n, i) for n, i in holders.items() if i and i.identity in order]
    if ranked and (not here or here.identity in order):
        _, name, image = max(ranked, key=lambda one: (one[0], one[1] == HERE))
        if here or image.identity == images[-1].identity:
            return Located(name, journal.engines[name], image)
    if here:
        return Located(HERE, journal.here, here)
    return find_image(journal, tag, images[-1]) if images else None


def find_image(journal: Journal, tag: str, move: Move) -> Located | None:
    """Return a copy of the image to which a tag was once moved, this engine's if it has one."""
    copies = journal.ask(lambda engine: image_of(engine, tag, move))
    for name in sorted(copies, key=lambda name: name != HERE):
        if image := copies[name]:
            return Located(name, journal.engines[name], image)
    return None


def running(engine: Engine, repository: str) -> dict[str, Image | None]:
    """Return the image of each of the user's containers that runs a release of a repository."""
    labels = f"label=org.opencontainers.image.title={repository}", f"label={RELEASE_LABEL}"
    return {
        container["Name"].lstrip("/"): engine.image(container["Image"])
        for container in engine.containers(*labels)
        if OWNER_LABEL not in container["Config"]["Labels"]
    }
