import click

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.sync import answer
from imgbuild.operations import promote as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@click.argument("group")
@options.flag("--verify", "Also run the GPU's gates on each node first.")
@options.again
def promote(
    workspace: Workspace, release: str, group: str, verify: bool, again: bool
) -> cli.Answer:
    """Send the tagged image of RELEASE to GROUP, and move NAME:GROUP on all its nodes or on none.

    GROUP is named in fleet.yaml. The image must have passed the release's gates, on any machine.
    No container is stopped or started on the new image.
    """
    task = cli.task(workspace, release)
    return answer(*operation.promote(task, group, verify=verify, again=again))
