"""Runs an image's gates, writes their reports, and tags and pushes it if they pass."""

import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.findings import Finding, exit_code, verdict
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.compression import compressed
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
from imgbuild.recipe.lock import Lock
from imgbuild.store.files import write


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


def gate_runner(context: Context, lock: Lock, image: Image) -> GateRunner:
    on_cluster = partial(cluster.serve, context, image)
    return GateRunner(
        context.recipe,
        lock,
        image,
        context.engine,
        context.store,
        context.offline,
        serve=on_cluster,
    )


def mention_missing_baselines(context: Context) -> None:
    """Warn before the compile. It is not an error, since the gate may run on another machine."""
    gates = {name: gate for name, gate in context.release.gates.items() if gate.scores}
    for name, gate in gates.items():
        scores = Scores(
            context.recipe, context.engine, context.store, Payload.of(context.recipe.workspace)
        )
        try:
            scores.baselines(name, gate)
        except CheckFailed as error:
            events.warn(
                Warn.GATED_LATER,
                f"the gate {name} cannot pass here: {error.message}. {error.advice}",
            )


def run_gates(
    context: Context,
    lock: Lock,
    image: Image,
    *,
    reuse: bool,
    only: Collection[str] = (),
    rendering: Rendering | None = None,
    promoting: bool = False,
) -> Outcome:
    """With the `rendering` that the image was built from, unchanged layers are skipped."""
    engine = context.engine
    runner = replace(gate_runner(context, lock, image), promoting=promoting)
    if rendering:
        runner = replace(runner, top_layers=partial(read_listings, engine, image, rendering))

    def run() -> Receipt:
        receipt = runner.run(reuse=reuse, only=only)
        if image.labels.get(LOCK_LABEL) == lock.sha256:
            runner.verdicts.note(receipt, context.recipe.gates_for(lock=lock))
        return receipt

    if only:
        return Outcome(image, run())
    with ThreadPoolExecutor(1) as meanwhile:
        system = meanwhile.submit(system_of, engine, image, context.store)
        receipt = run()
    folder = context.recipe.reports
    write(folder / "summary.md", summary(receipt.model_dump()))
    write(folder / "receipt.json", receipt.model_dump_json(indent=2) + "\n")
    materials = sbom(lock, context.release.name, image.identity, system.result())
    write(folder / "sbom.cdx.json", json.dumps(materials, indent=2) + "\n")
    return Outcome(image, receipt)


def tag(context: Context, outcome: Outcome) -> Outcome:
    """Promote an image that has passed. One that has not stays as the candidate."""
    candidate = context.candidate
    if outcome.exit_code:
        context.engine.tag(outcome.image, candidate)
        return replace(outcome, candidate=candidate)
    written = tags.promote(context, outcome.image, outcome.receipt)
    context.engine.discard(candidate)
    return replace(outcome, tags=tuple(written))


def push(context: Context, outcome: Outcome, repositories: Sequence[str]) -> Outcome:
    """Push the image's release tags to each repository, the moving ones last."""
    pushed = tuple(
        f"{to}:{name.rpartition(':')[2]}" for name in outcome.tags for to in repositories
    )
    if not pushed:
        return outcome
    log = context.recipe.workspace.log(context.recipe.name, "push")
    with (
        context.store.scratch() as scratch,
        compressed(context.engine, outcome.image, scratch, log) as image,
    ):
        for name in pushed:
            _push(context.engine, image, name)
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
