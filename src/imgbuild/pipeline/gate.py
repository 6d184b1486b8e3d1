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
from imgbuild.engine.node import HERE
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.baselines import Baselines
from imgbuild.gating.flow import Request, gate_image
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.reports import sbom_text, write_reports
from imgbuild.gating.server import Nodes
from imgbuild.gating.suite import Suite
from imgbuild.image import jit, tags
from imgbuild.image.history import Move
from imgbuild.image.moves import engine_id, move_tag, move_to
from imgbuild.image.receipt import Receipt
from imgbuild.image.results import Results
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
    """Where an image that did not get the tag is kept."""
    rollback: Move | None = None
    """The rollback that keeps the tag from an image that has passed."""

    @property
    def exit_code(self) -> int:
        return exit_code([self.receipt.exit_code, verdict(self.findings)])


def mention_missing_baselines(task: Task) -> None:
    """Warn of each unknown baseline before the build."""
    baselines = Baselines.of(task.recipe, task.journal)
    for name, gate in baselines.gates.items():
        try:
            baselines.numbers(gate, None, None)
        except CheckFailed as error:  # It is no error, since it may be measured meanwhile.
            message = f"the gate {name} cannot pass yet: {error.message}. {error.advice}"
            events.warn(Warn.GATED_LATER, message)


def run_gates(
    task: Task,
    lock: Lock,
    image: Image,
    *,
    reuse: bool,
    is_earned: bool = False,
    only: Collection[str] = (),
    promoting: bool = False,
) -> Outcome:
    """Run an image's gates. The reports are written only if all gates were asked for."""
    engine, store = task.engine, task.store
    suite = Suite.of(task.recipe, lock, image)
    ledger = Ledger(suite, task.journal)
    reserve = partial(_reserve, task, image)
    request = Request(reuse, is_earned, only, task.offline, promoting, reserve)
    if only:
        return Outcome(image, gate_image(suite, ledger, engine, store, request))
    with ThreadPoolExecutor(1) as meanwhile:
        sbom = meanwhile.submit(sbom_text, suite, engine, store)
        receipt = gate_image(suite, ledger, engine, store, request)
    write_reports(task.recipe, receipt, sbom.result(), store)
    return Outcome(image, receipt)


def _reserve(task: Task, image: Image, name: str, gate: Gate) -> AbstractContextManager[Nodes]:
    from imgbuild.fleet.reservation import reserve  # It is slow to import.

    return reserve(task.recipe, task.journal, image, task.cluster, name, gate)


def is_earned(task: Task, image: Image, *, again: bool) -> bool:
    """Return whether no tag is about to be given to an image: it has it, or was rolled back."""
    history = task.journal.history(task.recipe.tag)
    if image.identity in history.state().rolled_back:
        return not again
    holder = task.engine.image(task.recipe.tag)
    return bool(holder and holder.identity == image.identity and history.has(image.identity))


def tag(task: Task, outcome: Outcome, *, again: bool) -> Outcome:
    """Tag an image that has passed, unless it was rolled back. Any other stays as the candidate."""
    recipe, engine, journal, image = task.recipe, task.engine, task.journal, outcome.image
    candidate = task.candidate
    if outcome.exit_code or outcome.receipt.identity != image.identity:
        engine.tag(image, candidate)
        return replace(outcome, candidate=candidate)
    tags.refuse_trial(image)
    with task.writing_tags():
        history = journal.history(recipe.tag)
        if not again and (rollback := history.state().rolled_back.get(image.identity)):
            engine.tag(image, candidate)
            return replace(outcome, candidate=candidate, rollback=rollback)
        holder = engine.image(recipe.tag)
        is_new = not holder or holder.identity != image.identity
        journal.share(Results(subject=image.identity), [HERE])
        if holder and is_new:
            tags.warn_of_takeover(recipe, task.store, holder, history)
        move = move_to(journal, recipe.tag, history, image, again=again, here=engine_id(engine))
        move_tag(journal, recipe.tag, history, move, {HERE: image})
        tags.note_workspace(recipe, task.store, image)
    engine.discard(candidate)
    if jit.folders_of(image) and (is_new or not jit.Volume.of(engine, image).exists()):
        install_cache(recipe, task.store, HERE, engine, image)
    return replace(outcome, tags=(tags.immutable(recipe.tag, image.identity), recipe.tag))
