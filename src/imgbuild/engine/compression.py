"""Compresses an image's layers for a push."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image


@contextmanager
def compressed(engine: Engine, image: Image, scratch: Path, log: Path) -> Iterator[Image]:
    """The classic store compresses as it pushes. The containerd store pushes the bytes that it
    holds, and ours are uncompressed, so BuildKit makes a gzipped copy that lasts for the block."""
    if not engine.uses_containerd:
        yield image
        return
    original = f"localhost/imgbuild-push:{image.id[7:39]}"
    tag = f"{original}-gzip"
    (scratch / "Dockerfile").write_text(f"FROM {original}\n")
    output = f"--output=type=image,name={tag},compression=gzip,force-compression=true"
    with ExitStack() as cleanup:
        cleanup.callback(engine.discard, original)
        cleanup.callback(engine.discard, tag)
        engine.tag(image, original)
        with events.step("compress the layers"):
            Builder(engine).build(scratch, [f"--platform={image.platform}", output], {}, log)
        copy = engine.image(tag)
        if not copy or (copy.identity, copy.labels) != (image.identity, image.labels):
            message = f"the compressed copy of {image.identity[:12]} differs, so it was not pushed"
            raise CheckFailed(message, f"See {log}")
        yield copy
