"""Records the results of one command beside the image, and finds those that it may reuse.

Several commands may gate one image at the same time, from any machine. A failure is sent at once,
and only a command that begins after it can end it.
"""

from collections.abc import Collection, Iterable

from imgbuild.engine.image import LOCK_LABEL
from imgbuild.engine.node import HERE
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.messages import ProbeOutcome
from imgbuild.gating.standing import Standing
from imgbuild.gating.suite import Suite
from imgbuild.image.journal import Journal
from imgbuild.image.receipt import Result
from imgbuild.image.results import Gpus, Measurement, Results


class Ledger:
    def __init__(self, suite: Suite, journal: Journal) -> None:
        self._journal = journal
        self._identity = suite.image.identity
        self._has_its_lock = suite.image.labels.get(LOCK_LABEL) == suite.lock_sha256
        self._standing = Standing.of_gates(suite.recipe, suite.gates, self._identity, journal)
        self.baselines = self._standing.baselines
        self._began = self._standing.results.now()
        self._seen = {one.key for one in self._standing.results.measurements}
        self._holders = {HERE}

    def failed_before(self) -> set[str]:
        """Return the gates whose latest run was a failure when this command began."""
        return {one.gate for one in self._standing.results.latest() if one.has_failed}

    def settled(self, gate: NamedGate, *, is_earned: bool) -> Measurement | None:
        """Return the result that stands whatever the GPU and driver are now.

        That is a number outside its limits, and for an earned tag all that lets the tag stay.
        """
        run = self._standing.verdict(gate, is_earned=is_earned)
        if not (run and gate.is_method_of(run)):
            return None
        is_excused = gate.settings.advisory or (gate.settings.optional and not run.has_run)
        stays = is_earned and (run.result.state == "pass" or is_excused)
        return self._kept(run) if stays or (run.has_failed and run.is_complete) else None

    def reusable(self, gate: NamedGate, gpus: Gpus) -> Measurement | None:
        """Return the gate's complete run on these GPUs and drivers, by the same code."""

        def counts(run: Measurement) -> bool:
            return run.code == gate.code and run.ran_on(gpus, same_image=True)

        run = self._standing.verdict(gate, is_earned=False, counts=counts)
        is_usable = run and run.is_complete and gate.is_method_of(run) and counts(run)
        return self._kept(run) if run and is_usable else None

    def add(
        self, gate: NamedGate, result: Result, gpus: Gpus, outcome: ProbeOutcome | None = None
    ) -> Measurement:
        """Record a gate that has just ended. The texts of `outcome` hold no secret."""
        is_complete = outcome is not None and outcome.state == "pass"
        numbers = self.baselines.numbers(gate, gpus, self._identity) if is_complete else {}
        is_own = self.baselines.is_own(gate, numbers, self._identity)
        has_passed = result.state == "pass"
        # A failure must come after every pass that is known anywhere, whatever the clocks say.
        known = self._standing.results if has_passed else self._journal.results(self._identity)
        run = Measurement(
            result=result,
            method=gate.method,
            files=dict(gate.files),
            code=gate.code,
            gpus=gpus,
            began=self._began,
            ended=max(known.now(), self._began),
            summary=outcome.detail if outcome and is_complete else None,
            ranges={name: tuple(both) for name, both in outcome.ranges.items()} if outcome else {},
            limits=gate.limits,
            is_baseline=has_passed and bool(result.scores) and not is_own,
        )
        self._seen.add(run.key)
        if self._is_fair(gate, has_passed=has_passed):
            self._write(run, at_once=not has_passed or bool(result.scores))
        return run

    def withdraw(self, run: Measurement, result: Result) -> None:
        """Replace a failure with the `not-run` of the shortage that explains it."""
        changed = {"result": result, "summary": None, "judged": run.ended}
        self._write(run.model_copy(update=changed), at_once=True)

    def note_excused(self, gate: NamedGate, result: Result) -> None:
        """Record that a gate could not run, and did not have to."""
        result = result.model_copy(update={"detail": "it did not run when the image was gated"})
        if self._has_its_lock:
            run = Measurement(result=result, method=gate.method, files=dict(gate.files))
            self._write(run, at_once=False)

    def also_on(self, nodes: Iterable[str]) -> None:
        """Keep the results on some nodes too, which have been sent the image."""
        self._holders |= self._journal.use(nodes).keys()

    def close(self) -> Collection[str]:
        """Send all results. Return the gates that another command has failed meanwhile."""
        results = self._journal.share(self._standing.results, self._holders, required=False)
        others = (one for one in results.latest() if one.key not in self._seen)
        return {one.gate for one in others if one.has_failed}

    def _is_fair(self, gate: NamedGate, *, has_passed: bool) -> bool:
        """Return whether a result says something about the image, which may be of an earlier lock.

        Such an image must fail the gates that compare it with the lock, and may fail a new one.
        """
        if self._has_its_lock:
            return True
        if gate.is_default or gate.probe in ("identity", "reuse"):
            return False
        return has_passed or any(map(gate.is_method_of, self._standing.results.of_gate(gate.name)))

    def _kept(self, run: Measurement) -> Measurement:
        """Record a run that new limits have judged again."""
        if run.judged >= self._began:
            self._write(run, at_once=False)
        return run

    def _write(self, run: Measurement, *, at_once: bool) -> None:
        record = Results(subject=self._identity).adding(run)
        if at_once:
            self._journal.share(record, self._holders, required=False)
        else:
            self._journal.keep(record)
