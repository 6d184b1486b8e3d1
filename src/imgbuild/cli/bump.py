from dataclasses import asdict

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.errors import BadInput
from imgbuild.findings import exit_code
from imgbuild.pipeline import bump as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.text import plural


@cli.command
@cli.release_argument
@click.argument("source")
@click.argument("ref", required=False)
@click.option(
    "--pr",
    type=click.IntRange(min=1),
    metavar="N",
    help="Merge this pull request at its present head.",
)
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
def bump(
    workspace: Workspace, release: str, source: str, ref: str | None, pr: int | None, dry_run: bool
) -> cli.Answer:
    """Move the pin of SOURCE to REF, a branch, tag or commit, and relock what follows from it.

    Comments and layout stay as they are. If the new pin has faults, it is written and the lock is
    not, so that they can be mended.
    """
    if not (ref or pr):
        raise BadInput("give a REF to move to, or --pr")
    result = pipeline.bump(cli.job(workspace, release), source, ref, pr, dry_run=dry_run)
    gained, lost = result.commits
    shown = [
        f
        for f in result.findings
        if f.level != "ok" or f.subject.split()[1:2] in (["patch"], ["merge"])
    ]
    code = exit_code(finding.exit_code for finding in result.findings)
    lines = [
        *draw.listing(f"Gains {plural(len(gained), 'commit')}:", gained, 10),
        *draw.listing(f"Loses {plural(len(lost), 'commit')}:", lost, 10),
        *draw.listing("Changes:", [*map(str, result.changes)], 60),
        *([draw.findings(shown)] if shown else []),
        f"To compile: {', '.join(result.to_compile)}."
        if result.to_compile
        else "Nothing to compile.",
        f"Wrote {' and '.join(result.written) or 'nothing'}."
        + (
            f" Mend the faults, then run: imgbuild lock {release}"
            if code and result.written
            else ""
        ),
    ]
    data = {
        "gained": gained,
        "lost": lost,
        "changes": [change._asdict() for change in result.changes],
    }
    data |= {
        "findings": [*map(asdict, result.findings)],
        "compile": result.to_compile,
        "written": result.written,
    }
    return cli.Answer(data, "\n".join(lines), code)
