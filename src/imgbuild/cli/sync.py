import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.engine.image import Image
from imgbuild.fleet.spread import Visit
from imgbuild.pipeline import sync as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.text import size


@cli.command
@cli.release_argument
@click.option(
    "--to",
    "nodes",
    multiple=True,
    required=True,
    metavar="HOST...",
    help="The nodes: ssh hosts, Docker contexts or URLs.",
)
@click.argument("more_nodes", nargs=-1, metavar="")
@click.option("--verify", is_flag=True, help="Also run the GPU's gates on each node first.")
def sync(
    workspace: Workspace,
    release: str,
    nodes: tuple[str, ...],
    more_nodes: tuple[str, ...],
    verify: bool,
) -> cli.Answer:
    """Copy the tagged image of RELEASE to nodes, and then move its tag on all of them or on none.

    Only missing layers are sent. No container is stopped or started on the new image.
    """
    job = cli.job(workspace, release)
    return answer(job.recipe.tag, *pipeline.sync(job, nodes + more_nodes, verify=verify))


def answer(tag: str, image: Image, visits: list[Visit]) -> cli.Answer:
    rows = [
        ("ok", visit.name, f"sent {size(visit.sent)}" if visit.sent else "had it already")
        for visit in visits
    ]
    nodes = [{"node": visit.name, "sent": visit.sent} for visit in visits]
    lines = [draw.table(rows), f"{tag} is now {image.identity[:12]}."]
    return cli.Answer(
        {"tag": tag, "identity": image.identity, "nodes": nodes}, "\n".join(filter(None, lines))
    )
