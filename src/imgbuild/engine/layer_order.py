"""Detects a layer that Docker's classic store has written with its files in the wrong order.

The store normally archives a layer's own folder, in the same order as the containerd store. When
BuildKit's cache holds a second copy of the layer below, as after a prune, it may compare whole file
systems instead, and sort by full path. The files are then the same, but the diff ID is not.

Only `docker save` shows the order, and it writes out every layer. So this reads the store's own
index of each layer, through a read-only mount in a container that is never started.
"""

import gzip
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from imgbuild.core.errors import MissingResource
from imgbuild.core.hashing import sha256
from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_IS_MISORDERED = Memo("layer-order", bool)
_MOUNT = "/imgbuild-layers"
_FILE_ENTRY = b'{"type":1,'


def is_misordered(engine: Engine, image: Image, count: int, store: Store) -> bool:
    """Return whether one of the top `count` layers is misordered. False if we cannot look."""
    if ["Native Overlay Diff", "true"] not in (engine.info.get("DriverStatus") or ()):
        return False  # Such an engine has only one order.
    chain_ids = dict([*zip(image.layers, _chain_ids(image.layers), strict=True)][-count:])
    known = {layer: store.recall(_IS_MISORDERED, layer) for layer in chain_ids}
    if new := {layer: chain_ids[layer] for layer in known if known[layer] is None}:
        with suppress(MissingResource):
            for layer, paths in _listings(engine, image, new):
                by_folder = sorted(paths, key=lambda path: path.split("/"))
                known[layer] = is_wrong = paths == sorted(paths) != by_folder
                store.remember(_IS_MISORDERED, layer, is_wrong)
    return any(known.values())


def _chain_ids(layers: Sequence[str]) -> Iterator[str]:
    return accumulate(layers, lambda below, top: sha256(f"sha256:{below} sha256:{top}".encode()))


def _listings(
    engine: Engine, image: Image, chain_ids: dict[str, str]
) -> Iterator[tuple[str, list[str]]]:
    folder = f"{engine.info['DockerRootDir']}/image/overlay2/layerdb/sha256"
    with engine.unstarted(image, {_MOUNT: folder}) as container:
        for layer, chain_id in chain_ids.items():
            if index := files.copy_out(engine, container, f"{_MOUNT}/{chain_id}/tar-split.json.gz"):
                lines = gzip.decompress(index).splitlines()
                entries = (json.loads(line) for line in lines if line.startswith(_FILE_ENTRY))
                yield layer, [entry["name"].rstrip("/") for entry in entries if "name" in entry]
