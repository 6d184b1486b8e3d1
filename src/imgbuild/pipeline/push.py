"""Pushes the tags of an image that has passed its gates."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from imgbuild.core import events
from imgbuild.core.interrupts import uninterrupted
from imgbuild.engine.client import Engine
from imgbuild.engine.compression import compressed
from imgbuild.engine.image import Image
from imgbuild.pipeline.gate import Outcome
from imgbuild.pipeline.task import Task


def push(task: Task, outcome: Outcome) -> Outcome:
    """Push the image's immutable tag, then its results and history, and last its moving tag."""
    repositories = task.repositories
    if not outcome.tags:  # A registry that has the image must learn of a failure or a rollback.
        _push_records(task, outcome, only_updates=True)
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
        # A registry may know of no repository until it has an image.
        for name in pushed[: len(repositories)]:
            _push(task.engine, image, name)
        _push_records(task, outcome)
        for name in pushed[len(repositories) :]:
            _push(task.engine, image, name)
    return replace(outcome, pushed=pushed)


def _push_records(task: Task, outcome: Outcome, *, only_updates: bool = False) -> None:
    journal = task.journal
    for repository in task.repositories:
        if only_updates and repository in journal.unreachable:
            continue
        with events.step(f"push the results to {repository}"):
            for record in journal.results(outcome.image.identity), journal.history(task.recipe.tag):
                journal.push(record, repository, only_update=only_updates)


def _push(engine: Engine, image: Image, name: str) -> None:
    with events.step(f"push {name}"), _borrowed_tag(engine, name, image):
        engine.push(name)


@contextmanager
def _borrowed_tag(engine: Engine, name: str, image: Image) -> Iterator[None]:
    """Tag an image temporarily. Docker pushes only a local tag, and this one may be in use."""
    holder = engine.image(name)
    try:
        engine.tag(image, name)
        yield
    finally:
        with uninterrupted():
            if holder:
                engine.tag(holder, name)
            else:
                engine.discard(name)
