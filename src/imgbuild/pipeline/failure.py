"""Remembers where a release's last build failed, for `imgbuild shell`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from imgbuild.engine.builder import StepFailed
from imgbuild.recipe.load import Recipe
from imgbuild.store.records import Durable
from imgbuild.store.store import Store


class FailedStep(NamedTuple):
    stage: str
    steps_after: int
    """How many of the stage's steps come after the one that failed."""


_FAILED_STEPS = Durable("failed-steps", FailedStep)


@contextmanager
def remembering_failure(recipe: Recipe, store: Store) -> Iterator[None]:
    """Forget the last failure, and record the step if the build in this block fails in one."""
    store.forget(_FAILED_STEPS, _key(recipe))
    try:
        yield
    except StepFailed as error:
        step = error.step
        if step.steps_after is not None:
            failure = FailedStep(str(step.stage), step.steps_after)
            store.remember(_FAILED_STEPS, _key(recipe), failure)
            error.advice = f"To open a shell there: imgbuild shell {recipe.name}\n-> {error.advice}"
        raise


def last_failure(recipe: Recipe, store: Store) -> FailedStep | None:
    return store.recall(_FAILED_STEPS, _key(recipe))


def _key(recipe: Recipe) -> list[str]:
    return [str(recipe.workspace.root), recipe.name]
