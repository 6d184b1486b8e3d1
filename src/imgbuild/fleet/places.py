"""Finds out which engine has an earned image, and what runs there."""

from dataclasses import dataclass

from imgbuild.engine.client import Engine
from imgbuild.engine.image import RELEASE_LABEL, Image
from imgbuild.engine.node import HERE
from imgbuild.engine.ownership import OWNER_LABEL
from imgbuild.image.history import History, Move
from imgbuild.image.journal import Journal
from imgbuild.image.moves import stands_for
from imgbuild.image.tags import image_of


@dataclass(frozen=True)
class Located:
    node: str
    engine: Engine
    image: Image


def find_tagged(journal: Journal, tag: str, history: History) -> Located | None:
    """Return the image that a release's tag stands for, if an engine that answers has it."""
    target = stands_for(journal, tag, history)
    if isinstance(target, Image):
        return Located(HERE, journal.here, target)
    return find_image(journal, tag, target) if target else None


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
