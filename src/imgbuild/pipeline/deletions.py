"""Makes the base without the files that a release deletes, with the same layer on every engine.

build/deletions.j2 has the stages, and says why a plain `rm` will not do.
"""

import json
import tarfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from imgbuild.core.errors import MissingResource
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.pipeline.buildkit import BuildKit

_COPY_STAGE = "deletions.copy"
_LAYER_STAGE = "deletions.layer"


def trimmed_base(buildkit: BuildKit, flags: Sequence[str], *, reuse: bool) -> str:
    """Return the stage or image that the release's image starts from.

    Only the classic store needs an image, since its builds show copied whiteouts as files. With
    `reuse`, that image may be one from an earlier build.
    """
    engine = buildkit.builder.engine
    if buildkit.builder.name or engine.uses_containerd:
        return _COPY_STAGE
    tag = f"localhost/imgbuild-base:{buildkit.rendering.stage_keys[_COPY_STAGE][:32]}-trimmed"
    if reuse and engine.image(tag):
        return tag

    with engine.temporary_tag() as temporary:
        image = buildkit.build_image(temporary, [f"--target={_LAYER_STAGE}", *flags])
        folder = buildkit.scratch / _LAYER_STAGE
        [layer] = ImageArchive.save(engine, image, folder, image.layers).layers
    if _has_whiteouts(layer):
        _load_on_top(engine, buildkit.base_name, layer, tag)
    elif reuse:  # Tag it, so that the next build skips this check.
        buildkit.build_image(tag, [f"--target={_COPY_STAGE}", *flags])
    else:
        return _COPY_STAGE
    return tag


def _has_whiteouts(layer: Blob) -> bool:
    with tarfile.open(layer.file) as archive:
        return any(PurePosixPath(name).name.startswith(".wh.") for name in archive.getnames())


def _load_on_top(engine: Engine, base: str, layer: Blob, tag: str) -> None:
    """Load an image that is the base plus one layer, under a tag.

    The classic store applies whiteouts only when it unpacks a layer. A load does that, and a build
    does not.
    """
    if not (image := engine.image(base)):
        raise MissingResource(f"{engine} no longer has {base}", "Build again.")
    below = ImageArchive.from_top_layers(image, ImageArchive(b"", ()))
    config = json.loads(below.config)
    config["rootfs"]["diff_ids"].append(f"sha256:{layer.digest}")
    ImageArchive(json.dumps(config).encode(), (*below.layers, layer)).load(engine, tag)
