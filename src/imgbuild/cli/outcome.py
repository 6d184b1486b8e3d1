"""An image's gates and tags, as `build` and `verify` show them."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from imgbuild.cli import draw
from imgbuild.core.errors import MissingResource
from imgbuild.core.files import write
from imgbuild.gating.junit import junit
from imgbuild.image.jit import mounts_of
from imgbuild.image.receipt import Result
from imgbuild.pipeline.gate import Outcome
from imgbuild.pipeline.task import Task


def data(outcome: Outcome) -> dict[str, Any]:
    """Return an outcome as the JSON of a command."""
    return {
        **outcome.receipt.model_dump(mode="json", exclude={"format"}),
        "findings": [*map(asdict, outcome.findings)],
        "tags": outcome.tags,
        "pushed": outcome.pushed,
        "candidate": outcome.candidate,
        "rolled_back": outcome.rollback and outcome.rollback.when,
        "jit_mounts": mounts_of(outcome.image),
    }


def text(task: Task, outcome: Outcome) -> str:
    """Return an outcome for people: its findings, gates and tags, and what to do next."""
    lines = [draw.findings(outcome.findings)] if outcome.findings else []
    lines += [draw.table([_row(result) for result in outcome.receipt.gates]), ""]
    facts = [("identity", outcome.image.identity)]
    facts += [("tagged", tag) for tag in outcome.tags] + [("pushed", tag) for tag in outcome.pushed]
    if outcome.candidate:
        facts.append(("not tagged", _why_not_tagged(task, outcome)))
    lines.append(draw.table(facts))
    if outcome.tags:
        title = "\nRun it with these mounts, which hold its JIT caches here and after a sync:"
        lines += draw.listing(title, mounts_of(outcome.image))
    return "\n".join(lines)


def _why_not_tagged(task: Task, outcome: Outcome) -> str:
    kept = f"kept as {outcome.candidate}"
    name = task.recipe.name
    if rollback := outcome.rollback:
        stands = (
            f"{task.recipe.tag} was rolled back from this image {rollback.when}, and that stands"
        )
        return draw.advised(
            f"{stands}\n{kept}", f"To tag it all the same: imgbuild build {name} --again"
        )
    promote = f"imgbuild verify {name} --promote"
    if any(result.reused and result.blocking for result in outcome.receipt.gates):
        return draw.advised(kept, f"To measure it again: {promote}")
    if outcome.exit_code != MissingResource.exit_code or outcome.findings:
        return kept
    if any(gate.cluster for gate in task.release.gates.values()):
        return draw.advised(kept, f"On nodes that are free: imgbuild build {name} --cluster GROUP")
    return draw.advised(kept, f"On a machine with a free GPU: {promote}")


def write_junit(path: Path | None, outcomes: list[Outcome]) -> None:
    if path:
        write(path, junit(outcome.receipt for outcome in outcomes))


def _row(result: Result) -> tuple[str, str, str]:
    detail = result.detail
    if result.reused:
        detail += (
            f" (from the receipt of {result.measured})"
            if result.measured
            else " (from the receipt)"
        )
    if result.state != "pass" and not result.blocking:
        detail += " (optional)" if result.state == "not-run" else " (advisory)"
    log = result.log if result.state != "pass" else None
    # A reused result may name the files of another machine.
    for path in (path for path in (log, result.report) if path and Path(path).exists()):
        detail += f"\n-> {min(path, os.path.relpath(path), key=len)}"
    return result.state, result.gate, detail.strip()
