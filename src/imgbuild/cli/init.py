import re
from dataclasses import asdict
from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.errors import BadInput
from imgbuild.pipeline import init as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.files import Store


@cli.command
@click.argument("release", default="r1")
@click.option(
    "--base",
    metavar="IMAGE",
    help=(
        f"The base image. Default: {pipeline.DEFAULT_BASE}, or that of the image that is extended."
    ),
)
@click.option(
    "--from",
    "env_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Carry over the NAME_REPO, NAME_PIN and NAME_TREE variables of a versions.env.",
)
@click.option(
    "--ci", is_flag=True, help="Instead, write the workflow for GitHub Actions and Gitea."
)
def init(
    workspace: Workspace, release: str, base: str | None, env_file: Path | None, ci: bool
) -> cli.Answer:
    """Write a small workspace that builds, with the release RELEASE (r1 by default).

    No file is overwritten.
    """
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", release, re.ASCII) or (
        base and not re.fullmatch(r"[a-z0-9][\w./:@-]*", base)
    ):
        raise BadInput(
            "the release and the base must be plain names, such as r1 and debian:12-slim"
        )
    if ci and (env_file or base):
        raise BadInput("--ci takes neither --from nor --base")
    if ci:
        started, then = (
            pipeline.add_workflow(workspace),
            "Its first lines name the variables to set.",
        )
    elif env_file:
        started, then = (
            pipeline.start_from(workspace, env_file, release, base),
            f"Next: imgbuild check {release}",
        )
    else:
        started, then = (
            pipeline.start(workspace, Store(), release, base),
            f"Next: imgbuild build {release}",
        )
    left = [f"{name}: {why}" for name, why in started.left.items()]
    lines = [
        *draw.listing("Wrote:", started.files),
        *draw.listing("Not carried over:", left, len(left)),
        then,
    ]
    return cli.Answer(asdict(started), "\n".join(lines))
