"""What each node has tagged, beside what it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from imgbuild import process
from imgbuild.engine.client import Engine
from imgbuild.engine.image import RELEASE_LABEL
from imgbuild.errors import Error
from imgbuild.fleet.node import AT_ONCE, node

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
        try:
            engine.require()
            running, tagged = dict(_running(engine, tag)), engine.image(tag)
        except Error as error:
            return Status(name, tag, error=error.message)
        return Status(name, tag, tagged.identity if tagged else None, running)

    return process.parallel(ask, [HERE, *names], AT_ONCE)


def _running(engine: Engine, tag: str) -> Iterator[tuple[str, str]]:
    repository, _, release = tag.rpartition(":")
    labels = (f"{RELEASE_LABEL}={release}", f"org.opencontainers.image.title={repository}")
    for container in engine.containers(*(f"label={label}" for label in labels)):
        image = engine.image(container["Image"])
        yield container["Name"].lstrip("/"), image.identity if image else "unknown"
