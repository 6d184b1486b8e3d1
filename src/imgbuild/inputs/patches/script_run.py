"""Judges a run of a patch script, on this machine or in an overlay's base."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from imgbuild.core.display import redact, some
from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.patches.drift import Drifted, Guess

TIMEOUT = 600
_SHOWN_LINES = 20
# What `patch` and `git apply` say of a diff that was not applied, and that left no reject.
_NOT_APPLIED = re.compile(
    r"^can't find file to patch|hunks? (FAILED|ignored)$|patch does not apply$"
    r"|^error: .* No such file"
)
_NO_DIFF = re.compile(r"\.(patch|diff)\W* No such file")
_CANNOT_RUN = ("126", "127")
_ADVICE = "Fix the script. Where it has nothing to do, it must change nothing and exit with 0."


@dataclass(frozen=True)
class Run:
    """One run of a script."""

    code: int | None
    """Its exit status, or None after a timeout."""
    output: str
    failures: str
    """A line `STATUS LINE` for each command that failed without stopping bash."""

    @property
    def tail(self) -> list[str]:
        return redact(self.output).strip().splitlines()[-_SHOWN_LINES:]


def rejects_among(new_files: Iterable[str]) -> list[str]:
    """Return the files in which `patch` or `git apply` saved hunks that did not fit."""
    return [path for path in new_files if path.endswith(".rej")]


def left_out(run: Run, changed: list[str], rejects: list[str]) -> tuple[Guess, ...]:
    """Return a doubt for each part of a script that did nothing, while the script went on.

    Raise `Drifted` if no part of it did anything, since only the release can accept that.
    """
    backups = {path.removesuffix(".rej") + ".orig" for path in rejects}
    if not {*changed} - {*rejects} - backups:
        output = "".join(f"\n{line}" for line in run.tail)
        raise Drifted(f"the script changed nothing{', and said:' if output else ''}{output}")
    files = (path.removesuffix(".rej") for path in rejects)
    guesses = [
        Guess(file, f"the script went on after hunks for {file} did not fit") for file in files
    ]
    lines = filter(_NOT_APPLIED.search, redact(run.output).splitlines())
    return (*guesses, *(Guess("", f"the script went on after: {line}") for line in lines))


def check_first(name: str, run: Run) -> None:
    """Raise if a script's first run timed out, failed, or went on after a failed command."""
    _check_time(name, run)
    if run.code:
        how = f"exited with status {run.code}" if run.code > 0 else f"got signal {-run.code}"
        raise CheckFailed("\n".join([f"the script {name} {how}", *run.tail]), _ADVICE)
    if _NO_DIFF.search(run.output):
        advice = "Put the diff beside the script. If the script is a mod, list its folder."
        raise CheckFailed("\n".join([f"{name} went on without a diff", *run.tail]), advice)
    if run.failures:
        status, line = run.failures.split()[:2]
        if status in _CANNOT_RUN:
            message = f"{name}:{line}: the command could not be run"
            raise CheckFailed("\n".join([message, *run.tail]), _ADVICE)
        message = f"{name}:{line}: the command failed with status {status}, and the script went on"
        advice = "Fix it. If it may fail, test it with 'if', or write '{ COMMAND || true; }'."
        raise CheckFailed("\n".join([message, *run.tail]), advice)


def check_second(name: str, run: Run, changed: list[str]) -> None:
    """Raise if a script's second run timed out or changed anything.

    Its exit status does not count: a script may refuse a tree that it has already patched. Nor do
    the rejects and backups that `patch` leaves when it does so.
    """
    _check_time(name, run)
    if changed := [path for path in changed if not path.endswith((".rej", ".orig"))]:
        raise CheckFailed(
            f"a second run of the script changes {some(changed)} again",
            "Make it leave a tree alone that it has patched.",
        )


def _check_time(name: str, run: Run) -> None:
    if run.code is None:
        message = f"the script {name} timed out after {TIMEOUT:g} s"
        raise CheckFailed("\n".join([message, *run.tail]), _ADVICE)
