"""Lists the layers that a change to Python files touches, so that gates can reuse their checks.

`docker save` writes out every layer, however few are wanted. The builder gives the top ones alone,
if it still has them cached, and their diff IDs show whether they are the image's.
"""

from contextlib import suppress

from imgbuild import events
from imgbuild.context import Context
from imgbuild.engine import bases
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.image import Image
from imgbuild.errors import Error
from imgbuild.pipeline.artifacts import as_built
from imgbuild.recipe.lock import in_group
from imgbuild.stages.render import Rendering
from imgbuild.verify.layers import Listings, listing

WORTH_LISTING = 500 << 20
"""With fewer bytes of wheels, hashing every file takes no longer than listing the layers."""

_MEMO = "memo/layer-paths"


def list_top_layers(context: Context, rendering: Rendering, image: Image) -> Listings:
    """Empty if the builder cannot provide them. The gates then check every file."""
    lock = rendering.plan.lock
    is_large = sum(pin.size for pin in in_group(lock.wheels, "run").values()) >= WORTH_LISTING
    if not (is_large and bases.find(context.engine, lock.base, lock.platform)):
        return {}
    with events.step("list the top layers"), suppress(Error):
        return _from_build_cache(context, rendering, image)
    events.note("the builder did not give the top layers, so the gates check every file")
    return {}


def _from_build_cache(context: Context, rendering: Rendering, image: Image) -> Listings:
    engine = context.engine
    store = context.store
    tag = context.scratch_tag("top")
    with store.scratch() as scratch:
        run = as_built(context, rendering, scratch)
        try:
            top = run.build_top_layers(tag)
            known = {layer: store.recall(_MEMO, layer) for layer in {*top.layers} & {*image.layers}}
            if new := [layer for layer, paths in known.items() if paths is None]:
                saved = ImageArchive.save(engine, top, scratch / "top", new)
                blobs = dict(zip(top.layers, saved.layers, strict=True))
                for layer in new:
                    known[layer] = listing(blobs[layer].file, layer)
                    store.remember(_MEMO, layer, known[layer])
        finally:
            engine.discard(tag)
    return {layer: paths for layer, paths in known.items() if paths is not None}
