from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput
from imgbuild.operations.bisect import run
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.releases("good")
@options.releases("bad")
@options.value("--gate gates", "GATE", "The test: a gate of BAD. May be repeated.", multiple=True)
@options.value("--run command", "COMMAND", "The test: a shell command, given $IMGBUILD_IMAGE.")
@options.flag("--restart", "Measure every step afresh, and forget an interrupted run.")
@options.cluster
@options.jobs
@options.resources
def bisect(
    workspace: Workspace,
    good: str,
    bad: str,
    gates: tuple[str, ...],
    command: str | None,
    restart: bool,
    cluster: tuple[str, ...],
    jobs: int | None,
    ignore_resources: bool,
) -> cli.Answer:
    """Find the first change between GOOD and BAD that fails a test. Each is a release or a lock.

    A test command exits with 0 for good, 125 to skip, and any other code up to 127 for bad. A step
    that does not build is skipped. No lock is written and no release tag moves. Run it again to
    resume after an interruption.
    """
    if bool(gates) == bool(command):
        raise BadInput("give either --gate or --run")
    name = Path(bad).name.removesuffix(".lock.json").removesuffix(".yaml")
    if name in workspace.releases(built_in=True):
        cli.watch(load(workspace, name))
    build_options = Options(jobs, ignore_resources=ignore_resources)
    test = run.Test(gates, command)
    result = run.bisect(
        workspace, Store(), (good, bad), test, build_options, restart=restart, cluster=cluster
    )
    suspects = [
        {"kind": change.kind, "owner": change.owner, "name": change.name, "detail": change.detail}
        for change in result.suspects
    ]
    is_found = len(suspects) == 1
    data = {
        "culprit": suspects[0] if is_found else None,
        "suspects": suspects,
        "changes": result.changes,
        "steps": [step._asdict() for step in result.steps],
    }
    after = f"After {plural(len(result.steps), 'step')}"
    title = f"{after}, the culprit is:" if is_found else f"{after}, these could not be separated:"
    return cli.Answer(data, "\n".join(draw.listing(title, [*map(str, result.suspects)], 50)))
