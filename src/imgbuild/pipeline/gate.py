"""Runs an image's gates, writes their reports, and tags it if they pass."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Finding, exit_code, verdict
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.image import Image
from imgbuild.gating.flow import Request, gate_image
from imgbuild.gating.payload import Payload
from imgbuild.gating.reports import sbom_text, write_reports
from imgbuild.gating.scores import Scores
from imgbuild.gating.server import Server
from imgbuild.gating.suite import Suite
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import tags
from imgbuild.image.receipt import Receipt
from imgbuild.pipeline.task import Task
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.lock import Lock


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


def mention_missing_baselines(task: Task) -> None:
    """Warn of each unknown baseline. It is no error, since the gate may run on another machine."""
    gates = {name: gate for name, gate in task.release.gates.items() if gate.scores}
    for name, gate in gates.items():
        scores = Scores(task.recipe, task.engine, task.store, Payload.of(task.recipe.workspace))
        try:
            scores.baselines(name, gate)
        except CheckFailed as error:
            events.warn(
                Warn.GATED_LATER,
                f"the gate {name} cannot pass here: {error.message}. {error.advice}",
            )


def run_gates(
    task: Task,
    lock: Lock,
    image: Image,
    *,
    reuse: bool,
    only: Collection[str] = (),
    promoting: bool = False,
) -> Outcome:
    """Run an image's gates. The reports are written only if all gates were asked for."""
    engine, store = task.engine, task.store
    suite = Suite.of(task.recipe, lock, image)
    verdicts = Verdicts.of(task.recipe, store, image.identity, suite.payload)
    request = Request(reuse, only, task.offline, promoting, partial(_serve, task, image))
    if only:
        return Outcome(image, gate_image(suite, verdicts, engine, store, request))
    with ThreadPoolExecutor(1) as meanwhile:
        sbom = meanwhile.submit(sbom_text, suite, engine, store)
        receipt = gate_image(suite, verdicts, engine, store, request)
    write_reports(task.recipe, receipt, sbom.result(), store)
    return Outcome(image, receipt)


def _serve(task: Task, image: Image, name: str, gate: Gate) -> AbstractContextManager[Server]:
    from imgbuild.fleet.cluster import serve  # It is slow to import, and few releases need it.

    return serve(task.recipe, task.engine, task.store, image, name, gate, offline=task.offline)


def tag(task: Task, outcome: Outcome) -> Outcome:
    """Promote an image that has passed. One that has not stays as the candidate."""
    candidate = task.candidate
    if outcome.exit_code:
        task.engine.tag(outcome.image, candidate)
        return replace(outcome, candidate=candidate)
    with task.writing_tags():
        written = tags.promote(task.recipe, task.engine, task.store, outcome.image, outcome.receipt)
    task.engine.discard(candidate)
    return replace(outcome, tags=tuple(written))
