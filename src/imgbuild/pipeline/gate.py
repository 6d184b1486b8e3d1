"""From an image to its tags: the gates, their reports, and what follows from passing."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace

from imgbuild import events
from imgbuild.context import Job
from imgbuild.engine.client import last_line
from imgbuild.engine.image import Image
from imgbuild.errors import Lacking
from imgbuild.findings import Finding, exit_code, verdict
from imgbuild.recipe.lock import Lock
from imgbuild.reports.sbom import sbom
from imgbuild.store.files import write
from imgbuild.verify import tags
from imgbuild.verify.gates import Gatekeeper
from imgbuild.verify.receipt import Receipt


@dataclass(frozen=True)
class Outcome:
    image: Image
    receipt: Receipt
    findings: tuple[Finding, ...] = ()
    tags: tuple[str, ...] = ()
    pushed: tuple[str, ...] = ()
    candidate: str | None = None
    """Where an image that did not pass is kept."""

    @property
    def exit_code(self) -> int:
        return exit_code([self.receipt.exit_code, verdict(self.findings)])


def run_gates(
    job: Job, lock: Lock, image: Image, *, reuse: bool, only: Collection[str] = ()
) -> Outcome:
    receipt = Gatekeeper(job.recipe, lock, image, job.engine, job.store).run(reuse=reuse, only=only)
    if not only:
        folder = job.recipe.workspace.reports(job.recipe.name)
        write(folder / "receipt.json", receipt.model_dump_json(indent=2) + "\n")
        materials = sbom(lock, job.release.name, image.identity)
        write(folder / "sbom.cdx.json", json.dumps(materials, indent=2) + "\n")
    return Outcome(image, receipt)


def tag(job: Job, outcome: Outcome) -> Outcome:
    """Promote an image that has passed. One that has not stays as the candidate."""
    candidate = job.recipe.candidate
    if outcome.exit_code:
        job.engine.tag(outcome.image, candidate)
        return replace(outcome, candidate=candidate)
    written = tags.promote(job.engine, job.store, job.recipe.tag, outcome.image, outcome.receipt)
    job.engine.untag(candidate)
    return replace(outcome, tags=tuple(written))


def push(job: Job, outcome: Outcome, repository: str) -> Outcome:
    """Push the tags that the image has earned, the moving one last."""
    pushed = tuple(f"{repository}:{name.rpartition(':')[2]}" for name in outcome.tags)
    for name in pushed:
        with events.step(f"push {name}"):
            job.engine.tag(outcome.image, name)
            result = job.engine.attempt("push", "--quiet", name)
            if name not in outcome.tags:
                job.engine.untag(name)
            if not result.ok:
                advice = "The image is tagged here. Check 'docker login', and run the build again."
                raise Lacking(f"cannot push {name}: {last_line(result.err)}", advice)
    return replace(outcome, pushed=pushed)
