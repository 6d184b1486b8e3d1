"""From a plan to an image, on a builder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.display import plural
from imgbuild.core.errors import BuildFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.engine.builder import Builder, NotCached, OutOfMemory
from imgbuild.engine.image import Image
from imgbuild.gating.gpu.host import driver_cuda_version
from imgbuild.pipeline import artifacts
from imgbuild.pipeline.exchange import Place
from imgbuild.pipeline.last_build import ExpectedWork
from imgbuild.pipeline.profile import Profile
from imgbuild.pipeline.run import Run
from imgbuild.pipeline.workers import share_compile
from imgbuild.store.compiled import Entry


@dataclass(frozen=True)
class Options:
    jobs: int | None = None
    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
    ignore_resources: bool = False
    workers: Sequence[str] = ()
    artifacts_from: Sequence[Place] = ()
    artifacts_to: Sequence[Place] = ()
    no_cache: bool = False
    """Use neither the layer cache nor the compiler cache, and keep nothing in the store."""


def assemble(
    context: Context,
    rendering: Rendering,
    tag: str,
    options: Options,
    expected: ExpectedWork,
    driver_cuda: Callable[[], str] = driver_cuda_version,
    stored: Mapping[str, Entry] = {},
) -> Image:
    """Build an image into the context's engine, under a tag. Only a compile calls `driver_cuda`.
    The sources that have an artifact among the `stored` are not compiled."""
    reading = [f"--cache-from={spec}" for spec in options.cache_from]
    flags = reading + [f"--cache-to={spec}" for spec in options.cache_to]
    if options.no_cache:
        # --no-cache also empties a build's cache mounts, so use a separate compiler cache.
        rendering = render(replace(rendering.plan, compiler_cache="imgbuild-no-cache"))
        flags = ["--no-cache"]
    with context.store.scratch() as scratch:
        builder = Builder.find(context.engine, options.builder)
        run = Run(context, rendering, builder, scratch, stored)
        if (expected.installs or expected.compiles) and not options.ignore_resources:
            run.check_disk(expected.compiles, cached=not options.no_cache)
        if rendering.plan.deletes:
            trimmed = run.trimmed_base(flags, reuse=not options.no_cache)
            flags.append(f"--build-arg=TRIMMED_BASE={trimmed}")
        profile = Profile(context, rendering)
        try:
            image = None if expected.compiles else _without_compiling(run, tag, flags)
            image = image or _compiling(run, tag, flags, options, profile, driver_cuda)
        except BuildFailed:
            artifacts.raise_if_damaged(run)
            if not options.no_cache:
                artifacts.save(run, profile.finished, reading)
            raise
        finally:
            with suppress(OSError):
                profile.report()
        if not options.no_cache:
            artifacts.save(run, rendering.compile_stages.values(), reading)
        return image


def _without_compiling(run: Run, tag: str, flags: Sequence[str]) -> Image | None:
    """Build with no memory check. None if the builder's cache turns out to be gone."""
    try:
        return run.build(tag, flags, cached=lambda step: step.compiles)
    except NotCached as error:
        events.note(f"{error.message}, so there is something to compile after all")
        return None


def _compiling(
    run: Run,
    tag: str,
    flags: Sequence[str],
    options: Options,
    profile: Profile,
    driver_cuda: Callable[[], str],
) -> Image:
    jobs = run.budget(options.jobs, check=not options.ignore_resources)
    if not options.no_cache:
        artifacts.fill_compiler_cache(run)
        share_compile(run, jobs, options.workers, profile)
    while True:
        try:
            driver = driver_cuda()
            return run.build(tag, flags, jobs=jobs, driver=driver, observer=profile.observer())
        except OutOfMemory as error:
            if jobs == 1:
                error.advice = f"That was with one job. Free some memory. {error.advice}"
                raise
            jobs //= 2
            fewer = plural(jobs, "job")
            events.warn(
                Warn.SLOWER, f"{error.message}; retrying from the compiler cache with {fewer}"
            )
