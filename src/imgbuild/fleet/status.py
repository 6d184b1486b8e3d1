"""What each node has tagged, beside what it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from imgbuild import process
from imgbuild.engine.client import Engine
from imgbuild.engine.image import RELEASE_LABEL
from imgbuild.errors import Error
from imgbuild.fleet.node import node

HERE = "here"


@dataclass(frozen=True)
class Status:
    node: str
    tag: str
    tagged: str | None = None
    running: dict[str, str] = field(default_factory=dict)
    """The identity that each container of the release runs."""
    error: str | None = None


def status(tag: str, here: Engine, names: Sequence[str]) -> list[Status]:
    def ask(name: str) -> Status:
        engine = here if name == HERE else node(name)
        repository, _, release = tag.rpartition(":")
        try:
            engine.require()
            labels = (
                f"label={RELEASE_LABEL}={release}",
                f"label=org.opencontainers.image.title={repository}",
            )
            running = {
                container["Name"].lstrip("/"): image.identity if image else "unknown"
                for container in engine.containers(*labels)
                for image in [engine.image(container["Image"])]
            }
            tagged = engine.image(tag)
        except Error as error:
            return Status(name, tag, error=error.message)
        return Status(name, tag, tagged.identity if tagged else None, running)

    return process.parallel(ask, [HERE, *names], 16)
