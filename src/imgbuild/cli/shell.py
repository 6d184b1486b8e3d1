import re

import click

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.dockerfile.shell import COMMAND, START
from imgbuild.operations.shell import prepare_shell
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@click.argument("stage", required=False)
@options.offline
def shell(workspace: Workspace, release: str, stage: str | None, offline: bool) -> cli.Answer:
    """Open a shell in the stage where the last build of RELEASE failed, or in STAGE.

    It has the stage's sources and environment, and a copy of the compiler cache. Nothing that you
    do there is kept. The exit code is the shell's. With --json the shell is not opened, and `run`
    is the command that opens it.
    """
    prepared = prepare_shell(cli.task(workspace, release, offline=offline), stage)
    image = prepared.image
    run = ["docker", "run", "--rm", "-it", *prepared.options, "--entrypoint=sh", image, START]
    data = {"stage": prepared.stage, "command": prepared.command, "image": image, "run": run}
    # Restore the line breaks that the command had in its template.
    command = re.sub(r" {2,}&& ", " \\\\\n    && ", prepared.command)
    text = f"The command of {prepared.stage}:\n  {command}\nTo run it here: {COMMAND}"
    return cli.Answer(data, text, then=prepared.open)
