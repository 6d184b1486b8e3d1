"""Turns a probe's outcome, or the reason why it did not run, into a gate's result."""

import re
from base64 import b64decode
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path, PurePosixPath

from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.files import write
from imgbuild.core.masking import secret_values
from imgbuild.gating import api_keys, scores
from imgbuild.gating.baselines import Baselines
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.gpu.machine import Shortage
from imgbuild.gating.messages import MAX_LINE, ProbeOutcome, shortened
from imgbuild.gating.suite import Suite
from imgbuild.image.receipt import Result, State
from imgbuild.image.record import date_of
from imgbuild.image.results import Gpus, Measurement, described
from imgbuild.recipe.load import Recipe

_MOST_LINES = 20  # Of a result. Its log has the others.


@dataclass(frozen=True)
class Judge:
    suite: Suite
    baselines: Baselines
    measured: str | None
    """The image's identity, or None for a server that runs an unknown one."""
    failed_before: Collection[str]
    """The gates whose latest run on this image was a failure."""

    def verdict(self, outcome: ProbeOutcome, gpus: Gpus | None) -> tuple[State, str]:
        """Return the state and detail of an outcome, once its numbers are held to their limits."""
        if outcome.state != "pass":
            return outcome.state, outcome.detail
        gate = self.suite.gates[outcome.gate]
        numbers = self.baselines.numbers(gate, gpus, self.measured)
        return scores.judged(gate.settings, outcome.detail, outcome.scores, outcome.ranges, numbers)

    def of_outcome(self, outcome: ProbeOutcome, gpus: Gpus | None) -> Result:
        """Return the result of a gate that has run, and write its log and its report."""
        gate = self.suite.gates[outcome.gate]
        state, detail = self.verdict(outcome, gpus)
        detail = self.masked(detail, outcome.secrets)
        output = self.masked(outcome.output, outcome.secrets)
        if output and not output.endswith("\n"):
            output += "\n"
        log = _write_log(self.suite.recipe, gate.name, f"{output}{state}: {detail}\n")
        measured = {
            "seconds": round(outcome.seconds, 2),
            "log": str(log),
            "report": self._write_report(outcome, log.with_suffix("")),
            "scores": dict(outcome.scores),
        }
        return self._result(gate, state, _bounded(detail)).model_copy(update=measured)

    def for_the_record(self, outcome: ProbeOutcome) -> ProbeOutcome:
        """Return an outcome whose detail is short, and holds no secret."""
        return replace(outcome, detail=_bounded(self.masked(outcome.detail, outcome.secrets)))

    def of_earlier(self, run: Measurement) -> Result:
        """Return the result of a gate that need not run."""
        gate = self.suite.gates[run.gate]
        result = self._result(gate, run.result.state, run.result.detail)
        when = date_of(run.ended) + (
            f", on {described(run.gpus or ())}" if any(run.gpus or ()) else ""
        )
        kept = run.result.model_dump(include={"seconds", "log", "report", "scores"})
        return result.model_copy(
            update=kept
            | {"reused": True, "measured": when if run.gpus or run.result.scores else None}
        )

    def without_baseline(self, gate: NamedGate, gpus: Gpus | None) -> Result | None:
        """Return the error of a gate whose baseline is not known. It says nothing of the image."""
        try:
            self.baselines.numbers(gate, gpus, self.measured)
        except CheckFailed as error:
            return self.of_error(gate, "error", error)
        return None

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
        return result.model_copy(update=failure.model_dump(include={"seconds", "log", "report"}))

    def failed_meanwhile(self, gate: NamedGate) -> Result:
        """Return the failure of a gate that another command has failed while this one ran."""
        detail = "it failed on this image in another run"
        advice = f"Run the gates afresh with: imgbuild verify {self.suite.recipe.name}"
        return self._result(gate, "fail", f"{detail}\n-> {advice}")

    def masked(self, text: str, secrets: Iterable[str] = ()) -> str:
        return redact(api_keys.hide(text, self._keys(secrets)))

    def _keys(self, secrets: Iterable[str]) -> list[str]:
        """Return the API keys of all gates, since gates in one container see one another's."""
        gates = self.suite.gates.values()
        known = (api_keys.known_keys(gate.settings, self.suite.image) for gate in gates)
        # An evaluation on the host has the user's environment.
        of_user = secret_values() if any(gate.settings.on_host for gate in gates) else ()
        return [*secrets, *of_user, *chain.from_iterable(known)]

    def _write_report(self, outcome: ProbeOutcome, folder: Path) -> str | None:
        """Write the files that a gate has left in $IMGBUILD_REPORTS, and return their folder."""
        keys = self._keys(outcome.secrets)
        for name, encoded in outcome.report.items():
            path = PurePosixPath(api_keys.hide(name, keys))
            if path.is_absolute() or ".." in path.parts:
                continue
            text = api_keys.hide(b64decode(encoded).decode(errors="surrogateescape"), keys)
            is_binary = "\0" in text  # Removing part of a URL would shift its bytes.
            write(
                folder / path,
                (text if is_binary else redact(text)).encode(errors="surrogateescape"),
            )
        return str(folder) if outcome.report else None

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
