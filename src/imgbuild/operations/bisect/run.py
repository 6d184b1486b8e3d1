"""Builds and tests points between two ends, until the change that fails is found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
from imgbuild.engine.image import Image
from imgbuild.gating.payload import Payload
from imgbuild.inputs.lock_file import accept
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.operations.bisect import search
from imgbuild.operations.bisect.changes import Change, Differences, Draft, file_of
from imgbuild.operations.bisect.search import Verdict
from imgbuild.operations.bisect.sides import TRIAL, Side, recipes_and_locks, side_of
from imgbuild.pipeline.assemble import Options
from imgbuild.pipeline.build import candidate
from imgbuild.pipeline.gate import run_gates
from imgbuild.pipeline.task import Task
from imgbuild.recipe import variation
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_SKIP = 125


@dataclass(frozen=True)
class Test:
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
) -> Result:
    (old, old_lock), (new, new_lock) = recipes_and_locks(workspace, names)
    for gate in set(test.gates) - {"settings", *new.gates}:
        raise BadInput(f"{new.name} has no gate '{gate}'", did_you_mean(gate, new.gates))
    task = Task(replace(new, trial=TRIAL), store, Engine())
    with task.writing_candidate():
        task.engine.require()
        good = side_of(replace(task, recipe=old), old_lock, new)
        bad = side_of(replace(task, recipe=new), new_lock, old)
        return _Bisection(task, Differences(good, bad, task.origins.remotes), test, options).run(
            restart=restart
        )


@dataclass
class _Bisection:
    task: Task
    differences: Differences
    test: Test
    options: Options
    changes: list[Change] = field(default_factory=list)
    steps: dict[int, Step] = field(default_factory=dict)

    def run(self, *, restart: bool) -> Result:
        store = self.task.store
        self.changes = self.differences.all()
        self.changes += self._rest()
        if not self.changes:
            raise BadInput("the two ends build the same image, so there is nothing to bisect")
        key = self._key()
        if saved := None if restart else store.recall(_STEPS, key):
            self.steps = {step.point: step for step in saved}
            events.note(f"resuming after {plural(len(saved), 'step')}; --restart starts over")
        compiles = [change.compiles for change in self.changes]
        self._announce(compiles)

        def take(point: int) -> Step:
            step = self.steps[point] = self.steps.get(point) or self._step(point)
            store.remember(_STEPS, key, list(self.steps.values()))
            return step

        for end, expected in ((len(compiles), "bad"), (0, "good")):
            if (step := take(end)).verdict != expected:
                store.forget(_STEPS, key)
                found = "cannot be tested" if step.verdict == "skip" else f"is {step.verdict}"
                raise CheckFailed(
                    f"the {expected} end {found}: {step.detail}", "Check the test and both ends."
                )
        while (point := search.next_point(self._verdicts, compiles)) is not None:
            take(point)
        suspects = self._between(*search.bounds(self._verdicts))
        store.forget(_STEPS, key)
        return Result(suspects, list(self.steps.values()), len(self.changes))

    @property
    def _verdicts(self) -> dict[int, Verdict]:
        return {point: step.verdict for point, step in self.steps.items()}

    def _key(self) -> str:
        sides = (self.differences.good, self.differences.bad)
        probes = Payload.of(self.task.recipe.workspace).digest() if self.test.gates else None
        return digest(
            [(side.data, side.lock.sha256) for side in sides],
            [*self.test.gates],
            self.test.command,
            probes,
        )

    def _announce(self, compiles: list[bool]) -> None:
        steps = plural(search.steps_for(len(compiles)), "step")
        count = plural(len(compiles), "change")
        most = plural(search.most_compiles(compiles), "compile")
        events.note(f"{count}: both ends, then at most {steps} with at most {most}")

    def _rest(self) -> list[Change]:
        """A final change for any remaining difference, such as the order of patches."""
        bad = self.differences.bad
        try:
            lock = (
                self._mixed(self.changes).resolved.valid_lock().model_copy(update={"trial": None})
            )
            left = [
                change.subject
                for change in compare_locks(lock, bad.lock)
                if change.subject != "lock"
            ]
        except Error as error:
            left = [error.message]
        return [Change("other", "", "", ", ".join(left), True, lambda _: None)] if left else []

    def _point(self, point: int) -> _Point:
        if point == len(self.changes):
            bad = self.differences.bad
            return self._resolved(Draft(bad.data, bad.lock), bad, self.changes)
        if point == 0:
            return self._resolved(self.differences.start(), self.differences.good, [])
        return self._mixed(self.changes[:point])

    def _mixed(self, changes: list[Change]) -> _Point:
        """If a patch or merge no longer applies, take the bad end's version of it early."""
        draft = self.differences.start()
        for change in changes:
            change.apply(draft)
        point = self._resolved(draft, self.differences.bad, changes)
        failed = {
            finding.subject for finding in point.resolved.findings if finding.level == "error"
        }
        waiting = (change for change in self.changes if change not in changes)
        if early := [c for c in waiting if f"{c.owner} {c.kind} {c.name}" in failed]:
            return self._mixed([*changes, *early])
        return point

    def _resolved(self, draft: Draft, side: Side, changes: list[Change]) -> _Point:
        recipe = replace(self.task.recipe, workspace=side.recipe.workspace)
        task = replace(self.task, recipe=variation.varied(recipe, draft.data, TRIAL))
        return _Point(task, resolve(task.origins, draft.lock), changes)

    def _between(self, good: int, bad: int) -> list[Change]:
        """The resolver may have moved a package with another change, or held it back."""
        before = self._point(good)
        after = self._point(bad)
        old, new = (point.resolved.valid_lock().wheels for point in (before, after))

        def differs(change: Change) -> bool:
            if change.kind == "package":
                return file_of(old.get(change.name)) != file_of(new.get(change.name))
            return (change in before.changes) != (change in after.changes)

        return list(filter(differs, self.changes)) or self.changes[good:bad]

    def _step(self, number: int) -> Step:
        ends = {0: "the good end", len(self.changes): "the bad end"}
        what = ends.get(number) or f"up to {self.changes[number - 1]}"
        events.note(f"step {len(self.steps) + 1}: {what}")
        try:
            point = self._point(number)
            accept(point.resolved, frozen=False)
            rendering = point.task.render(point.resolved)
            image = candidate(point.task, rendering, self.options)
        except (BadInput, BuildFailed, CheckFailed, ReleaseErrors) as error:
            if error.exit_code == MissingResource.exit_code:
                raise
            step = Step(number, "skip", f"it does not build: {error.message}")
        else:
            try:
                step = Step(number, *self._tested(point.task, rendering.plan.lock, image))
            finally:
                self.task.engine.discard(self.task.candidate)
        events.note(f"step {len(self.steps) + 1}: {step.verdict}: {step.detail}")
        return step

    def _tested(self, task: Task, lock: Lock, image: Image) -> tuple[Verdict, str]:
        if self.test.command:
            return _run_command(self.test.command, task.candidate)
        results = run_gates(task, lock, image, reuse=False, only=self.test.gates).receipt.gates
        chosen = [result for result in results if result.gate in self.test.gates]
        if not_run := next((result for result in chosen if result.state == "not-run"), None):
            message = f"the gate {not_run.gate} cannot run: {not_run.detail}"
            raise MissingResource(message, "Fix that, and run this again to resume.")
        failed = [result for result in chosen if result.state != "pass"]
        detail = "; ".join(f"{result.gate}: {result.detail}" for result in failed or chosen)
        return "bad" if failed else "good", detail


def _run_command(command: str, image: str) -> tuple[Verdict, str]:
    """With the exit codes of `git bisect run`. Its output goes where progress does."""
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
    return "good" if code == 0 else "skip" if code == _SKIP else "bad", detail
