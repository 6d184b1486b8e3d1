import click

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.nodes import NodesArgument
from imgbuild.fleet.groups import Group
from imgbuild.operations import rollback as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.releases("target", metavar="GROUP|RELEASE")
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...", cls=NodesArgument)
def forget(workspace: Workspace, target: str, nodes: tuple[str, ...]) -> cli.Answer:
    """Remove retired nodes from the history of a group or a release, so that no command asks them.

    The nodes themselves are not contacted. A later `sync` or `promote` adds a node again.
    """
    if group := Group.named(workspace, target, nodes):
        journal, tag = group.journal, group.tag
    else:
        task = cli.task(workspace, target)
        journal, tag = task.journal, task.recipe.tag
    operation.forget(journal, tag, nodes)
    return cli.Answer({"tag": tag, "forgotten": nodes}, f"Forgot {', '.join(nodes)}.")
