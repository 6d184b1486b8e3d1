"""Builds and tests points between two ends, until the change that fails is found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from imgbuild.core import events, process
from imgbuild.core.display import plural
from imgbuild.core.errors import (
    BadInput,
    BuildFailed,
    CheckFailed,
    Error,
    MissingResource,
    did_you_mean,
)
from imgbuild.core.findings import ReleaseErrors
from imgbuild.core.hashing import digest
from imgbuild.engine.client import Engine
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.fleet.reservation import check_offer
from imgbuild.gating.definition import NamedGate, define_gates
from imgbuild.gating.payload import Payload
from imgbuild.gating.standing import Standing
from imgbuild.gating.suite import SETTINGS_GATE
from imgbuild.image import receipt
from imgbuild.inputs.lock_file import accept
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.operations.bisect import search
from imgbuild.operations.bisect.changes import Change, Differences, Draft, file_of
from imgbuild.operations.bisect.search import Verdict
from imgbuild.operations.bisect.sides import TRIAL, Side, recipes_and_locks, side_of
from imgbuild.pipeline.assemble import Options
from imgbuild.pipeline.build import build_candidate
from imgbuild.pipeline.gate import run_gates
from imgbuild.pipeline.task import Task
from imgbuild.recipe import variation
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_SKIP_EXIT_CODE = 125


@dataclass(frozen=True)
class Test:
    """What decides whether a point is good: some gates, or a shell command."""

    gates: Sequence[str] = ()
    command: str | None = None


class Step(NamedTuple):
    point: int
    verdict: Verdict
    detail: str


_STEPS = Durable("bisections", list[Step])


@dataclass(frozen=True)
class Result:
    suspects: list[Change]
    """The culprit alone, or the smallest set that could not be separated."""
    steps: list[Step]
    changes: int


@dataclass(frozen=True)
class _Point:
    """The trial at one point between the ends, resolved and ready to build."""

    task: Task
    resolved: Resolved
    changes: list[Change]
    """The changes that are actually applied at this point."""


def bisect(
    workspace: Workspace,
    store: Store,
    names: tuple[str, str],
    test: Test,
    options: Options,
    *,
    restart: bool,
    cluster: tuple[str, ...] = (),
) -> Result:
    """Find the change between the good and the bad end in `names` that fails a test.

    An interrupted run is resumed, unless `restart` is given.
    """
    (old, old_lock), (new, new_lock) = recipes_and_locks(workspace, names)
    for gate in set(test.gates) - {SETTINGS_GATE, *new.gates}:
        raise BadInput(f"{new.name} has no gate '{gate}'", did_you_mean(gate, new.gates))
    task = Task(replace(new, trial=TRIAL), store, Engine(), cluster=cluster)
    if cluster:
        check_offer(new, cluster)
    with task.writing_candidate():
        task.engine.require()
        good = side_of(replace(task, recipe=old), old_lock, new)
        bad = side_of(replace(task, recipe=new), new_lock, old)
        differences = Differences(good, bad, task.origins.remotes)
        return _Bisection(task, differences, test, options, restart).run()


@dataclass
class _Bisection:
    task: Task
    differences: Differences
    test: Test
    options: Options
    restart: bool
    """Nothing that was measured before is used."""
    changes: list[Change] = field(default_factory=list)
    steps: dict[int, Step] = field(default_factory=dict)

    def run(self) -> Result:
        """Test both ends, and then search between them. Each step is saved, for resuming."""
        store = self.task.store
        self.changes = self.differences.all()
        self.changes += self._remaining_change()
        if not self.changes:
            raise BadInput("the two ends build the same image, so there is nothing to bisect")
        key = self._key()
        if saved := None if self.restart else store.recall(_STEPS, key):
            self.steps = {step.point: step for step in saved}
            events.note(f"resuming after {plural(len(saved), 'step')}; --restart starts over")
        compiles = [change.compiles for change in self.changes]
        self._announce(compiles)

        def take(point: int) -> Step:
            step = self.steps[point] = self.steps.get(point) or self._run_step(point)
            store.remember(_STEPS, key, list(self.steps.values()))
            return step

        for end, expected in ((len(compiles), "bad"), (0, "good")):
            if (step := take(end)).verdict != expected:
                store.forget(_STEPS, key)
                problem = "cannot be tested" if step.verdict == "skip" else f"is {step.verdict}"
                message = f"the {expected} end {problem}: {step.detail}"
                raise CheckFailed(message, "Check the test and both ends.")
        while (point := search.next_point(self._verdicts, compiles)) is not None:
            take(point)
        suspects = self._suspects(*search.bounds(self._verdicts))
        store.forget(_STEPS, key)
        return Result(suspects, list(self.steps.values()), len(self.changes))

    @property
    def _verdicts(self) -> dict[int, Verdict]:
        return {point: step.verdict for point, step in self.steps.items()}

    @cached_property
    def _gates(self) -> dict[str, NamedGate]:
        recipe = self.task.recipe
        return define_gates(recipe, self.differences.bad.lock, Payload.of(recipe.workspace))

    def _key(self) -> str:
        """Return the key of the saved steps, which hold only for the same ends and test."""
        sides = (self.differences.good, self.differences.bad)
        gates = [self._gates[name].definition for name in self.test.gates if name in self._gates]
        return digest(
            [(side.data, side.lock.sha256) for side in sides],
            [*self.test.gates],
            self.test.command,
            gates,
        )

    def _announce(self, compiles: list[bool]) -> None:
        steps = plural(search.steps_for(len(compiles)), "step")
        count = plural(len(compiles), "change")
        most = plural(search.most_compiles(compiles), "compile")
        events.note(f"{count}: both ends, then at most {steps} with at most {most}")

    def _remaining_change(self) -> list[Change]:
        """Return a last change for any difference that remains, such as the order of patches."""
        bad = self.differences.bad
        try:
            lock = self._point_with(self.changes).resolved.valid_lock()
            changes = compare_locks(lock.model_copy(update={"trial": None}), bad.lock)
            left = [change.subject for change in changes if change.subject != "lock"]
        except Error as error:
            left = [error.message]
        return [Change("other", "", "", ", ".join(left), True, lambda _: None)] if left else []

    def _point(self, point: int) -> _Point:
        if point == len(self.changes):
            bad = self.differences.bad
            return self._resolve_draft(Draft(bad.data, bad.lock), bad, self.changes)
        if point == 0:
            return self._resolve_draft(self.differences.start(), self.differences.good, [])
        return self._point_with(self.changes[:point])

    def _point_with(self, changes: list[Change]) -> _Point:
        """Return the good end with some changes applied.

        If a patch or merge then no longer applies, the bad end's version of it is taken early.
        """
        draft = self.differences.start()
        for change in changes:
            change.apply(draft)
        point = self._resolve_draft(draft, self.differences.bad, changes)
        failed = {
            finding.subject for finding in point.resolved.findings if finding.level == "error"
        }
        waiting = (change for change in self.changes if change not in changes)
        if early := [c for c in waiting if f"{c.owner} {c.kind} {c.name}" in failed]:
            return self._point_with([*changes, *early])
        return point

    def _resolve_draft(self, draft: Draft, side: Side, changes: list[Change]) -> _Point:
        recipe = replace(self.task.recipe, workspace=side.recipe.workspace)
        task = replace(self.task, recipe=variation.varied(recipe, draft.data, TRIAL))
        return _Point(task, resolve(task.origins, draft.lock), changes)

    def _suspects(self, good: int, bad: int) -> list[Change]:
        """Return the changes that really differ between a good point and a bad one.

        The resolver may have moved a package with another change, or held it back.
        """
        before = self._point(good)
        after = self._point(bad)
        old, new = (point.resolved.valid_lock().wheels for point in (before, after))

        def differs(change: Change) -> bool:
            if change.kind == "package":
                return file_of(old.get(change.name)) != file_of(new.get(change.name))
            return (change in before.changes) != (change in after.changes)

        return list(filter(differs, self.changes)) or self.changes[good:bad]

    def _run_step(self, number: int) -> Step:
        """Build and test one point. A point that does not build is skipped."""
        ends = {0: "the good end", len(self.changes): "the bad end"}
        what = ends.get(number) or f"up to {self.changes[number - 1]}"
        events.note(f"step {len(self.steps) + 1}: {what}")
        if number in ends and (known := self._known_end(number)):
            events.note(f"step {len(self.steps) + 1}: {known.verdict}: {known.detail}")
            return known
        try:
            point = self._point(number)
            accept(point.resolved, frozen=False)
            rendering = point.task.render(point.resolved)
            image = build_candidate(point.task, rendering, self.options)
        except (BadInput, BuildFailed, CheckFailed, ReleaseErrors) as error:
            if error.exit_code == MissingResource.exit_code:
                raise
            step = Step(number, "skip", f"it does not build: {error.message}")
        else:
            try:
                step = Step(number, *self._test_image(point.task, rendering.plan.lock, image))
            finally:
                self.task.engine.discard(self.task.candidate)
        events.note(f"step {len(self.steps) + 1}: {step.verdict}: {step.detail}")
        return step

    def _known_end(self, number: int) -> Step | None:
        """Return an end's step, if the release's own image has been through the same gates."""
        gates = {name: self._gates[name] for name in self.test.gates if name in self._gates}
        if self.restart or not gates or len(gates) < len({*self.test.gates}):
            return None
        side = self.differences.bad if number else self.differences.good
        task = replace(self.task, recipe=replace(side.resolved.recipe, trial=None))
        if not (resolved := resolve(task.origins, side.lock)).is_valid:
            return None
        images = task.engine.images(f"label={KEY_LABEL}={task.render(resolved).key}")
        for image in (image for image in images if not task.engine.is_derived(image)):
            standing = Standing.of_gates(self.task.recipe, gates, image.identity, self.task.journal)
            runs = [(gate, standing.verdict(gate, is_earned=False)) for gate in gates.values()]
            # An error may be the machine's, so only the probe's own verdicts count.
            results = [run.result for gate, run in runs if run and gate.is_method_of(run)]
            if sum(result.state in ("pass", "fail") for result in results) == len(gates):
                verdict, detail = _verdict_of(results)
                return Step(number, verdict, f"{detail} (from the receipt)")
        return None

    def _test_image(self, task: Task, lock: Lock, image: Image) -> tuple[Verdict, str]:
        if self.test.command:
            return _run_command(self.test.command, task.candidate)
        results = run_gates(
            task, lock, image, reuse=not self.restart, only=self.test.gates
        ).receipt.gates
        chosen = [result for result in results if result.gate in self.test.gates]
        if not_run := next((result for result in chosen if result.state == "not-run"), None):
            message = f"the gate {not_run.gate} cannot run: {not_run.detail}"
            raise MissingResource(message, "Fix that, and run this again to resume.")
        return _verdict_of(chosen)


def _verdict_of(results: Sequence[receipt.Result]) -> tuple[Verdict, str]:
    failed = [result for result in results if result.state != "pass"]
    detail = "; ".join(f"{result.gate}: {result.detail}" for result in failed or results)
    return "bad" if failed else "good", detail


def _run_command(command: str, image: str) -> tuple[Verdict, str]:
    """Run the test command, and read its exit code as `git bisect run` does.

    Its output is shown as progress.
    """
    env = {**os.environ, "IMGBUILD_IMAGE": image}
    with process.spawn(
        ["bash", "-c", command], env=env, stderr=process.STDOUT, detached=True
    ) as child:
        assert child.stdout
        for line in child.stdout:
            events.note(line.decode(errors="replace").rstrip())
        code = child.wait()
    detail = f"the command exited with status {code}"
    if not 0 <= code < 128:
        raise CheckFailed(f"{detail}, which stops a bisection", "Run this again to resume.")
    return "good" if code == 0 else "skip" if code == _SKIP_EXIT_CODE else "bad", detail
