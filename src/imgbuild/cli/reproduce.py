from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.errors import CheckFailed
from imgbuild.operations import reproduce as operation
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.offline
@options.jobs
@options.builder
@options.resources
def reproduce(
    workspace: Workspace,
    release: str,
    offline: bool,
    jobs: int | None,
    builder: str | None,
    ignore_resources: bool,
) -> cli.Answer:
    """Build RELEASE again with no layer cache and no compiler cache, and compare the identities.

    On a difference it names the layers and files, and in a library the sections and CUDA units.
    """
    build_options = Options(jobs, builder, ignore_resources=ignore_resources)
    task = cli.task(workspace, release, offline=offline)
    result = operation.reproduce(task, build_options)
    if result.first == result.second:
        return cli.Answer(asdict(result), f"Reproduced: both builds are {result.first}.")
    both = f"{result.first[:12]} and {result.second[:12]}"
    lines = [f"Not reproduced: {both}, which is kept as {result.kept}."]
    for layer, files in result.layers.items():
        listed = [f"{path}: {difference}" for path, difference in files.items()]
        lines += draw.listing(f"{layer}:", listed or ["its order or headers"])
    return cli.Answer(asdict(result), "\n".join(lines), CheckFailed.exit_code)
