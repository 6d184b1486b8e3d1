"""Gives a group's tag to a release's image, on all the group's nodes or on none."""

from imgbuild.engine.image import Image
from imgbuild.engine.node import HERE
from imgbuild.fleet.distribute import NodeState
from imgbuild.fleet.groups import Group
from imgbuild.image.moves import move_to
from imgbuild.operations.delivery import Delivery
from imgbuild.pipeline.task import Task


def promote(
    task: Task, name: str, *, verify: bool, again: bool
) -> tuple[str, Image, list[NodeState]]:
    """Return the group's tag, the image that it has now, and what each node was sent."""
    recipe = task.recipe
    group = Group.open(recipe.workspace, name, task.journal, recipe.release.name)
    with task.using_store(), group.locked():
        delivery = Delivery.of_tagged(task, group.nodes, verify=verify)
        image = delivery.source.image
        advice = f"To promote it all the same: imgbuild promote {recipe.name} {name} --again"
        history = group.history()
        if not again:
            history.require_no_rollback(image.identity, advice)
        states = delivery.send(group.tag)
        # --again was not given for a rollback that came while the image was sent.
        seen = history.state().rolled_back.get(image.identity)
        history = group.history()
        overrules = bool(seen) and seen == history.state().rolled_back.get(image.identity)
        move = move_to(task.journal, group.tag, history, image, again=overrules)
        here = {HERE: image} if delivery.source.node == HERE else {}
        group.move(history, move, states, here)
        return group.tag, image, delivery.warmed(states)
