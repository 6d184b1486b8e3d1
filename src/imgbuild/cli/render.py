from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.pipeline import inputs as pipeline
from imgbuild.recipe.workspace import Workspace


@cli.command
@cli.release_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder to write.",
)
@cli.locked_option
@cli.offline_option
def render(
    workspace: Workspace, release: str, output: Path, locked: bool, offline: bool
) -> cli.Answer:
    """Write a Dockerfile and its context, which plain `docker buildx build` builds anywhere.

    It fetches each input at its pin and checks its hash. It runs no gates.
    """
    job = cli.job(workspace, release, offline=offline)
    pipeline.write_standalone(job, output, frozen=locked)
    command = f"docker buildx build --platform {job.release.platform} {output}"
    return cli.Answer(
        {"dockerfile": str(output / "Dockerfile")},
        f"Wrote {output / 'Dockerfile'}. Build it with:\n  {command}",
    )
