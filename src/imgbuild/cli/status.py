from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource
from imgbuild.fleet import status as fleet
from imgbuild.operations import contains as operation
from imgbuild.pipeline.task import Task
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.optional_release
@options.value("--on nodes", "HOST", "A node to ask. Default: those last synced.", multiple=True)
@options.value("--contains", "COMMIT", "Instead, say whether the image has this commit.")
def status(
    workspace: Workspace, release: str | None, nodes: tuple[str, ...], contains: str | None
) -> cli.Answer:
    """Show the image that each node has tagged for RELEASE, and what its containers run.

    A node that has JIT caches for that image is marked as warm. --contains also takes a pull
    request, as '#582' or 'SOURCE#582', and exits with 1 if the image does not contain it.
    """
    if contains:
        if not release:
            raise BadInput("--contains needs a RELEASE")
        return _contains(cli.task(workspace, release), contains)
    states = []
    for name in [release] if release else workspace.releases():
        task = cli.task(workspace, name)
        states += fleet.status(task.recipe, task.engine, task.store, nodes)
    text = draw.table([("node", "tag", "tagged", "running"), *map(_row, states)])
    code = MissingResource.exit_code if any(state.error for state in states) else 0
    return cli.Answer({"nodes": [*map(asdict, states)]}, text, code)


def _contains(task: Task, change: str) -> cli.Answer:
    image, sources = operation.contains(task, change)
    data = {"identity": image.identity, "contains": bool(sources), "sources": sources}
    if not sources:
        return cli.Answer(data, f"{task.recipe.tag} does not have {change}.", CheckFailed.exit_code)
    where = "; ".join(f"{name}: {how}" for name, how in sources.items())
    return cli.Answer(data, f"{task.recipe.tag} has {change} ({where}).")


def _row(state: fleet.Status) -> tuple[str, ...]:
    running = [
        f"{name} {identity[:12]}" + ("" if identity == state.tagged else " (not the tagged image)")
        for name, identity in state.running.items()
    ]
    tagged = "error" if state.error else (state.tagged or "-")[:12]
    tagged += " warm" if state.warm else ""
    return state.node, state.tag, tagged, state.error or "\n".join(running) or "-"
