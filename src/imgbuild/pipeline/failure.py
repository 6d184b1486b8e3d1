"""Where a release's last build failed, for `imgbuild shell`."""

from collections.abc import Iterator
from contextlib import contextmanager

from imgbuild.context import Context
from imgbuild.engine.builder import StepFailed

_RECORD = "failed-steps"


@contextmanager
def remembering_failure(context: Context) -> Iterator[None]:
    context.store.forget(_RECORD, _key(context))
    try:
        yield
    except StepFailed as error:
        if error.step.steps_after is not None:
            context.store.remember(
                _RECORD, _key(context), [error.step.stage, error.step.steps_after]
            )
            shell = f"To open a shell there: imgbuild shell {context.recipe.name}"
            error.advice = f"{shell}\n-> {error.advice}"
        raise


def last_failure(context: Context) -> tuple[str, int] | None:
    """The stage, and how many of its steps come after the one that failed."""
    saved = context.store.recall(_RECORD, _key(context))
    return (saved[0], saved[1]) if saved else None


def _key(context: Context) -> list[str]:
    return [str(context.recipe.workspace.root), context.recipe.name]
