from dataclasses import asdict

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.errors import BadInput, Lacking
from imgbuild.fleet import status as fleet
from imgbuild.pipeline import contains as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.verify.tags import deployment


@cli.command
@cli.optional_release_argument
@click.option(
    "--on",
    "nodes",
    multiple=True,
    metavar="HOST",
    help="A node to ask. Default: those that it was synced to. May be repeated.",
)
@click.option(
    "--contains",
    metavar="COMMIT",
    help=(
        "Instead, say whether the image has a commit, or a pull request: "
        "'#582' or 'SOURCE#582'. The exit code is 1 if not."
    ),
)
def status(
    workspace: Workspace, release: str | None, nodes: tuple[str, ...], contains: str | None
) -> cli.Answer:
    """Show the image that each node has tagged for RELEASE, beside what its containers run."""
    if contains:
        if not release:
            raise BadInput("--contains needs a RELEASE")
        job = cli.job(workspace, release)
        image, found = pipeline.contains(job, contains)
        where = "; ".join(f"{name}: {how}" for name, how in found.items())
        text = (
            f"{job.recipe.tag} has {contains} ({where})."
            if found
            else f"{job.recipe.tag} does not have {contains}."
        )
        return cli.Answer(
            {"identity": image.identity, "contains": bool(found), "sources": found},
            text,
            int(not found),
        )

    jobs = [cli.job(workspace, name) for name in ([release] if release else workspace.releases())]
    states = [
        state
        for job in jobs
        for state in fleet.status(
            job.recipe.tag, job.engine, nodes or deployment(job.store, job.recipe.tag).nodes
        )
    ]
    text = draw.table([("node", "tag", "tagged", "running"), *map(_row, states)])
    return cli.Answer(
        {"nodes": [*map(asdict, states)]},
        text,
        Lacking.exit_code if any(s.error for s in states) else 0,
    )


def _row(state: fleet.Status) -> tuple[str, ...]:
    running = [
        f"{name} {identity[:12]}" + " (not the tagged image)" * (identity != state.tagged)
        for name, identity in state.running.items()
    ]
    return (
        state.node,
        state.tag,
        "error" if state.error else (state.tagged or "-")[:12],
        state.error or "\n".join(running) or "-",
    )
