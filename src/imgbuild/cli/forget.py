import click

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.nodes import NodesArgument
from imgbuild.operations import rollback as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...", cls=NodesArgument)
def forget(workspace: Workspace, release: str, nodes: tuple[str, ...]) -> cli.Answer:
    """Remove nodes from the history of RELEASE, so that `status` and `rollback` skip them.

    The nodes themselves are not contacted. A later `sync` adds a node again.
    """
    task = cli.task(workspace, release)
    operation.forget(task, nodes)
    return cli.Answer({"tag": task.recipe.tag, "forgotten": nodes}, f"Forgot {', '.join(nodes)}.")
