"""From a plan to an image, on a builder."""

import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from imgbuild import events
from imgbuild.context import Context
from imgbuild.display import plural, size
from imgbuild.engine import bases, resources
from imgbuild.engine.builder import Builder, NotCached, OutOfMemory
from imgbuild.engine.image import Image
from imgbuild.engine.progress import StepTest
from imgbuild.engine.transfer import transfer
from imgbuild.errors import BuildFailed
from imgbuild.pipeline import budget
from imgbuild.pipeline.deletions import TrimmedBase, has_deletions
from imgbuild.pipeline.inputs import from_store, write_files
from imgbuild.pipeline.last_build import Forecast, built_locks
from imgbuild.recipe.load import read
from imgbuild.sources.objects import Objects
from imgbuild.stages.plan import Plan
from imgbuild.stages.render import Rendering, render
from imgbuild.verify.host import driver_cuda_version


@dataclass(frozen=True)
class Options:
    jobs: int | None = None
    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
    ignore_resources: bool = False
    no_cache: bool = False
    """Use neither the layer cache nor the compiler cache."""


def assemble(
    context: Context,
    rendering: Rendering,
    tag: str,
    options: Options,
    forecast: Forecast,
    driver_cuda: Callable[[], str] = driver_cuda_version,
) -> Image:
    """Build an image into the context's engine, under a tag. Only a compile calls `driver_cuda`."""
    flags = [f"--cache-from={spec}" for spec in options.cache_from]
    flags += [f"--cache-to={spec}" for spec in options.cache_to]
    if options.no_cache:
        # This flag also empties the cache mounts that a build names, so it names another.
        rendering = render(replace(rendering.plan, compiler_cache="imgbuild-no-cache"))
        flags = ["--no-cache"]
    with context.store.scratch() as scratch:
        run = Run(context, rendering, Builder.find(context.engine, options.builder), scratch)
        if forecast.installs or forecast.compiles:
            run.check_disk(options)
        if has_deletions(rendering):
            trimmed = run.trimmed_base(flags, reuse=not options.no_cache)
            flags.append(f"--build-arg=TRIMMED_BASE={trimmed}")
        if not forecast.compiles:
            # No budget is needed, unless the builder has lost its cache since.
            try:
                return run.build(tag, flags, cached=lambda step: step.compiles)
            except NotCached as error:
                events.note(f"{error.message}, so there is something to compile after all")
        jobs = run.budget(options)
        while True:
            try:
                return run.build(tag, flags, jobs=jobs, driver=driver_cuda())
            except OutOfMemory as error:
                if jobs == 1:
                    error.advice = f"That was with one job. Free some memory. {error.advice}"
                    raise
                jobs //= 2
                fewer = plural(jobs, "job")
                events.warn(f"{error.message}; going on from the compiler cache with {fewer}")


@dataclass(frozen=True)
class Run:
    context: Context
    rendering: Rendering
    builder: Builder
    scratch: Path

    @property
    def plan(self) -> Plan:
        return self.rendering.plan

    def check_disk(self, options: Options) -> None:
        if not options.ignore_resources:
            earlier = [] if options.no_cache else built_locks(self.context.store)
            budget.check_disk(self.plan.lock, earlier, self._resources)

    def budget(self, options: Options) -> int:
        release, has = self.context.release, self._resources
        if not options.ignore_resources:
            budget.check_memory(release, has, None if self.builder.name else self.builder.engine)
        jobs = budget.jobs_that_fit(release, has, options.jobs)
        room = f"{plural(has.cores, 'core')}, {size(has.free_memory)} of memory free"
        events.note(f"{plural(jobs, 'job')}: {room}")
        return jobs

    def trimmed_base(self, flags: Sequence[str], *, reuse: bool) -> str:
        def build(stage: str, tag: str) -> Image:
            return self._build_there(tag, [f"--target={stage}", *flags])

        trimmed = TrimmedBase(self.rendering, self.builder, self._base, build, self.scratch)
        return trimmed.provide(self.context.scratch_tag("deletions"), reuse=reuse)

    def build(
        self,
        tag: str,
        flags: Sequence[str],
        *,
        jobs: int = 1,
        driver: str = "",
        cached: StepTest | None = None,
    ) -> Image:
        context, builder = self.context, self.builder
        flags = [*flags, *self._secrets(jobs=str(jobs), driver=driver)]
        image = self._build_there(tag, flags, cached)
        if builder.engine is not context.engine:
            return transfer(image, builder.engine, context.engine, tag, context.store)
        return image

    def _build_there(self, tag: str, flags: Sequence[str], cached: StepTest | None = None) -> Image:
        """Leave the image on the builder's own engine."""
        builder = self.builder
        base = "--build-context=base" if builder.name else "--build-arg=BASE"
        flags = [f"--platform={self.plan.lock.platform}", f"{base}={self._base}", *flags]
        flags.append(builder.image_output(tag))
        builder.build(
            self._context,
            flags,
            self._inputs,
            self._log,
            compiling=self.rendering.compiling,
            cached=cached,
        )
        image = builder.engine.image(tag)
        if not image:
            raise BuildFailed(f"the build ended well, and left no image {tag}", f"See {self._log}")
        return image

    def _secrets(self, **values: str) -> list[str]:
        """Flags for settings that must not be part of the cache key."""
        given = {name: value.encode() for name, value in values.items() if value}
        folder = write_files(self.scratch / "secrets", given)
        return [f"--secret=id={name},src={folder / name}" for name in given]

    @cached_property
    def _resources(self) -> resources.Resources:
        script = read(self.context.recipe.workspace, "build/resources.sh")
        platform = self.plan.lock.platform
        return resources.measure(self.builder, self._base, platform, script, self.scratch)

    @cached_property
    def _log(self) -> Path:
        return self.context.recipe.workspace.log(self.context.recipe.name, "build")

    @cached_property
    def _context(self) -> Path:
        """BuildKit keeps the last inputs for each name of this folder, so releases share them."""
        name = self.context.release.name.rpartition("/")[2]
        return write_files(self.scratch / "context" / name, self.rendering.files)

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return from_store(Objects(self.context.store), self.plan)

    @cached_property
    def _base(self) -> str:
        """How the builder names the base: by its alias on an engine, else as a context."""
        context, builder, pin = self.context, self.builder, self.plan.lock.base
        if builder.name and pin.digest and not context.offline:
            return f"docker-image://{pin.reference}"
        elsewhere = builder.engine is not context.engine
        platform = context.release.platform
        can_pull = pin.digest and not context.offline
        if elsewhere and (can_pull or bases.find(builder.engine, pin, platform)):
            return bases.provide(builder.engine, pin, platform, offline=context.offline)
        alias = context.base(pin)
        if builder.name:
            context.engine.docker("save", f"--output={self.scratch / 'base.tar'}", alias)
            with tarfile.open(self.scratch / "base.tar") as archive:
                archive.extractall(self.scratch / "base", filter="data")
            return f"oci-layout://{self.scratch / 'base'}:{alias.rpartition(':')[2]}"
        if elsewhere and (image := context.engine.image(alias)):
            transfer(image, context.engine, builder.engine, alias, context.store)
        return alias
