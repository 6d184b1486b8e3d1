"""Runs a source's whole build with its CUDA files only preprocessed. dry-run.sh starts this."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import process, targets
from .dry_run_key import dry_run_key
from .process import Environment
from .state import State, temporary_folder
from .trial import SCRIPTS, unpacked_sources

_RECORDS = Path("/ccache/dry-runs")
_OUTPUT_NOTES = Path("/notes/outputs")
ARCH_RULE = "/in/arch-rule"
_ERROR_OF_THE_BUILD = re.compile(
    rb"fatal error: .*: No such file|: cannot find -l|:[0-9]+: error: "
)


def main(source: str, command: str, *expected_outputs: str) -> int:
    environment = process.build_environment()
    # The record has outputs.sh's notes if the build finished, and last of all the list of units.
    record = _RECORDS / dry_run_key(command, environment, _RECORDS / "trees")
    units = record / "units"

    # In `imgbuild shell` the user edits the unpacked sources, which the key does not see.
    if units.exists() and not environment.get("IMGBUILD_KEEP_SOURCES"):
        has_finished = (record / "listing").exists()
        if not has_finished or _has_outputs(
            record, source, expected_outputs, environment, subprocess.DEVNULL
        ):
            return targets.main(ARCH_RULE, str(units))

    state = State.create(environment)
    state.left_out.write_text("")
    state.targets.write_text("")
    shutil.rmtree(record, ignore_errors=True)
    with unpacked_sources(environment):
        status, shows_error = build(source, command, environment)
        if status == 0:
            if not lists_expected_outputs(source, expected_outputs, environment):
                return 1
            shutil.copytree(_OUTPUT_NOTES, record)
        elif shows_error or not may_have_failed_for_stubs(state, environment):
            return 1
        else:
            print(
                "The dry run could not finish without its CUDA code,"
                " so it has checked only part of the build."
            )
            record.mkdir(parents=True)
        partial = record / "units.partial"
        partial.write_bytes(os.fsencode(targets.list_units(state.targets, Path("/out"))))
        partial.replace(units)
    return targets.main(ARCH_RULE, str(units))


def lists_expected_outputs(source: str, expected: Sequence[str], environment: Environment) -> bool:
    """List the files in /out, and return whether the expected ones are among them."""
    status = process.run(["bash", f"{SCRIPTS}/outputs.sh", source], environment)
    return status == 0 and _has_outputs(_OUTPUT_NOTES, source, expected, environment)


def _has_outputs(
    notes: Path,
    source: str,
    expected: Sequence[str],
    environment: Environment,
    stderr: int | None = None,
) -> bool:
    check = ["bash", f"{SCRIPTS}/outputs.sh", "--check", str(notes), source, *expected]
    return process.run(check, environment, stderr=stderr) == 0


def build(source: str, command: str, environment: Environment) -> tuple[int, bool]:
    """Return the build's exit status, and whether it printed an error of a compiler or linker."""
    shows_error = False
    with subprocess.Popen(
        ["sh", "-c", command],
        cwd=f"/src/{source}",
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as shell:
        for line in shell.stdout or ():
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
            shows_error = shows_error or bool(_ERROR_OF_THE_BUILD.search(line))
    return shell.returncode, shows_error


def may_have_failed_for_stubs(state: State, environment: Environment) -> bool:
    """Stubs can themselves break a build, such as one that runs what it has compiled."""
    wrong_predictions = Path(temporary_folder(environment), "imgbuild-predictions/refused")
    return state.left_out.stat().st_size > 0 and not wrong_predictions.exists()
