from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.cli import overview as page
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.fleet import status as fleet
from imgbuild.operations import contains as operation
from imgbuild.operations.overview import overview
from imgbuild.pipeline.task import Task
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.optional_release
@options.nodes("--on nodes", "The nodes to ask for a release's tag. Default: those last synced.")
@options.value("--contains", "COMMIT", "Instead, say whether the image has this commit.")
def status(
    workspace: Workspace, release: str | None, nodes: tuple[str, ...], contains: str | None
) -> cli.Answer:
    """Show each release's tag, candidate, gates and scores, each group, and the running builds.

    With RELEASE, show the image that each node has tagged for it, and what its containers run. A
    node that has JIT caches for that image is marked as warm. --contains also takes a pull
    request, as '#582' or 'SOURCE#582', and exits with 1 if the image does not contain it.
    """
    if contains:
        if not release:
            raise BadInput("--contains needs a RELEASE")
        return _contains(cli.task(workspace, release), contains)
    if not release:
        if not workspace.root.is_dir():
            raise BadInput(f"there is no folder {workspace.root}")
        everything = overview(workspace, Store(), Engine(), nodes)
        code = MissingResource.exit_code if everything.missing else 0
        if any(one.error for one in everything.releases):
            code = BadInput.exit_code
        return cli.Answer(page.data(everything), page.text(everything), code)
    task = cli.task(workspace, release)
    states = fleet.of_release(task.recipe, task.journal, nodes)
    code = MissingResource.exit_code if any(state.error for state in states) else 0
    return cli.Answer({"nodes": [*map(asdict, states)]}, page.release_text(states), code)


def _contains(task: Task, change: str) -> cli.Answer:
    image, sources = operation.contains(task, change)
    data = {"identity": image.identity, "contains": bool(sources), "sources": sources}
    if not sources:
        return cli.Answer(data, f"{task.recipe.tag} does not have {change}.", CheckFailed.exit_code)
    where = "; ".join(f"{name}: {how}" for name, how in sources.items())
    return cli.Answer(data, f"{task.recipe.tag} has {change} ({where}).")
