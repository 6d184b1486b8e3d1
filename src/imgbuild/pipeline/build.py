"""A build, from the release file to the tag."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from imgbuild import events
from imgbuild.context import Job
from imgbuild.engine.image import Image
from imgbuild.findings import Findings
from imgbuild.locking.resolve import locked_plan, prepare
from imgbuild.locking.resolver import Prepared
from imgbuild.pipeline import last_build
from imgbuild.pipeline.assemble import Options, assemble
from imgbuild.pipeline.gate import Outcome, push, run_gates, tag
from imgbuild.pipeline.inputs import fetch_packages
from imgbuild.recipe.lock import Lock


def build(
    job: Job, options: Options, *, frozen: bool = False, push_to: str | None = None
) -> Outcome:
    with job.exclusive():
        lock, image = candidate(job, options, frozen=frozen)
        outcome = run_gates(job, lock, image, reuse=True)
        outcome = tag(job, outcome)
        return push(job, outcome, push_to) if push_to else outcome


def candidate(job: Job, options: Options, *, frozen: bool) -> tuple[Lock, Image]:
    """The image that the release describes, with no gate run yet."""
    last, fingerprint = last_build.recall(job), last_build.fingerprint(job)
    if not options.cache_to and (image := last_build.unchanged_image(job, last, fingerprint)):
        events.note("nothing has changed since the last build")
        return job.require_lock(), image
    plan = locked_plan(job, preflight(job), frozen=frozen)
    forecast = last_build.announce(job, plan.lock, last)
    fetch_packages(job, plan.lock)
    image = assemble(job, plan, job.recipe.candidate, options, forecast)
    last_build.remember(job, plan.lock, fingerprint, image)
    return plan.lock, image


def preflight(job: Job) -> Prepared:
    """All that `check` finds, and an engine that is missing, in one report."""
    found = Findings()
    with ThreadPoolExecutor(1) as meanwhile:
        asked = meanwhile.submit(found.attempt, "engine", job.engine.require)
        prepared = prepare(job)
        asked.result()
    return replace(prepared, findings=prepared.findings + found.all())
