from dataclasses import asdict

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput
from imgbuild.core.findings import verdict
from imgbuild.operations import bump as operation
from imgbuild.recipe.workspace import Workspace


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
@options.flag("--dry-run", "Report, and write nothing.")
def bump(
    workspace: Workspace,
    release: str,
    source: str,
    ref: str | None,
    pr: tuple[int, ...],
    dry_run: bool,
) -> cli.Answer:
    """Move the pin of SOURCE to REF, a branch, tag or commit, and update the lock.

    Comments and layout are preserved. If the new pin has errors, the release file is written and
    the lock is not, so that you can fix them.
    """
    if not (ref or pr):
        raise BadInput("give a REF to move to, or --pr")
    result = operation.bump(cli.task(workspace, release), source, ref, pr, dry_run=dry_run)
    data = {
        **result.commits._asdict(),
        "changes": [change._asdict() for change in result.changes],
        "findings": [*map(asdict, result.findings)],
        "compile": result.to_compile,
        "written": result.written,
    }
    return cli.Answer(data, _text(release, result), verdict(result.findings))


def _text(release: str, result: operation.Bump) -> str:
    gained, lost = result.commits
    lines = draw.listing(f"Gains {plural(len(gained), 'commit')}:", gained, 10)
    lines += draw.listing(f"Loses {plural(len(lost), 'commit')}:", lost, 10)
    lines += draw.listing("Changes:", [*map(str, result.changes)], 60)
    if shown := [
        f for f in result.findings if f.level != "ok" or f.kind in ("patch", "merge", "reuse")
    ]:
        lines.append(draw.findings(shown))
    to_compile = ", ".join(result.to_compile)
    lines.append(f"To compile: {to_compile}." if to_compile else "Nothing to compile.")
    lines.append(f"Wrote {' and '.join(result.written) or 'nothing'}.")
    if result.written and verdict(result.findings):
        lines.append(f"Fix the errors, then run: imgbuild lock {release}")
    return "\n".join(lines)
