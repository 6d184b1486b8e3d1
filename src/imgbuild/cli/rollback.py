from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.sync import answer
from imgbuild.operations import sync as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
def rollback(workspace: Workspace, release: str) -> cli.Answer:
    """Move the tag of RELEASE back to the image before, here and on the nodes that have it.

    Nothing is fetched or built, and no container is stopped.
    """
    context = cli.context(workspace, release, offline=True)
    return answer(context.recipe.tag, *operation.rollback(context))
