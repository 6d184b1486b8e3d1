"""Builds the image of a rendering on a BuildKit builder, and keeps its artifacts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.core import events
from imgbuild.core.display import plural
from imgbuild.core.errors import BuildFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.engine.builder import Builder, OutOfMemory
from imgbuild.engine.image import Image
from imgbuild.engine.layer_order import is_misordered
from imgbuild.engine.transfer import transfer
from imgbuild.pipeline import artifacts
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.capacity import Capacity
from imgbuild.pipeline.deletions import trimmed_base
from imgbuild.pipeline.exchange import Place
from imgbuild.pipeline.profile import Profile
from imgbuild.pipeline.task import Task
from imgbuild.pipeline.workers import share_compile
from imgbuild.store.compiled import Entry

_IMAGE_STAGE = "imgbuild.image"


@dataclass(frozen=True)
class Options:
    """How to build, as the command line gives it. None of these changes the image."""

    jobs: int | None = None
    builder: str | None = None
    """The name of a buildx builder."""
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
    ignore_resources: bool = False
    workers: Sequence[str] = ()
    artifacts_from: Sequence[Place] = ()
    artifacts_to: Sequence[Place] = ()
    no_cache: bool = False
    """Use neither the layer cache nor the compiler cache, and keep nothing in the store."""


def assemble(
    task: Task,
    rendering: Rendering,
    tag: str,
    options: Options,
    stored: Mapping[str, Entry] = {},
    *,
    installs: bool = True,
    driver: str = "",
) -> Image:
    """Build an image into the task's engine, under a tag.

    Each source is compiled, unless it has an artifact among the `stored`. `installs` says whether
    the packages differ from the last build's. `driver` is the newest CUDA version that the GPU's
    driver supports, if that is known.
    """
    cache_from = [f"--cache-from={spec}" for spec in options.cache_from]
    flags = cache_from + [f"--cache-to={spec}" for spec in options.cache_to]
    if options.no_cache:
        # --no-cache also empties a build's cache mounts, so use a separate compiler cache.
        rendering = render(replace(rendering.plan, compiler_cache="imgbuild-no-cache"))
        flags = ["--no-cache"]
    to_compile = rendering.to_compile(stored)
    with task.store.scratch() as scratch:
        builder = Builder.find(task.engine, options.builder)
        base = task.origins.base(rendering.plan.lock.base)
        buildkit = BuildKit(rendering, builder, base, scratch, stored)
        capacity = Capacity(buildkit)
        if (installs or to_compile) and not options.ignore_resources:
            capacity.check_disk(to_compile, cached=not options.no_cache)
        if rendering.plan.deletes:
            trimmed = trimmed_base(buildkit, flags, reuse=not options.no_cache)
            flags.append(f"--build-arg=TRIMMED_BASE={trimmed}")
        profile = Profile(rendering, task.store)
        try:
            if to_compile:
                jobs = capacity.jobs(options.jobs, check=not options.ignore_resources)
                if not options.no_cache:
                    artifacts.fill_compiler_cache(buildkit)
                    share_compile(buildkit, jobs, options.workers, profile)
                image = _build_within_memory(buildkit, tag, flags, jobs, driver, profile)
            else:
                image = _build_in_order(buildkit, tag, flags, jobs=1, driver="", profile=profile)
        except (BuildFailed, OutOfMemory):
            artifacts.raise_if_damaged(buildkit)
            if not options.no_cache:  # Keep the compiles that finished before the failure.
                artifacts.save(buildkit, profile.finished, cache_from)
            raise
        finally:
            with suppress(OSError):
                profile.report()
        if not options.no_cache:
            artifacts.save(buildkit, rendering.compile_stages.values(), cache_from)
    if builder.engine is not task.engine:
        return transfer(image, builder.engine, task.engine, tag, task.store)
    return image


def _build_within_memory(
    buildkit: BuildKit, tag: str, flags: Sequence[str], jobs: int, driver: str, profile: Profile
) -> Image:
    """Build the image, and retry with half the jobs whenever a compiler runs out of memory."""
    while True:
        try:
            return _build_in_order(buildkit, tag, flags, jobs, driver, profile)
        except OutOfMemory as error:
            if jobs == 1:
                error.advice = f"That was with one job. Free some memory. {error.advice}"
                raise
            jobs //= 2
            retrying = f"retrying from the compiler cache with {plural(jobs, 'job')}"
            events.warn(Warn.SLOWER, f"{error.message}; {retrying}")


def _build_in_order(
    buildkit: BuildKit, tag: str, flags: Sequence[str], jobs: int, driver: str, profile: Profile
) -> Image:
    """Build the image, and once more if Docker wrote a layer's files in the wrong order."""
    builder = buildkit.builder
    observer = profile.observer()
    build = partial(buildkit.build_image, tag, jobs=jobs, driver=driver, observer=observer)
    own_layers = len(buildkit.plan.layers) + 1  # The lock has a layer too.

    def is_in_order(image: Image) -> bool:
        if builder.name:  # Only an engine's own builder has this fault.
            return True
        return not is_misordered(builder.engine, image, own_layers, buildkit.store)

    if is_in_order(image := build(flags)):
        return image
    events.note("Docker wrote a layer in an unusual order, so the layers are copied again")
    uncached = [] if "--no-cache" in flags else [f"--no-cache-filter={_IMAGE_STAGE}"]
    if not is_in_order(image := build([*flags, *uncached])):
        events.warn(
            Warn.IDENTITY,
            "a layer is still in an unusual order. Its files are right, but other builds "
            "of this release will have another identity",
        )
    return image
