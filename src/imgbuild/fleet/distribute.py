"""Puts one image on several nodes, and moves its tag on all of them or on none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from imgbuild import events, process
from imgbuild.display import size
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transfer import deliver, shared_layers
from imgbuild.errors import Error, MissingResource
from imgbuild.findings import Faults, Findings
from imgbuild.fleet.node import AT_ONCE, free_disk, node
from imgbuild.verify.tags import immutable, require_unclaimed

_SPARE = 1 << 28


@dataclass(frozen=True)
class NodeState:
    name: str
    engine: Engine
    previous: Image | None
    """What the moving tag stood for."""
    image: Image | None
    skip: int
    sent: int = 0


def distribute(
    image: Image,
    tag: str,
    names: Sequence[str],
    pack: Callable[[int], ImageArchive],
    approve: Callable[[Engine, Image], None] | None = None,
) -> list[NodeState]:
    """`pack` gives the image without its first layers; `approve` may object to a node's copy."""
    found = Findings()

    def each(work: Callable[[NodeState], NodeState], states: list[NodeState]) -> list[NodeState]:
        done = process.parallel(lambda v: found.attempt(v.name, partial(work, v)), states, AT_ONCE)
        return [state for state in done if state]

    def inspect(state: NodeState) -> NodeState:
        state.engine.require()
        require_unclaimed(state.engine, tag, image)
        images = state.engine.images()
        same = next((other for other in images if other.identity == image.identity), None)
        skip = len(image.layers) if same else shared_layers(image, images)
        return replace(state, previous=state.engine.image(tag), image=same, skip=skip)

    def send(archive: ImageArchive, state: NodeState) -> NodeState:
        if state.image:
            return state
        count = archive.size(state.skip)
        _check_disk(state.engine, count)
        with events.step(f"send {size(count)} to {state.name}"):
            incoming = state.engine.scratch_tag(tag, "incoming")
            arrived = deliver(archive, image, state.engine, incoming, state.skip)
            return replace(state, image=arrived, sent=count)

    states = each(
        inspect, [NodeState(name, node(name), None, None, 0) for name in dict.fromkeys(names)]
    )
    if skips := [state.skip for state in states if not state.image]:
        states = each(partial(send, pack(min(skips))), states)
    for state in states:
        if approve and state.image:
            found.attempt(state.name, partial(approve, state.engine, state.image))
    if found.all():
        advice = "Fix that, and run this again. What was sent stays."
        found.warn("tags", f"{tag} has moved on no node", advice)
        raise Faults(found.all())
    _move_tags(states, tag)
    return states


def _check_disk(engine: Engine, count: int) -> None:
    """An engine unpacks what it is sent beside the archive itself."""
    free, needed = free_disk(engine), 2 * count + _SPARE
    if free is None:
        events.warn(f"the free disk of {engine} cannot be asked for")
    elif free < needed:
        message = f"it has {size(free)} of disk free, and needs {size(needed)}"
        raise MissingResource(message, "Free disk space there.")


def _move_tags(states: list[NodeState], tag: str) -> None:
    moved = []
    try:
        for state in states:
            assert state.image
            state.engine.tag(state.image, immutable(tag, state.image.identity))
            moved.append(state)
            state.engine.tag(state.image, tag)
    except BaseException:
        for state in moved:
            _move_back(state, tag)
        raise
    for state in states:
        try:
            state.engine.untag(state.engine.scratch_tag(tag, "incoming"))
        except Error as error:
            events.warn(f"a scratch tag is left on {state.name}: {error.message}")


def _move_back(state: NodeState, tag: str) -> None:
    try:
        if state.previous:
            state.engine.tag(state.previous, tag)
        else:
            state.engine.untag(tag)
    except Error as error:
        events.warn(f"{tag} could not be moved back on {state.name}: {error.message}")
