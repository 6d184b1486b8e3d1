"""Builds a release again with no cache of any kind, and says where the two images differ."""

from dataclasses import dataclass, field, replace

from imgbuild.context import Context
from imgbuild.dockerfile.render import render
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.image import Image
from imgbuild.image.layers import differences
from imgbuild.inputs.locking import accept
from imgbuild.pipeline.assemble import Options, assemble
from imgbuild.pipeline.build import candidate, preflight
from imgbuild.pipeline.inputs import fetch_packages
from imgbuild.pipeline.last_build import ExpectedWork
from imgbuild.pipeline.planning import plan_of


@dataclass(frozen=True)
class Reproduction:
    first: str
    second: str
    layers: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each layer that differs, how each of its files does."""
    kept: str | None = None
    """The tag of the second image, if it differs."""


def reproduce(context: Context, options: Options) -> Reproduction:
    with context.exclusive():
        previous = context.read_lock()
        lock = accept(context, previous, preflight(context, previous), frozen=False)
        plan = plan_of(context.recipe, lock, context.store)
        rendering = render(plan)
        first = candidate(context, rendering, options)
        fetch_packages(context, lock)
        tag = context.scratch_tag("reproduced")
        expected = ExpectedWork(tuple(plan.compile_stages), installs=True)
        second = assemble(context, rendering, tag, replace(options, no_cache=True), expected)
        if second.identity == first.identity:
            context.engine.untag(tag)
            return Reproduction(first.identity, second.identity)
        stages = [layer.stage for layer in plan.layers] + ["lock"]
        layers = _differing(context, first, second, stages)
        return Reproduction(first.identity, second.identity, layers, tag)


def _differing(
    context: Context, first: Image, second: Image, stages: list[str]
) -> dict[str, dict[str, str]]:
    pairs = enumerate(zip(first.layers, second.layers, strict=False))
    differing = [index for index, (one, other) in pairs if one != other]
    # The layers below our own belong to the base, or delete from it.
    names = ["base"] * (len(first.layers) - len(stages)) + stages
    with context.store.scratch() as scratch:
        one, other = (
            ImageArchive.save(
                context.engine, image, scratch / folder, [image.layers[i] for i in differing]
            )
            for folder, image in (("first", first), ("second", second))
        )
        return {
            f"layer {i + 1} ({names[i]})": differences(one.layers[i].file, other.layers[i].file)
            for i in differing
        }
