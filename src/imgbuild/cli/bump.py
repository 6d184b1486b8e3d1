from dataclasses import asdict

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural
from imgbuild.core.findings import verdict
from imgbuild.operations.bump import run as operation
from imgbuild.operations.bump.fit import Obstacle
from imgbuild.recipe.workspace import Workspace

_MOST_LINES = 50


@cli.command
@options.release
@click.argument("source")
@click.argument("ref", required=False)
@options.value(
    "--pr",
    "N",
    "Merge this pull request at its present head. May be repeated.",
    type=options.COUNT,
    multiple=True,
)
@options.flag("--fit", "Take the newest commit on which every patch and request fits.")
@options.flag("--dry-run", "Report, and write nothing.")
def bump(
    workspace: Workspace,
    release: str,
    source: str,
    ref: str | None,
    pr: tuple[int, ...],
    fit: bool,
    dry_run: bool,
) -> cli.Answer:
    """Move the pin of SOURCE to the head of its own `ref`, or to REF, and update the lock.

    REF is a branch, tag or commit. With only --pr, the pin stays. Requests and patches that have
    landed are dropped, a request that no longer fits gets its new head, and `as_of` moves if the
    new tree needs that. Comments and layout are preserved. If the new pin has errors, the release
    file is written and the lock is not, so that you can fix them.
    """
    order = operation.Order(source, ref, pr, fit, dry_run)
    result = operation.bump(cli.task(workspace, release), order)
    obstacle = result.obstacle
    data = {
        **result.commits._asdict(),
        "changes": [change._asdict() for change in result.changes],
        "notes": result.notes,
        "findings": [*map(asdict, result.findings)],
        "compile": result.to_compile,
        "written": result.written,
        "followers": result.followers,
        "blocked": obstacle
        and obstacle._asdict() | {"findings": [*map(asdict, obstacle.findings)]},
    }
    return cli.Answer(data, _text(release, order, result), verdict(result.findings))


def _text(release: str, order: operation.Order, result: operation.Bump) -> str:
    gained, lost = result.commits
    lines = draw.listing(f"Gains {plural(len(gained), 'commit')}:", gained, _MOST_LINES)
    lines += draw.listing(f"Loses {plural(len(lost), 'commit')}:", lost, _MOST_LINES)
    lines += draw.listing("Changes:", [*map(str, result.changes)], len(result.changes))
    lines += result.notes
    blocking = result.obstacle.findings if result.obstacle else ()
    kinds = ("patch", "merge", "reuse")
    shown = [
        f for f in result.findings if (f.level != "ok" or f.kind in kinds) and f not in blocking
    ]
    lines += [draw.findings(shown)] if shown else []
    to_compile = ", ".join(result.to_compile)
    has_errors = verdict(result.findings)
    label = "May need compiling" if has_errors else "To compile"  # It is only a guess then.
    lines.append(f"{label}: {to_compile}." if to_compile else "Nothing to compile.")
    lines.append(f"Wrote {' and '.join(result.written) or 'nothing'}.")
    if result.written:
        lines += draw.followers(result.followers)
    if result.written and has_errors:
        lines.append(f"Fix the errors, then run: imgbuild lock {release}")
    if result.obstacle:
        lines += _obstacle(release, order, result.obstacle)
    return "\n".join(lines)


def _obstacle(release: str, order: operation.Order, obstacle: Obstacle) -> list[str]:
    commit = obstacle.commit[:12]
    requests = "".join(f" --pr {number}" for number in order.requests)
    return [
        f"Stopped {plural(obstacle.remaining, 'commit')} short of the head. The next does not fit:",
        f"  {commit} {obstacle.subject}",
        draw.findings(obstacle.findings),
        f"To mend that, move there: imgbuild bump {release} {order.source} {commit}{requests}",
    ]
