"""Turns what a probe reports into a gate's result and its log."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.files import write
from imgbuild.engine.image import Image
from imgbuild.gating import api_keys, scores
from imgbuild.gating.gpu.machine import Shortage
from imgbuild.image.receipt import Result, State
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe

_MOST_LINES = 20  # Of a result. Its log has them all.


@dataclass(frozen=True)
class Judge:
    recipe: Recipe
    image: Image
    gates: Mapping[str, Gate]
    scores: scores.Scores
    definition: Callable[[str], str]
    """The digest of a gate's settings and probe, by its name."""
    failed_before: Collection[str] = ()
    """The gates whose latest run on this image was a failure."""
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)

    def read_baselines(self, names: Iterable[str], *, runs_the_image: bool) -> dict[str, Result]:
        """Returns an error for each gate whose baseline is unknown, since it could not pass.

        Call it before any gate runs, since a release may be its own baseline.
        """
        results = {}
        measured = self.image.identity if runs_the_image else None
        for name in names:
            try:
                self.baselines[name] = self.scores.baselines(name, self.gates[name], measured)
            except CheckFailed as error:
                results[name] = self.of_error(name, "error", error)
        return results

    def of_outcome(self, outcome: dict[str, Any]) -> Result:
        """Hold an outcome to the gate's limits, and write its log."""
        name = outcome["gate"]
        state = outcome["state"]
        detail = outcome["detail"]
        reused = outcome.get("reused_checks", 0) if state == "pass" else 0
        if reused:
            detail += f" ({reused:,} reused from unchanged layers)"
        gate = self.gates[name]
        measured = outcome.get("scores", {})
        if state == "pass" and (measured or gate.scores):
            baselines = self.baselines[name]
            problems = list(scores.problems(gate, measured, baselines))
            if problems:
                state = "fail"
            elif problems := [*scores.other_readings(gate, outcome.get("ranges", {}), baselines)]:
                state = "error"
            detail = "\n".join(
                filter(None, problems or [detail, scores.described(gate, measured, baselines)])
            )
        log = self.recipe.workspace.log(self.recipe.name, f"gate-{name}")
        secrets = outcome.get("secrets", ())
        write(log, self.masked(f"{outcome['output']}{state}: {detail}\n", secrets))
        detail = _shortened(self.masked(detail, secrets))
        result = self.result(name, state, detail, outcome["seconds"], str(log))
        return result.model_copy(update={"reused_checks": reused, "scores": measured})

    def keep_scores(self, outcome: dict[str, Any], result: Result) -> None:
        name = outcome["gate"]
        gate = self.gates[name]
        measured = outcome.get("scores", {})
        if outcome["state"] == "pass" and (measured or gate.scores):
            passed = result.state == "pass"
            self.scores.keep(self.image.identity, name, gate, measured, passed=passed)

    def of_error(self, name: str, state: State, error: Error) -> Result:
        return self.result(name, state, "\n-> ".join(filter(None, [error.message, error.advice])))

    def of_shortage(self, name: str, shortage: Shortage) -> Result:
        """`optional` forgives a machine that has no GPU, and not one whose GPU is busy."""
        result = self.of_error(name, "not-run", shortage)
        return result.model_copy(update={"blocking": not self.gates[name].advisory})

    def explained_by(self, failure: Result, shortage: Shortage) -> Result:
        """Replace a failure with the shortage that explains it."""
        result = self.of_shortage(failure.gate, shortage.after(failure.detail))
        assert failure.log
        with Path(failure.log).open("a", encoding="utf-8") as log:
            log.write(f"not-run: {result.detail}\n")
        return result.model_copy(update={"seconds": failure.seconds, "log": failure.log})

    def result(
        self, name: str, state: State, detail: str, seconds: float = 0, log: str | None = None
    ) -> Result:
        gate = self.gates[name]
        is_excused = gate.optional and state == "not-run"
        if is_excused and name in self.failed_before:
            is_excused = False
            detail += "\nIt failed when it last ran on this image, so it must run again."
        forgiven = state == "pass" or gate.advisory or is_excused
        return Result(
            gate=name,
            state=state,
            detail=self.masked(detail),
            seconds=round(seconds, 2),
            blocking=not forgiven,
            definition=self.definition(name),
            log=log,
        )

    def masked(self, text: str, secrets: Iterable[str] = ()) -> str:
        """Hide the API keys of all gates, since those of one container can see one another's."""
        keys = (k for gate in self.gates.values() for k in api_keys.known_keys(gate, self.image))
        return redact(api_keys.hide(text, [*keys, *secrets]))


def _shortened(detail: str) -> str:
    lines = detail.split("\n")
    rest = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + rest)
