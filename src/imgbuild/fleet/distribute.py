"""Puts one image on several nodes, and moves its tag on all of them or on none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imgbuild.core import events, process
from imgbuild.core.display import size
from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.core.findings import Findings, ReleaseErrors
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.node import AT_ONCE, free_disk
from imgbuild.engine.transfer import IdentityMismatch, deliver, held_layers
from imgbuild.image.history import History, Move
from imgbuild.image.journal import Journal
from imgbuild.image.moves import move_tag, set_tag
from imgbuild.image.tags import is_release_tag, require_unclaimed
from imgbuild.store.store import Store

_SPARE_DISK = 1 << 28


@dataclass(frozen=True)
class NodeState:
    name: str
    engine: Engine
    image: Image | None = None
    held: tuple[Blob, ...] = ()
    """The image's first layers, which need not be sent."""
    sent: int = 0
    warm: bool = False


Pack = Callable[[int], ImageArchive]
"""Returns the image without so many of its first layers."""
Approve = Callable[[Engine, Image], None]
"""Raises to reject a node's copy."""


def copy_under(
    tag: str,
    image: Image,
    nodes: Mapping[str, Engine],
    store: Store,
    pack: Pack,
    approve: Approve | None = None,
) -> list[NodeState]:
    """Send an image under a tag that no gate has to earn."""
    states = send_image(image, tag, nodes, store, pack, approve, is_earned=False)
    set_tag(nodes, _copies(states), tag)
    _remove_incoming_tags(states, tag, is_earned=False)
    return states


def move_on_nodes(
    journal: Journal,
    tag: str,
    history: History,
    move: Move,
    states: Sequence[NodeState],
    more: Mapping[str, Image] = {},
) -> None:
    """Move an earned tag on the nodes that `send_image` has reached, and on `more` engines."""
    move_tag(journal, tag, history, move, _copies(states) | {**more})
    _remove_incoming_tags(states, tag, is_earned=True)


def send_image(
    image: Image,
    tag: str,
    nodes: Mapping[str, Engine],
    store: Store,
    pack: Pack,
    approve: Approve | None = None,
    *,
    is_earned: bool = True,
) -> list[NodeState]:
    """Make sure that every node has an image and may take a tag. No tag moves yet."""
    findings = Findings()
    incoming = _own_tag(image, tag, is_earned=is_earned)

    def each(work: Callable[[NodeState], NodeState], states: list[NodeState]) -> list[NodeState]:
        done = process.parallel(
            lambda state: findings.attempt(state.name, partial(work, state)), states, AT_ONCE
        )
        return [state for state in done if state]

    def inspect(state: NodeState) -> NodeState:
        state.engine.require()
        if is_earned:
            require_unclaimed(state.engine, tag, image)
        else:
            _require_no_release(state.engine, tag)
        images = state.engine.images()
        # Labels are not part of the identity, but they name the release and its JIT caches.
        alike = (other for other in images if other.labels == image.labels)
        same = next((other for other in alike if other.identity == image.identity), None)
        held = () if same else held_layers(image, state.engine, images, store)
        return replace(state, image=same, held=held)

    def send(whole: ImageArchive, state: NodeState) -> NodeState:
        return state if state.image else _send(whole, image, incoming, state, store)

    states = each(inspect, [NodeState(name, engine) for name, engine in nodes.items()])
    while skips := [len(state.held) for state in states if not state.image]:
        states = each(partial(send, pack(min(skips))), states)
    for state in states:
        if approve and state.image:
            findings.attempt(state.name, partial(approve, state.engine, state.image))
    if findings.all():
        advice = "Fix that, and run this again. What was sent stays."
        findings.warn(Warn.TAGS, "tags", f"{tag} was not moved on any node", advice)
        raise ReleaseErrors(findings.all())
    return states


def saved_layers(engine: Engine, image: Image, scratch: Path) -> Pack:
    def pack(skip: int) -> ImageArchive:
        with events.step("pack the layers"):
            return ImageArchive.save(engine, image, scratch / "layers", image.layers[skip:])

    return pack


def _require_no_release(engine: Engine, tag: str) -> None:
    holder = engine.image(tag)
    if holder and is_release_tag(holder, tag):
        message = f"{tag} on {engine} is a tag of the release {holder.release}"
        raise CheckFailed(message, "Give the image another tag.")


def _send(whole: ImageArchive, image: Image, tag: str, state: NodeState, store: Store) -> NodeState:
    """Send the missing layers. A node that cannot reuse its own is returned with none held."""
    archive = whole.on_top_of(state.held)
    sent = state.sent + archive.size
    _check_disk(state.engine, archive.size)
    try:
        with events.step(f"send {size(archive.size)} to {state.name}"):
            incoming = state.engine.scratch_tag(tag, "incoming")
            arrived = deliver(archive, image, state.engine, incoming, store)
    except IdentityMismatch:
        if not state.held:
            raise
        events.warn(
            Warn.SLOWER, f"{state.name} could not use the layers that it has, so all are sent"
        )
        return replace(state, held=(), sent=sent)
    return replace(state, image=arrived, sent=sent)


def _check_disk(engine: Engine, count: int) -> None:
    """Raise unless an engine has space for both the archive and the unpacked layers."""
    free = free_disk(engine)
    needed = 2 * count + _SPARE_DISK
    if free is None:
        events.warn(Warn.MACHINE, f"cannot read the free disk space of {engine}")
    elif free < needed:
        message = f"it has {size(free)} of disk free, and needs {size(needed)}"
        raise MissingResource(message, engine.how_to_free_disk)


def _copies(states: Sequence[NodeState]) -> dict[str, Image]:
    return {state.name: state.image for state in states if state.image}


def _own_tag(image: Image, tag: str, *, is_earned: bool) -> str:
    """Return the tag that an image arrives beside. Two may be on their way to one group."""
    return f"{tag.rpartition(':')[0]}:{image.release}" if is_earned else tag


@uninterrupted()
def _remove_incoming_tags(states: Sequence[NodeState], tag: str, *, is_earned: bool) -> None:
    for state in states:
        assert state.image
        try:
            own = _own_tag(state.image, tag, is_earned=is_earned)
            incoming = state.engine.image(name := state.engine.scratch_tag(own, "incoming"))
            if incoming and incoming.id == state.image.id:
                state.engine.untag(name)
        except Error as error:
            events.warn(Warn.LEFT_BEHIND, f"a scratch tag is left on {state.name}: {error.message}")
