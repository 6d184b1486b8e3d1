"""Turns a probe's outcome, or the reason why it did not run, into a gate's result."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from imgbuild.core.display import redact
from imgbuild.core.errors import Error
from imgbuild.gating import api_keys, scores
from imgbuild.gating.gpu.machine import Shortage
from imgbuild.gating.messages import MAX_LINE, ProbeOutcome, shortened
from imgbuild.gating.suite import NamedGate, Suite
from imgbuild.image.receipt import Result, State
from imgbuild.recipe.load import Recipe

_MOST_LINES = 20  # Of a result. Its log has the others.


@dataclass(frozen=True)
class Judge:
    suite: Suite
    baselines: Mapping[str, Mapping[str, float]]
    """By gate, the baseline of each number that has one."""
    failed_before: Collection[str]
    """The gates whose latest run on this image was a failure."""

    def of_outcome(self, outcome: ProbeOutcome) -> Result:
        """Return the result of a gate that has run, and write its log."""
        gate = self.suite.gates[outcome.gate]
        state, detail = self._within_limits(gate, outcome)
        detail = self.masked(detail, outcome.secrets)
        output = self.masked(outcome.output, outcome.secrets)
        if output and not output.endswith("\n"):
            output += "\n"
        log = _write_log(self.suite.recipe, gate.name, f"{output}{state}: {detail}\n")
        result = self._result(gate, state, _bounded(detail))
        seconds = round(outcome.seconds, 2)
        measured = dict(outcome.scores)
        return result.model_copy(update={"seconds": seconds, "log": str(log), "scores": measured})

    def not_run(self, gate: NamedGate, reason: str) -> Result:
        return self._result(gate, "not-run", self.masked(reason))

    def of_error(self, gate: NamedGate, state: State, error: Error) -> Result:
        parts = (_bounded(self.masked(part)) for part in (error.message, error.advice) if part)
        return self._result(gate, state, "\n-> ".join(parts))

    def of_shortage(self, gate: NamedGate, shortage: Shortage) -> Result:
        """Return a `not-run` that `optional` does not forgive: the GPU is there, but busy."""
        result = self.of_error(gate, "not-run", shortage)
        return result.model_copy(update={"blocking": not gate.settings.advisory})

    def explained_by(self, failure: Result, shortage: Shortage) -> Result:
        """Return the `not-run` that replaces a failure which a shortage has caused."""
        result = self.of_shortage(self.suite.gates[failure.gate], shortage.after(failure.detail))
        assert failure.log
        with Path(failure.log).open("a", encoding="utf-8") as log:
            log.write(f"not-run: {result.detail}\n")
        return result.model_copy(update={"seconds": failure.seconds, "log": failure.log})

    def failed_meanwhile(self, gate: NamedGate) -> Result:
        """Return the failure of a gate that another command has failed while this one ran."""
        detail = "it failed on this image in another run at the same time"
        advice = f"Run the gates afresh with: imgbuild verify {self.suite.recipe.name}"
        return self._result(gate, "fail", f"{detail}\n-> {advice}")

    def masked(self, text: str, secrets: Iterable[str] = ()) -> str:
        """Hide the API keys of all gates, since gates in one container see one another's."""
        hidden = list(secrets)
        for gate in self.suite.gates.values():
            hidden += api_keys.known_keys(gate.settings, self.suite.image)
        return redact(api_keys.hide(text, hidden))

    def _within_limits(self, gate: NamedGate, outcome: ProbeOutcome) -> tuple[State, str]:
        """Return an outcome's state and detail, once its numbers are compared with the limits."""
        settings = gate.settings
        if outcome.state != "pass" or not (outcome.scores or settings.scores):
            return outcome.state, outcome.detail
        baselines = self.baselines[gate.name]
        if problems := list(scores.problems(settings, outcome.scores, baselines)):
            return "fail", "\n".join(problems)
        if problems := list(scores.other_readings(settings, outcome.ranges, baselines)):
            return "error", "\n".join(problems)
        numbers = scores.described(settings, outcome.scores, baselines)
        return "pass", "\n".join(filter(None, [outcome.detail, numbers]))

    def _result(self, gate: NamedGate, state: State, detail: str) -> Result:
        is_excused = gate.settings.optional and state == "not-run"
        if is_excused and gate.name in self.failed_before:
            is_excused = False
            detail += "\nIt failed when it last ran on this image, so it must run again."
        blocking = not (state == "pass" or gate.settings.advisory or is_excused)
        return Result(
            gate=gate.name,
            state=state,
            detail=detail,
            blocking=blocking,
            definition=gate.definition,
        )


def _bounded(detail: str) -> str:
    """Return the first lines of a text. Each state of a progress bar counts as a line."""
    lines = re.split(r"\r\n|\r|\n", detail)
    rest = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    # A line that a probe has shortened already, and given a prefix, must stay as it is.
    return "\n".join([*(shortened(line, 2 * MAX_LINE) for line in lines[:_MOST_LINES]), *rest])


def _write_log(recipe: Recipe, gate: str, text: str) -> Path:
    """Write a new log. Two runs may end the same gate in the same second, and both logs stay."""
    for number in count(1):
        path = recipe.workspace.log(recipe.name, f"gate-{gate}" + f"~{number}" * (number > 1))
        try:
            with path.open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
        except FileExistsError:
            continue
        break
    return path
