from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options, outcome
from imgbuild.core.errors import BadInput
from imgbuild.operations.trial import try_variation
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.value(
    "--source sources", "NAME=DIR", "Build this source from a git working tree.", multiple=True
)
@options.value(
    "--without", "CHANGE", "Leave out a patch, or a pull request such as '#582'.", multiple=True
)
@options.only
@options.cluster
@options.offline
@options.jobs
@options.resources
@options.junit
def try_(
    workspace: Workspace,
    release: str,
    sources: tuple[str, ...],
    without: tuple[str, ...],
    only: tuple[str, ...],
    cluster: tuple[str, ...],
    offline: bool,
    jobs: int | None,
    ignore_resources: bool,
    junit_file: Path | None,
) -> cli.Answer:
    """Build and gate a variation of RELEASE, as NAME:RELEASE-try.

    A working tree is used as it is, with its uncommitted and untracked files. No lock is written
    and no release tag moves. The image can never be promoted.
    """
    task = cli.task(workspace, release, offline=offline, cluster=cluster)
    build_options = Options(jobs, ignore_resources=ignore_resources)
    working_trees = _working_trees(workspace, sources)
    task, result = try_variation(task, working_trees, without, only, build_options)
    outcome.write_junit(junit_file, [result])
    text = f"{outcome.text(task, result)}\n{draw.table([('trial   ', task.candidate)])}"
    return cli.Answer(outcome.data(result) | {"image": task.candidate}, text, result.exit_code)


def _working_trees(workspace: Workspace, sources: tuple[str, ...]) -> dict[str, Path]:
    """Parse each NAME=DIR. A DIR that is not in the current folder starts at the workspace."""
    folders = {}
    for argument in sources:
        name, _, folder = argument.partition("=")
        if not folder or name in folders:
            raise BadInput(f"--source {argument}: expected NAME=DIR, once for each source")
        path = Path(folder).expanduser()
        folders[name] = (path if path.exists() else workspace.root / path).resolve()
    return folders
