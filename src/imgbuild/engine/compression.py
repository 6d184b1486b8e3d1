"""Compresses an image's layers for a push."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image


@contextmanager
def compressed(engine: Engine, image: Image, scratch: Path, log: Path) -> Iterator[Image]:
    """Yield the image in a form that is pushed compressed.

    The classic store compresses as it pushes. The containerd store pushes the bytes that it holds,
    and ours are uncompressed, so BuildKit makes a gzipped copy that lasts for the block.
    """
    if not engine.uses_containerd:
        yield image
        return
    with engine.temporary_tag() as original, engine.temporary_tag() as tag:
        (scratch / "Dockerfile").write_text(f"FROM {original}\n")
        output = f"--output=type=image,name={tag},compression=gzip,force-compression=true"
        engine.tag(image, original)
        with events.step("compress the layers"):
            Builder(engine).build(scratch, [f"--platform={image.platform}", output], {}, log)
        copy = engine.image(tag)
        if not copy or (copy.identity, copy.labels) != (image.identity, image.labels):
            message = f"the compressed copy of {image.identity[:12]} differs, so it was not pushed"
            raise CheckFailed(message, f"See {log}")
        yield copy
