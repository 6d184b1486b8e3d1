from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.engine.client import Engine
from imgbuild.errors import BadInput
from imgbuild.pipeline import bundle as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.files import Store
from imgbuild.text import size

_FILE = click.Path(dir_okay=False, path_type=Path)


@cli.command
@cli.optional_release_argument
@click.option("-o", "--output", type=_FILE, help="The archive to write.")
@click.option("--with-base", is_flag=True, help="Put the base image in too.")
@click.option(
    "--load", type=_FILE, help="Check this archive, and load it into the store and the workspace."
)
@cli.offline_option
def bundle(
    workspace: Workspace,
    release: str | None,
    output: Path | None,
    with_base: bool,
    load: Path | None,
    offline: bool,
) -> cli.Answer:
    """Pack the recipe, lock, git objects and packages of RELEASE into one archive, or load one."""
    if load and not (release or output or with_base):
        name = pipeline.load(load, workspace, Store(), Engine())
        return cli.Answer(
            {"release": name}, f"Loaded {name}. Build it with: imgbuild build {name} --offline"
        )
    if load or not (release and output):
        raise BadInput("give either RELEASE and -o FILE, or --load FILE")
    lock = pipeline.make(cli.job(workspace, release, offline=offline), output, with_base=with_base)
    count = output.stat().st_size
    return cli.Answer(
        {"release": lock.release, "file": str(output), "bytes": count},
        f"Wrote {output} ({size(count)}).",
    )
