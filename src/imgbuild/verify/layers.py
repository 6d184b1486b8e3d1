"""What an image's top layers hold. With that, a probe can tell which layer each file comes from."""

import posixpath
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from imgbuild.engine.image import Image
from imgbuild.hashing import digest
from imgbuild.store.files import hash_file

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


def listing(archive: Path, diff_id: str) -> list[str] | None:
    """None if the archive is not that layer, or if its files may land at other paths than theirs.

    That can happen to a file whose folder the layer does not hold, since it may be a link below.
    """
    if hash_file(archive) != diff_id:
        return None
    folders = {"/"}
    paths = []
    with tarfile.open(archive) as members:
        for member in members:
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            if posixpath.dirname(path) not in folders:
                return None
            if member.isdir():
                folders.add(path)
            else:
                folders.discard(path)
                paths.append(path)
    return paths
