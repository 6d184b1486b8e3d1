"""An image's gates and tags, as `build` and `verify` show them."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from imgbuild.cli import draw
from imgbuild.core.errors import MissingResource
from imgbuild.core.files import write
from imgbuild.gating.junit import junit
from imgbuild.image.jit import folders_of, key_of, stored_caches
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
        "jit_mounts": _jit_mounts(outcome),
    }


def text(task: Task, outcome: Outcome) -> str:
    """Return an outcome for people: its findings, gates and tags, and what to do next."""
    lines = [draw.findings(outcome.findings)] if outcome.findings else []
    lines += [draw.table([_row(result) for result in outcome.receipt.gates]), ""]
    facts = [("identity", outcome.image.identity)]
    facts += [("tagged", tag) for tag in outcome.tags] + [("pushed", tag) for tag in outcome.pushed]
    if outcome.candidate:
        promote = f"On a machine with a free GPU: imgbuild verify {task.recipe.name} --promote"
        if any(gate.cluster for gate in task.release.gates.values()):
            promote = f"When those gates can run: imgbuild verify {task.recipe.name} --promote"
        lacks_gpu = outcome.exit_code == MissingResource.exit_code and not outcome.findings
        kept = draw.advised(f"kept as {outcome.candidate}", promote if lacks_gpu else "")
        facts.append(("not tagged", kept))
    lines.append(draw.table(facts))
    if outcome.tags and stored_caches(task.store, outcome.image):
        lines.append(
            f"\nThe store has JIT caches for it. To use them: imgbuild warm {task.recipe.name}"
        )
    elif outcome.tags:
        mounts = [f"-v {mount}" for mount in _jit_mounts(outcome)]
        title = "\nRun it with these mounts, so that it keeps JIT caches of its own:"
        lines += draw.listing(title, mounts)
    return "\n".join(lines)


def write_junit(path: Path | None, outcomes: list[Outcome]) -> None:
    if path:
        write(path, junit(outcome.receipt.model_dump() for outcome in outcomes))


def _row(result: Result) -> tuple[str, str, str]:
    detail = f"{result.detail} (from the receipt)" if result.reused else result.detail
    if result.state != "pass" and not result.blocking:
        detail += " (optional)" if result.state == "not-run" else " (advisory)"
    if result.state != "pass" and result.log:
        # Show the log's path in its shorter form.
        detail += f"\n-> {min(result.log, os.path.relpath(result.log), key=len)}"
    return result.state, result.gate, detail


def _jit_mounts(outcome: Outcome) -> list[str]:
    """Return HOST:CONTAINER for each JIT cache. Images with one JIT key share these folders."""
    cache = f"$HOME/.cache/jit/{key_of(outcome.image)}"
    return [
        f"{cache}/{Path(folder).name}:{folder}" for folder in folders_of(outcome.image).values()
    ]
