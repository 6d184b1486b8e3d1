from contextlib import suppress

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import size
from imgbuild.core.errors import BadInput, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.fleet.distribute import NodeState
from imgbuild.operations import sync as operation
from imgbuild.recipe.groups import read_groups
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.releases("release", metavar="RELEASE|IMAGE")
@options.nodes("--to names", "The groups, ssh hosts, Docker contexts or URLs.", required=True)
@options.flag("--verify", "Also run the GPU's gates on each node first.")
@options.flag("--candidate", "Send the candidate, under its own tag, to be gated there.")
def sync(
    workspace: Workspace,
    release: str,
    names: tuple[str, ...],
    verify: bool,
    candidate: bool,
) -> cli.Answer:
    """Copy the tagged image of RELEASE to nodes, and then move its tag on all of them or on none.

    Only missing layers are sent, and then any JIT caches. No container is stopped or started on the
    new image. IMAGE is the tag of any other image, which is sent as it is.
    """
    if _is_image(workspace, release):
        if verify or candidate:
            raise BadInput(f"--verify and --candidate need a release, and {release} is an image")
        return answer(
            *operation.sync_image(Engine(), Store(), release, names, read_groups(workspace))
        )
    task = cli.task(workspace, release)
    if candidate:
        return answer(task.candidate, *operation.sync_candidate(task, names, verify=verify))
    return answer(task.recipe.tag, *operation.sync(task, names, verify=verify))


def _is_image(workspace: Workspace, name: str) -> bool:
    """Return whether an argument names an image, and not a release.

    A plain name that matches nothing counts as a release, so that its error suggests a spelling.
    """
    try:
        workspace.release_file(name)
    except BadInput:
        with suppress(MissingResource):
            return ":" in name or bool(Engine().image(name))
    return False


def answer(tag: str, image: Image, states: list[NodeState]) -> cli.Answer:
    """Return the result of a move: what each node was sent, and the tag's image."""
    rows = [_row(state) for state in states]
    nodes = [{"node": state.name, "sent": state.sent, "warm": state.warm} for state in states]
    release = f", of {image.release}" if image.release and f":{image.release}" not in tag else ""
    lines = [draw.table(rows), f"{tag} is now {image.identity[:12]}{release}."]
    data = {"tag": tag, "identity": image.identity, "release": image.release, "nodes": nodes}
    return cli.Answer(data, "\n".join(filter(None, lines)))


def _row(state: NodeState) -> tuple[str, str, str]:
    sent = f"sent {size(state.sent)}" if state.sent else "had it already"
    return "ok", state.name, sent + (", warm" if state.warm else "")
