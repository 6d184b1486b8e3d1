import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.pipeline import prepare as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.reports.changes import compare_locks


@cli.command
@cli.release_argument
@click.option(
    "--update",
    multiple=True,
    metavar="NAME",
    help="Work this out afresh: base, apt, python, a source or a Python package. May be repeated.",
)
@cli.offline_option
def lock(workspace: Workspace, release: str, update: tuple[str, ...], offline: bool) -> cli.Answer:
    """Write versions/RELEASE.lock.json. An entry changes only when what it follows from has."""
    job = cli.job(workspace, release, offline=offline)
    with job.exclusive():
        new = pipeline.relock(job, update=update)
    changes = compare_locks(job.locked, new) if job.locked else []
    name, written = f"versions/{job.lock_path.name}", new != job.locked
    lines = [
        *draw.listing("Changed:", [*map(str, changes)], 100),
        f"Wrote {name}." if written else f"{name} is up to date.",
    ]
    return cli.Answer(
        {"lock": name, "written": written, "changes": [c._asdict() for c in changes]},
        "\n".join(lines),
    )
