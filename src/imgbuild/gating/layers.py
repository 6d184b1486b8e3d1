"""What an image's top layers hold. With that, a probe can tell which layer each file comes from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from imgbuild.core.hashing import digest
from imgbuild.dockerfile.render import Rendering
from imgbuild.dockerfile.source_build import Layer
from imgbuild.dockerfile.syntax import parts, read_stages
from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.recipe.lock import IN_IMAGE

_LISTING = "/etc/imgbuild/top-layer-"

Listings = Mapping[str, Sequence[str]]
"""For some diff IDs, the path of each entry that is no folder."""


@dataclass(frozen=True)
class Layers:
    """Each layer is named by a digest of its own diff ID and all those below it."""

    lower: str
    """The highest layer that is not listed."""
    top: tuple[tuple[str, Sequence[str]], ...]
    """The layers above it, from the lowest, each with its paths."""

    @classmethod
    def of(cls, image: Image, listings: Listings) -> "Layers":
        layers = image.layers
        count = len(layers)
        while count and layers[count - 1] in listings:
            count -= 1
        top = ((digest(layers[: n + 1]), listings[layers[n]]) for n in range(count, len(layers)))
        return cls(digest(layers[:count]), tuple(top))


def read_listings(engine: Engine, image: Image, rendering: Rendering) -> Listings:
    """An image's own listings of its top layers. Without any, the gates check every file."""
    layers = rendering.plan.listed_layers
    if not layers or not _ends_with(rendering, [*layers, Layer("lock")]):
        return {}
    names = [f"{_LISTING}{number}" for number, _ in enumerate(layers, 1)]
    texts = files.read(engine, image, *names)
    if not all(texts):
        return {}  # Docker may leave out a layer that is empty, and the others would shift.
    paths = [_paths(os.fsdecode(text or b"")) for text in texts]
    top = image.layers[-len(layers) - 1 :]
    return dict(zip(top, [*paths, [IN_IMAGE, *names]], strict=True))


def _ends_with(rendering: Rendering, layers: Sequence[Layer]) -> bool:
    """An image's own template may add layers, of which there is no listing."""
    instructions = read_stages(rendering.files["Dockerfile"].decode())[-1].instructions
    steps = [one for one in instructions if parts(one)[0] in ("ADD", "COPY", "RUN", "WORKDIR")]
    return steps[-len(layers) :] == [f"COPY --link --from={s} {folder}/ /" for s, folder in layers]


def _paths(listing: str) -> list[str]:
    """As build/lib/layer/listing.sh writes them."""
    rows = (line.split("\t") for line in listing.split("\n") if line)
    return [path.translate({1: "\t", 2: "\n"}) for path, kind in rows if kind != "d"]
