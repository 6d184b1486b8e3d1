import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.engine.image import Image
from imgbuild.fleet.distribute import Visit
from imgbuild.operations import sync as operation
from imgbuild.recipe.workspace import Workspace
from imgbuild.text import size


@cli.command
@options.release
@options.value(
    "--to nodes",
    "HOST...",
    "The nodes: ssh hosts, Docker contexts or URLs.",
    multiple=True,
    required=True,
)
@click.argument("more_nodes", nargs=-1, metavar="")
@options.flag("--verify", "Also run the GPU's gates on each node first.")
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
    return answer(job.recipe.tag, *operation.sync(job, nodes + more_nodes, verify=verify))


def answer(tag: str, image: Image, visits: list[Visit]) -> cli.Answer:
    rows = [
        ("ok", visit.name, f"sent {size(visit.sent)}" if visit.sent else "had it already")
        for visit in visits
    ]
    nodes = [{"node": visit.name, "sent": visit.sent} for visit in visits]
    lines = [draw.table(rows), f"{tag} is now {image.identity[:12]}."]
    data = {"tag": tag, "identity": image.identity, "nodes": nodes}
    return cli.Answer(data, "\n".join(filter(None, lines)))
