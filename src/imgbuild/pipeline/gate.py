"""Runs an image's gates, writes their reports, and tags it if they pass."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.core.files import write
from imgbuild.core.findings import Finding, exit_code, verdict
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.image import LOCK_LABEL, Image
from imgbuild.fleet import cluster
from imgbuild.gating.layers import read_listings
from imgbuild.gating.payload import Payload
from imgbuild.gating.runner import GateRunner
from imgbuild.gating.scores import Scores
from imgbuild.gating.summary import summary
from imgbuild.image import tags
from imgbuild.image.receipt import Receipt
from imgbuild.image.sbom import sbom
from imgbuild.image.system import system_of
from imgbuild.pipeline.task import Task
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


def gate_runner(task: Task, lock: Lock, image: Image) -> GateRunner:
    on_cluster = partial(
        cluster.serve, task.recipe, task.engine, task.store, image, offline=task.offline
    )
    return GateRunner(
        task.recipe,
        lock,
        image,
        task.engine,
        task.store,
        task.offline,
        serve=on_cluster,
    )


def mention_missing_baselines(task: Task) -> None:
    """Warn before the compile. It is not an error, since the gate may run on another machine."""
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
    rendering: Rendering | None = None,
    promoting: bool = False,
) -> Outcome:
    """With the `rendering` that the image was built from, unchanged layers are skipped."""
    engine = task.engine
    runner = replace(gate_runner(task, lock, image), promoting=promoting)
    if rendering:
        runner = replace(runner, top_layers=partial(read_listings, engine, image, rendering))

    def run() -> Receipt:
        receipt = runner.run(reuse=reuse, only=only)
        if image.labels.get(LOCK_LABEL) == lock.sha256:
            runner.verdicts.note(receipt, task.recipe.gates_for(lock=lock))
        return receipt

    if only:
        return Outcome(image, run())
    with ThreadPoolExecutor(1) as meanwhile:
        system = meanwhile.submit(system_of, engine, image, task.store)
        receipt = run()
    folder = task.recipe.reports
    write(folder / "summary.md", summary(receipt.model_dump()))
    write(folder / "receipt.json", receipt.model_dump_json(indent=2) + "\n")
    materials = sbom(lock, task.release.name, image.identity, system.result())
    write(folder / "sbom.cdx.json", json.dumps(materials, indent=2) + "\n")
    return Outcome(image, receipt)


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
