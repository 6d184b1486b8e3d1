"""Sends a release, its candidate or any other image to nodes."""

from collections.abc import Collection, Sequence

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image, full_name
from imgbuild.engine.node import HERE
from imgbuild.fleet.distribute import NodeState, copy_under, move_on_nodes, saved_layers
from imgbuild.fleet.places import Located
from imgbuild.image import tags
from imgbuild.image.journal import Journal
from imgbuild.image.results import Results
from imgbuild.operations.delivery import Delivery, rendering_of
from imgbuild.pipeline.task import Task
from imgbuild.store.store import Store


def sync(task: Task, names: Sequence[str], *, verify: bool) -> tuple[Image, list[NodeState]]:
    tag, journal = task.recipe.tag, task.journal
    with task.writing_tags():
        delivery = Delivery.of_tagged(task, journal.use(names), verify=verify)
        image = delivery.source.image
        states = delivery.send(tag)
        history = journal.history(tag)
        others = [name for name in names if name != HERE]
        move = history.new_move(
            "sync", identity=image.identity, release=image.release, nodes=others
        )
        # This engine keeps the list of the nodes, for a later `status` or `rollback`.
        journal.share(history, [HERE], required=False)
        move_on_nodes(journal, tag, history, move, states)
        return image, delivery.warmed(states)


def sync_candidate(
    task: Task, names: Sequence[str], *, verify: bool
) -> tuple[Image, list[NodeState]]:
    with task.writing_tags():
        if not (image := task.engine.image(task.candidate)):
            raise task.not_built(f"there is no {task.candidate}")
        nodes = task.journal.use(names)
        source = Located(HERE, task.engine, image)
        delivery = Delivery(task, source, nodes, rendering_of(task, image), verify)
        with delivery.packing() as (pack, approve):
            states = copy_under(task.candidate, image, nodes, task.store, pack, approve)
        task.journal.share(Results(subject=image.identity), nodes)
        return image, delivery.warmed(states)


def sync_image(
    engine: Engine, store: Store, reference: str, names: Sequence[str], groups: Collection[str]
) -> tuple[str, Image, list[NodeState]]:
    """Send any image under its own tag. No gate is checked, so an earned tag is refused."""
    tag = reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"
    if (
        "@" in tag
        or not (image := engine.image(tag))
        or full_name(tag) not in map(full_name, image.tags)
    ):
        raise BadInput(f"'{reference}' is not a release or an image tag of {engine}")
    if tags.is_release_tag(image, tag):
        message = f"{tag} is a tag of the release {image.release}"
        raise BadInput(message, f"In its workspace, run: imgbuild sync {image.release} --to HOST")
    journal = Journal(store, engine)
    nodes = journal.use(names)
    if (image.release and tag.rpartition(":")[2] in groups) or journal.history(tag).moves:
        message = f"{tag} is the tag of a release or a group, which an image must earn"
        raise CheckFailed(
            message, "Give the image another tag, or run: imgbuild promote RELEASE GROUP"
        )
    with store.in_use(), store.scratch() as scratch:
        pack = saved_layers(engine, image, scratch)
        return tag, image, copy_under(tag, image, nodes, store, pack)
