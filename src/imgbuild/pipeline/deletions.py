"""The base less the files that a release deletes, with the same layer on every engine.

build/deletions.j2 has the stages, and says why a plain `rm` will not do.
"""

import json
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from imgbuild.core.errors import MissingResource
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image

_ON_THE_BASE = "deletions.copy"
_ALONE = "deletions.layer"


@dataclass(frozen=True)
class TrimmedBase:
    rendering: Rendering
    builder: Builder
    base: str
    build: Callable[[str, str], Image]
    """Makes a stage into an image on the builder's engine, under a tag."""
    scratch: Path

    def provide(self, scratch_tag: str, *, reuse: bool) -> str:
        """The stage or image that the release's image starts from."""
        engine = self.builder.engine
        if self.builder.name or engine.uses_containerd:
            return _ON_THE_BASE
        tag = f"localhost/imgbuild-base:{self.rendering.stage_keys[_ON_THE_BASE][:32]}-trimmed"
        if reuse and engine.image(tag):
            return tag

        alone = self.build(_ALONE, scratch_tag)
        [layer] = ImageArchive.save(engine, alone, self.scratch / _ALONE, alone.layers).layers
        engine.discard(scratch_tag)
        if _has_whiteouts(layer):
            _load_on_top(engine, self.base, layer, tag)
        elif reuse:
            self.build(_ON_THE_BASE, tag)  # Tag it, so that the next build skips this check.
        else:
            return _ON_THE_BASE
        return tag


def _has_whiteouts(layer: Blob) -> bool:
    with tarfile.open(layer.file) as archive:
        return any(PurePosixPath(name).name.startswith(".wh.") for name in archive.getnames())


def _load_on_top(engine: Engine, base: str, layer: Blob, tag: str) -> None:
    """The classic store applies whiteouts only when it unpacks a layer, which a build skips."""
    if not (image := engine.image(base)):
        raise MissingResource(f"{engine} no longer has {base}", "Build again.")
    below = ImageArchive.from_top_layers(image, ImageArchive(b"", ()))
    config = json.loads(below.config)
    config["rootfs"]["diff_ids"].append(f"sha256:{layer.digest}")
    ImageArchive(json.dumps(config).encode(), (*below.layers, layer)).load(engine, tag)
