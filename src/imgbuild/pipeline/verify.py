"""The pins against the lock, an image against the lock, and then its gates, all afresh."""

from collections.abc import Collection
from dataclasses import replace

from imgbuild.context import Job
from imgbuild.locking.resolve import check
from imgbuild.pipeline.gate import Outcome, run_gates, tag


def verify(
    job: Job, reference: str | None = None, *, promote: bool = False, only: Collection[str] = ()
) -> Outcome:
    """`reference` is the image; without one, the release's tag and else its candidate."""
    recipe = job.recipe
    own = [recipe.candidate] if promote else [recipe.tag, recipe.candidate]
    names = [reference] if reference else own
    with job.exclusive():
        lock = job.require_lock()
        image = next(filter(None, map(job.engine.image, names)), None)
        if not image:
            raise job.not_built(f"{job.engine} has no image {' or '.join(names)}")
        findings = () if only else tuple(f for f in check(job, frozen=True) if f.level == "error")
        outcome = replace(run_gates(job, lock, image, reuse=False, only=only), findings=findings)
        return tag(job, outcome) if promote and not only else outcome
