from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.sync import answer
from imgbuild.fleet.groups import Group
from imgbuild.operations import rollback as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.releases("target", metavar="GROUP|RELEASE")
@options.value(
    "--to",
    "IMAGE",
    "An earlier image: its immutable tag, the start of its identity, or for a group its release.",
)
@options.nodes("--skip", "Leave these nodes out.")
def rollback(
    workspace: Workspace, target: str, to: str | None, skip: tuple[str, ...]
) -> cli.Answer:
    """Move the tag of a group or a release back to the image that it had before.

    A group goes back on all its nodes or on none, whichever release that image is of. A release
    goes back here, and on each node that has a later image. Nothing is built, and no container is
    stopped. The rollback stands until a command is given --again.
    """
    if group := Group.named(workspace, target, skip):
        return answer(group.tag, *operation.rollback_group(group, to, skip))
    task = cli.task(workspace, target)
    return answer(task.recipe.tag, *operation.rollback_release(task, to, skip))
