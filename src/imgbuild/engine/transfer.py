"""Copies an image between engines, sending only the layers that the receiver lacks."""

from itertools import takewhile

from imgbuild import events
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.image import Image
from imgbuild.errors import CheckFailed, Error
from imgbuild.store.files import Store


def shared_layers(image: Image, others: list[Image]) -> int:
    """How many of an image's first layers an engine has. Order counts."""

    def shared(other: Image) -> int:
        pairs = zip(image.layers, other.layers, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    return max(map(shared, others), default=0)


def deliver(archive: ImageArchive, image: Image, engine: Engine, tag: str, skip: int) -> Image:
    """Load under a tag, which stays only if the image has the same identity and starts."""
    try:
        archive.load(engine, tag, skip)
        arrived = engine.image(tag)
        if not arrived or arrived.identity != image.identity:
            raise CheckFailed(f"what arrived on {engine} lacks the identity {image.identity[:12]}")
        if not (started := engine.run(arrived.id, ["true"])).ok:
            raise CheckFailed(f"the image does not start on {engine}: {last_line(started.err)}")
    except Error:
        engine.discard(tag)
        raise
    return arrived


def transfer(image: Image, source: Engine, target: Engine, tag: str, store: Store) -> Image:
    skip = shared_layers(image, target.images())
    with events.step(f"copy from {source.host or 'here'}"), store.scratch() as scratch:
        archive = ImageArchive.save(source, image, scratch, image.layers[skip:])
        return deliver(archive, image, target, tag, skip)
