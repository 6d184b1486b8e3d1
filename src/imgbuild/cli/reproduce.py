from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.pipeline import reproduce as pipeline
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.workspace import Workspace


@cli.command
@cli.release_argument
@cli.offline_option
@cli.jobs_option
@cli.builder_option
@cli.resources_option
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
    options = Options(jobs, builder, ignore_resources=ignore_resources)
    result = pipeline.reproduce(cli.job(workspace, release, offline=offline), options)
    if result.first == result.second:
        return cli.Answer(asdict(result), f"Reproduced: both builds are {result.first}.")
    lines = [
        (
            f"Not reproduced: {result.first[:12]} and {result.second[:12]}, "
            f"which is kept as {result.kept}."
        )
    ]
    for layer, files in result.layers.items():
        lines += draw.listing(
            f"{layer}:",
            [f"{path}: {how}" for path, how in files.items()] or ["its order or headers"],
        )
    return cli.Answer(asdict(result), "\n".join(lines), 1)
