"""The pins against the lock, an image against the lock, and then its gates, all afresh."""

from collections.abc import Collection
from dataclasses import replace

from imgbuild.context import Context
from imgbuild.locking.resolve import check
from imgbuild.pipeline.gate import Outcome, run_gates, tag


def verify(
    context: Context,
    reference: str | None = None,
    *,
    promote: bool = False,
    only: Collection[str] = (),
) -> Outcome:
    """`reference` is the image; without one, the release's tag and else its candidate."""
    recipe = context.recipe
    own = [context.candidate] if promote else [recipe.tag, context.candidate]
    names = [reference] if reference else own
    with context.exclusive():
        lock = context.require_lock()
        image = next(filter(None, map(context.engine.image, names)), None)
        if not image:
            raise context.not_built(f"{context.engine} has no image {' or '.join(names)}")
        findings = (
            ()
            if only
            else tuple(f for f in check(context, lock, frozen=True) if f.level == "error")
        )
        outcome = replace(
            run_gates(context, lock, image, reuse=False, only=only), findings=findings
        )
        return tag(context, outcome) if promote and not only else outcome
