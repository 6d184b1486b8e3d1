from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.operations import render as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.value("-o --output", "DIR", "The folder to write.", required=True, type=options.FOLDER)
@options.locked
@options.offline
def render(
    workspace: Workspace, release: str, output: Path, locked: bool, offline: bool
) -> cli.Answer:
    """Write a Dockerfile and its context, which plain `docker buildx build` builds anywhere.

    It fetches each input at its pin and checks its hash. It runs no gates.
    """
    task = cli.task(workspace, release, offline=offline)
    operation.write_standalone(task, output, frozen=locked)
    command = f"docker buildx build --platform {task.release.platform} {output}"
    file = output / "Dockerfile"
    return cli.Answer({"dockerfile": str(file)}, f"Wrote {file}. Build it with:\n  {command}")
