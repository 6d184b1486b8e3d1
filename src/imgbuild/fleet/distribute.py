"""Puts one image on several nodes, and moves its tag on all of them or on none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from imgbuild import events, process
from imgbuild.engine.archive import Parcel
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transfer import deliver, shared_layers
from imgbuild.errors import Error, Lacking
from imgbuild.findings import Faults, Findings
from imgbuild.fleet.node import AT_ONCE, free_disk, node
from imgbuild.text import size
from imgbuild.verify.tags import immutable

_SPARE = 1 << 28


@dataclass(frozen=True)
class Visit:
    name: str
    engine: Engine
    previous: Image | None
    """What the moving tag stood for."""
    image: Image | None
    skip: int
    sent: int = 0


def spread(
    image: Image,
    tag: str,
    names: Sequence[str],
    pack: Callable[[int], Parcel],
    approve: Callable[[Engine, Image], None] | None = None,
) -> list[Visit]:
    """`pack` gives the image without its first layers; `approve` may object to a node's copy."""
    found, incoming = Findings(), f"{tag}-incoming"

    def each(work: Callable[[Visit], Visit], visits: list[Visit]) -> list[Visit]:
        done = process.parallel(lambda v: found.attempt(v.name, partial(work, v)), visits, AT_ONCE)
        return [visit for visit in done if visit]

    def survey(visit: Visit) -> Visit:
        visit.engine.require()
        images = visit.engine.images()
        same = next((other for other in images if other.identity == image.identity), None)
        skip = len(image.layers) if same else shared_layers(image, images)
        return replace(visit, previous=visit.engine.image(tag), image=same, skip=skip)

    def send(parcel: Parcel, visit: Visit) -> Visit:
        if visit.image:
            return visit
        count = parcel.size(visit.skip)
        _check_disk(visit.engine, count)
        with events.step(f"send {size(count)} to {visit.name}"):
            arrived = deliver(parcel, image, visit.engine, incoming, visit.skip)
            return replace(visit, image=arrived, sent=count)

    visits = each(survey, [Visit(name, node(name), None, None, 0) for name in dict.fromkeys(names)])
    if skips := [visit.skip for visit in visits if not visit.image]:
        visits = each(partial(send, pack(min(skips))), visits)
    for visit in visits:
        if approve and visit.image:
            found.attempt(visit.name, partial(approve, visit.engine, visit.image))
    if found.all():
        advice = "Mend that, and run this again. What was sent stays."
        found.warn("tags", f"{tag} has moved on no node", advice)
        raise Faults(found.all())
    _move_tags(visits, tag, incoming)
    return visits


def _check_disk(engine: Engine, count: int) -> None:
    """An engine unpacks what it is sent beside the archive itself."""
    free, needed = free_disk(engine), 2 * count + _SPARE
    if free is None:
        events.warn(f"the free disk of {engine} cannot be asked for")
    elif free < needed:
        message = f"it has {size(free)} of disk free, and needs {size(needed)}"
        raise Lacking(message, "Make room there.")


def _move_tags(visits: list[Visit], tag: str, incoming: str) -> None:
    moved = []
    try:
        for visit in visits:
            assert visit.image
            visit.engine.tag(visit.image, immutable(tag, visit.image.identity))
            moved.append(visit)
            visit.engine.tag(visit.image, tag)
    except BaseException:
        for visit in moved:
            with suppress(Error):
                if visit.previous:
                    visit.engine.tag(visit.previous, tag)
                else:
                    visit.engine.untag(tag)
        raise
    for visit in visits:
        with suppress(Error):
            visit.engine.untag(incoming)
