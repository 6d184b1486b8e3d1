import re
from dataclasses import asdict
from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.errors import BadInput
from imgbuild.operations import init as operation
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@click.argument("release", default="r1")
@options.value("--base", "IMAGE", f"The base image. For a new example: {operation.DEFAULT_BASE}.")
@options.value("--from env_file", "FILE", "Carry over a versions.env's pins.", type=options.FILE)
@options.value("--vllm", "TAG", "Instead, write a release of upstream vLLM at this tag.")
@options.flag("--ci", "Instead, write the workflows for GitHub Actions and Gitea.")
def init(
    workspace: Workspace,
    release: str,
    base: str | None,
    env_file: Path | None,
    vllm: str | None,
    ci: bool,
) -> cli.Answer:
    """Write a small workspace that builds, with the release RELEASE (r1 by default).

    No file is overwritten. With --base, that image is pulled and asked for its Python version.
    """
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", release, re.ASCII):
        raise BadInput("the release must have a plain name, such as r1")
    if base and not re.fullmatch(r"[a-z0-9][\w./:@-]*", base):
        raise BadInput("the base must be an image, such as debian:12-slim")
    if ci and (env_file or base):
        raise BadInput("--ci takes neither --from nor --base")
    if vllm is not None and (ci or env_file):
        raise BadInput("--vllm takes neither --ci nor --from")
    if ci:
        started = operation.add_workflow(workspace)
        next_step = "The first lines of each file name the variables to set."
    elif vllm is not None:
        started = operation.start_vllm(workspace, release, vllm, base)
        next_step = f"Next: imgbuild check {release}"
    elif env_file:
        started = operation.start_from(workspace, Store(), env_file, release, base)
        next_step = f"Next: imgbuild check {release}"
    else:
        started = operation.start(workspace, Store(), release, base)
        next_step = f"Next: imgbuild build {release}"
    if base:
        operation.match_python(workspace, Store(), release)
    skipped = [f"{name}: {why}" for name, why in started.left.items()]
    lines = draw.listing("Wrote:", started.files)
    lines += draw.listing("Not carried over:", skipped, len(skipped))
    return cli.Answer(asdict(started), "\n".join([*lines, next_step]))
