import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.display import size
from imgbuild.engine.image import Image
from imgbuild.fleet.distribute import NodeState
from imgbuild.operations import sync as operation
from imgbuild.recipe.workspace import Workspace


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
    context = cli.context(workspace, release)
    return answer(context.recipe.tag, *operation.sync(context, nodes + more_nodes, verify=verify))


def answer(tag: str, image: Image, states: list[NodeState]) -> cli.Answer:
    rows = [
        ("ok", state.name, f"sent {size(state.sent)}" if state.sent else "had it already")
        for state in states
    ]
    nodes = [{"node": state.name, "sent": state.sent} for state in states]
    lines = [draw.table(rows), f"{tag} is now {image.identity[:12]}."]
    data = {"tag": tag, "identity": image.identity, "nodes": nodes}
    return cli.Answer(data, "\n".join(filter(None, lines)))
