"""Builds a release again with no cache of any kind, and says where the two images differ."""

from dataclasses import dataclass, field, replace

from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.image import Image
from imgbuild.image.layers import differences
from imgbuild.inputs.resolver import fetch
from imgbuild.pipeline.assemble import Options, assemble
from imgbuild.pipeline.build import build_candidate, lock_for_build
from imgbuild.pipeline.task import Task


@dataclass(frozen=True)
class Reproduction:
    """The identities of two builds of a release, and their differences."""

    first: str
    second: str
    layers: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each layer that differs, a description of each file that differs."""
    kept: str | None = None
    """The tag of the second image, if it differs."""


def reproduce(task: Task, options: Options) -> Reproduction:
    """Build a release as usual and then with no cache, and compare the two images."""
    with task.writing_candidate():
        rendering = task.render(lock_for_build(task))
        plan = rendering.plan
        first = build_candidate(task, rendering, options, will_be_gated=False)
        fetch(task.origins, plan.lock)
        tag = task.scratch_tag("reproduced")
        second = assemble(task, rendering, tag, replace(options, no_cache=True))
        if second.identity == first.identity:
            task.engine.untag(tag)
            return Reproduction(first.identity, second.identity)
        stages = [layer.stage for layer in plan.layers] + ["lock"]
        layers = _differing_layers(task, first, second, stages)
        return Reproduction(first.identity, second.identity, layers, tag)


def _differing_layers(
    task: Task, first: Image, second: Image, stages: list[str]
) -> dict[str, dict[str, str]]:
    """Compare the files of each layer that differs. `stages` names the top layers."""
    pairs = enumerate(zip(first.layers, second.layers, strict=False))
    indexes = [index for index, (one, other) in pairs if one != other]
    # The layers below our own belong to the base, or delete from it.
    names = ["base"] * (len(first.layers) - len(stages)) + stages
    with task.store.scratch() as scratch:
        one, other = (
            ImageArchive.save(
                task.engine, image, scratch / folder, [image.layers[i] for i in indexes]
            )
            for folder, image in (("first", first), ("second", second))
        )
        return {
            f"layer {i + 1} ({names[i]})": differences(one.layers[i].file, other.layers[i].file)
            for i in indexes
        }
