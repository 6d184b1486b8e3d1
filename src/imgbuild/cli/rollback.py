from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli.sync import answer
from imgbuild.operations import rollback as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.value(
    "--to", "IMAGE", "An earlier image: its immutable tag, or the start of its identity."
)
@options.value("--skip", "HOST", "Leave this node out. May be repeated.", multiple=True)
def rollback(
    workspace: Workspace, release: str, to: str | None, skip: tuple[str, ...]
) -> cli.Answer:
    """Move the tag of RELEASE back to the previous image, here and on nodes with a later one.

    Nothing is fetched or built, and no container is stopped.
    """
    task = cli.task(workspace, release, offline=True)
    return answer(task.recipe.tag, *operation.rollback(task, to, skip))
