"""Says what an image's recorded results mean for its gates as they are now defined."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from imgbuild.core.errors import CheckFailed
from imgbuild.gating import scores
from imgbuild.gating.baselines import Baselines
from imgbuild.gating.definition import NamedGate, define_gates
from imgbuild.gating.older import results_with_older
from imgbuild.gating.payload import Payload
from imgbuild.image.journal import Journal
from imgbuild.image.results import Measurement, Results, latest_of
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock


@dataclass(frozen=True)
class Standing:
    gates: Mapping[str, NamedGate]
    results: Results
    baselines: Baselines

    @classmethod
    def of(cls, recipe: Recipe, lock: Lock | None, identity: str, journal: Journal) -> "Standing":
        gates = define_gates(recipe, lock, Payload.of(recipe.workspace))
        return cls.of_gates(recipe, gates, identity, journal)

    @classmethod
    def of_gates(
        cls, recipe: Recipe, gates: Mapping[str, NamedGate], identity: str, journal: Journal
    ) -> "Standing":
        results = results_with_older(journal, identity, recipe, gates)
        return cls(gates, results, Baselines(recipe, gates, journal))

    def verdict(
        self,
        gate: NamedGate,
        *,
        is_earned: bool,
        counts: Callable[[Measurement], bool] = lambda _: True,
    ) -> Measurement | None:
        """Return the measurement that decides a gate, judged by the gate's present limits.

        A failure decides until a later run passes, whatever its definition and GPU were. Otherwise
        only a run of this definition that `counts` does. With `is_earned`, a pass stays one while
        its limits are the same, even if its baseline moves.
        """
        runs = self.results.of_gate(gate.name)
        for one in latest_of(runs):
            if one.has_failed and not (one.is_complete and gate.is_method_of(one)):
                return one
        same = [one for one in runs if gate.is_method_of(one) and counts(one)]
        if not (latest := latest_of(same)):
            return next((one for one in same if not one.result.blocking), None)
        judged = [self._judged_again(gate, one, is_earned=is_earned) for one in latest]
        if failures := [one for one in judged if one and one.has_failed]:
            return failures[-1]
        return judged[-1] if all(judged) else None

    def objections(self, *, is_current: bool, skip: Collection[str] = ()) -> Iterator[str]:
        """Yield each reason not to send the image to a node.

        `is_current` says that it was built from the present lock. Another image passed the gates
        of its time, so only its failures count.
        """
        for name, gate in self.gates.items():
            if gate.settings.advisory or name in skip:
                continue
            verdict = self.verdict(gate, is_earned=True)
            if verdict and verdict.has_failed:
                yield f"it failed the gate {name}"
            elif is_current and not (verdict and (verdict.has_run or gate.settings.optional)):
                yield f"it has not passed the gate {name} as it is now defined"

    def _judged_again(
        self, gate: NamedGate, run: Measurement, *, is_earned: bool
    ) -> Measurement | None:
        """Return None if a number or a baseline that new limits need is not known."""
        has_same_limits = run.limits == gate.limits
        if run.summary is None or (is_earned and has_same_limits and not run.has_failed):
            return run
        identity = self.results.subject
        try:
            numbers = self.baselines.numbers(gate, run.gpus, identity)
        except CheckFailed:
            numbers = None
        if numbers is None or not gate.settings.scores.keys() <= run.result.scores.keys():
            return run if has_same_limits and run.has_failed else None
        state, detail = scores.judged(
            gate.settings, run.summary, run.result.scores, run.ranges, numbers
        )
        changed: dict[str, object] = {
            "result": run.result.model_copy(update={"state": state, "detail": detail})
        }
        if state != run.result.state or not has_same_limits:
            is_new_baseline = state == "pass" and not self.baselines.is_own(gate, numbers, identity)
            changed |= {"limits": gate.limits, "judged": self.results.now()}
            changed |= {"is_baseline": run.is_baseline or is_new_baseline}
        return run.model_copy(update=changed)
