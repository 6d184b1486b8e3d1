"""Copies an image between engines, sending only the layers that the receiver lacks."""

from collections.abc import Sequence
from itertools import takewhile

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.engine.archive import Blob, ImageArchive, stored_layers
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_NO_SUCH_PROGRAM = 127  # An image that imgbuild did not build may have no `true`.
_STORED_LAYERS = Memo("stored-layers", list[tuple[str, int, str]])


class IdentityMismatch(CheckFailed):
    """An engine reports a different identity for the image that it was sent."""


def held_layers(
    image: Image, engine: Engine, others: Sequence[Image], store: Store
) -> tuple[Blob, ...]:
    """Return the leading layers that an engine has in its `others`, with its digests for them."""

    def shared(other: Image) -> int:
        pairs = zip(image.layers, other.layers, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    count = max(map(shared, others), default=0)
    if not (count and engine.uses_containerd):
        return tuple(Blob(layer, 0) for layer in image.layers[:count])
    holders = [other for other in others if shared(other) == count]
    return _blobs_of_any(holders, engine, store)[:count]


def _blobs_of_any(images: Sequence[Image], engine: Engine, store: Store) -> tuple[Blob, ...]:
    """Return the layers of one of these images, under the digests that the engine has for them.

    The containerd store names a layer by the digest of its download, which is usually gzipped. Only
    `docker save` tells that digest. An ID there covers the manifest, so the answer is kept.
    """
    for image in images:
        if known := store.recall(_STORED_LAYERS, [image.id, image.platform]):
            return tuple(Blob(*fields) for fields in known)
    smallest = min(images, key=lambda image: image.size)
    with events.step(f"read the layers of {smallest.short_id} on {engine.host or 'this engine'}"):
        blobs = stored_layers(engine, smallest)
    _remember(store, smallest, blobs)
    return blobs


def _remember(store: Store, image: Image, blobs: Sequence[Blob]) -> None:
    fields = [(blob.digest, blob.size, blob.compression) for blob in blobs]
    store.remember(_STORED_LAYERS, [image.id, image.platform], fields)


def deliver(archive: ImageArchive, image: Image, engine: Engine, tag: str, store: Store) -> Image:
    """Load an image under a tag. The tag is removed unless the identity matches and it starts."""
    try:
        archive.load(engine, tag)
        arrived = engine.image(tag)
        if not arrived or arrived.identity != image.identity:
            message = f"identity mismatch on {engine}: expected {image.identity[:12]}"
            raise IdentityMismatch(message)
        started = engine.run(arrived.id, ["true"])
        if not started.ok and (image.release or started.code != _NO_SUCH_PROGRAM):
            raise CheckFailed(f"the image does not start on {engine}: {last_line(started.err)}")
    except BaseException:
        engine.discard(tag)
        raise
    if engine.uses_containerd:
        _remember(store, arrived, archive.layers)
    return arrived


def transfer(image: Image, source: Engine, target: Engine, tag: str, store: Store) -> Image:
    held = held_layers(image, target, target.images(), store)
    with events.step(f"copy from {source.host or 'here'}"), store.scratch() as scratch:
        archive = ImageArchive.save(source, image, scratch, image.layers[len(held) :])
        return deliver(archive.on_top_of(held), image, target, tag, store)
