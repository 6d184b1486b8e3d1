"""Pushes the tags of an image that has passed its gates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.compression import compressed
from imgbuild.engine.image import Image
from imgbuild.pipeline.gate import Outcome
from imgbuild.pipeline.task import Task


def push(task: Task, outcome: Outcome, repositories: Sequence[str]) -> Outcome:
    """Push the image's release tags to each repository, the moving ones last."""
    pushed = tuple(
        f"{to}:{name.rpartition(':')[2]}" for name in outcome.tags for to in repositories
    )
    if not pushed:
        return outcome
    log = task.recipe.workspace.log(task.recipe.name, "push")
    with (
        task.writing_tags(),  # The name to push may be the release's own moving tag.
        task.store.scratch() as scratch,
        compressed(task.engine, outcome.image, scratch, log) as image,
    ):
        for name in pushed:
            _push(task.engine, image, name)
    return replace(outcome, pushed=pushed)


def _push(engine: Engine, image: Image, name: str) -> None:
    with events.step(f"push {name}"), _temporary_tag(engine, name, image):
        result = engine.attempt("push", "--quiet", name)
        if not result.ok:
            advice = "The image is tagged here. Check 'docker login', and run the build again."
            raise MissingResource(f"cannot push {name}: {last_line(result.err)}", advice)


@contextmanager
def _temporary_tag(engine: Engine, name: str, image: Image) -> Iterator[None]:
    """Tag an image temporarily. Docker pushes only a local tag, and this one may be in use."""
    holder = engine.image(name)
    engine.tag(image, name)
    try:
        yield
    finally:
        if holder:
            engine.tag(holder, name)
        else:
            engine.discard(name)
