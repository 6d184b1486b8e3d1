"""Decides whether a build may go on with the outcome of each patch, and reports it."""

from dataclasses import dataclass
from typing import NamedTuple

from imgbuild.core import hashing
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.drift import Drifted, Guess
from imgbuild.inputs.patches.faults import Fault, faults
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PatchPin, PatchState
from imgbuild.recipe.patch import Patch, PatchFile
from imgbuild.recipe.workspace import LATEST_REVISION

_SHOWN_GUESSES = 10


class Outcome(NamedTuple):
    """The result of trying one patch."""

    tree: Tree
    state: PatchState
    drift: Drifted | None = None
    """Why the patch did not fit."""
    guesses: tuple[Guess, ...] = ()
    made_on: tuple[str, ...] = ()
    """The commits whose files a three-way merge needed."""


@dataclass(frozen=True)
class Verdicts:
    """Judges the patches of one source, dependency or package."""

    recipe: Recipe
    owner: str
    result: Tree
    """The tree after all the patches."""
    findings: Findings

    def pin(self, file: PatchFile, outcome: Outcome) -> PatchPin:
        """Report a patch's outcome, and return its pin."""
        patch = file.patch
        subject = Subject(self.owner, "patch", patch.name)
        for warning in file.warnings:
            self.findings.warn(Warn.NO_EFFECT, subject, warning)
        state = outcome.state
        is_left_out = bool(outcome.drift) or state == "skipped"
        is_unproven = state == "present" and outcome.guesses
        if (fault := faults().get(patch.file)) and (is_left_out or is_unproven):
            state = self._judge_built_in_fix(subject, patch, fault, outcome)
        elif outcome.guesses:
            self._report_guesses(subject, file, outcome)
        elif is_left_out:
            self._report_left_out(subject, patch, outcome)
        else:
            how = ", by a three-way merge" if outcome.made_on else ""
            self.findings.ok(subject, state + how)
        return PatchPin(name=patch.name, sha256=file.sha256, state=state, made_on=outcome.made_on)

    def _judge_built_in_fix(
        self, subject: Subject, patch: Patch, fault: Fault, outcome: Outcome
    ) -> PatchState:
        """Return the state of a built-in fix that was left out, or that only seems present.

        That is allowed only if the tree does not have the fault, even for an `optional` patch.
        """
        if not fault.is_in(self.result, self.recipe.release.cuda_arch):
            state: PatchState = "present" if outcome.state == "present" else "skipped"
            self.findings.ok(subject, f"{state}, and the tree does not have its fault")
            return state
        advice = (
            f"Fix it with a patch of your own, made in '{self._checkout}'. If the tree is right"
            f" as it is, add '{{drop: {patch.name}}}' to its patches."
        )
        if self.recipe.workspace.revision < LATEST_REVISION:
            update = f"imgbuild lock {self.recipe.name} --update built-in"
            advice = f"Run '{update}' for the newest fixes. If none fits: {advice}"
        lines = [f"the tree does not take this fix, and seems to have its fault: {fault.effect}"]
        lines += filter(
            None, [str(outcome.drift or ""), *(guess.message for guess in outcome.guesses)]
        )
        self.findings.fail(subject, CheckFailed("\n".join(lines), advice))
        return "drifted"

    def _report_guesses(self, subject: Subject, file: PatchFile, outcome: Outcome) -> None:
        """Raise a doubt for a patch whose place was guessed, or a script that left a part out."""
        patch = file.patch
        message = "\n".join(guess.message for guess in outcome.guesses[:_SHOWN_GUESSES])
        advice = f"Look at '{self._checkout} --edit {patch.name}'."
        if patch.kind == "script":
            advice = "Make all of it fit, or take out the part that is not needed."
        elif outcome.state == "applied":
            advice += " Then 'imgbuild refresh DIR' writes a diff that leaves no doubt."
        else:
            advice += " If the tree has the change, drop the patch, or give it 'obsolete_when'."
        # The case hashes the patch and these very files, so accepting it covers no later guess.
        entries = [outcome.tree.entries.get(guess.path) for guess in outcome.guesses]
        case = f"{patch.name}@{hashing.digest(file.sha256, entries)[:8]}"
        self.findings.doubt(Doubt("patch", case), subject, message, advice)

    def _report_left_out(self, subject: Subject, patch: Patch, outcome: Outcome) -> None:
        """Report a patch that was skipped or has drifted."""
        reason = str(outcome.drift or "")
        advice = self._advice_for_drift(patch)
        if outcome.state == "drifted":
            self.findings.fail(subject, CheckFailed(f"drifted: {reason}", advice))
        elif (condition := patch.only_when) and not reason:
            detail = f"skipped, as {condition.file} does not contain '{condition.contains}'"
            self.findings.ok(subject, detail)
        elif patch.kind == "script" and patch.may_skip:
            self.findings.ok(subject, f"skipped: {reason}")
        else:
            message = f"skipped, as it is optional and has drifted: {reason}"
            self.findings.warn(Warn.OPTIONAL_PATCH, subject, message, advice)

    def _advice_for_drift(self, patch: Patch) -> str:
        """Return how to mend a patch, in a way that leaves any inherited file as it is."""
        name = patch.name
        listed = (one for one in self.recipe.listed_patches() if one.patch.file == patch.file)
        is_own = not any(one.is_inherited for one in listed)
        drop = "Or drop it." if is_own else f"Or add '{{drop: {name}}}' to this release's patches."
        if patch.kind != "script":
            loop = f"Run '{self._checkout} --edit {name}', resolve the conflicts there"
            return f"{loop}, and run 'imgbuild refresh DIR'. {drop}"
        if is_own:
            return f"If it skips on purpose, give it 'may_skip: true'. If not, fix it. {drop}"
        return (
            f"If it skips on purpose, add '{{replace: {name}, may_skip: true}}' to this release's"
            f" patches. If not, fix a copy, and add '{{replace: {name}, file: COPY}}'. {drop}"
        )

    @property
    def _checkout(self) -> str:
        return f"imgbuild checkout {self.recipe.name} {self.owner} DIR"
