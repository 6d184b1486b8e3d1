"""From a plan to an image, on a builder."""

import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from imgbuild import events
from imgbuild.engine import resources
from imgbuild.engine.builder import Builder, Collided, OutOfMemory
from imgbuild.engine.image import Image
from imgbuild.errors import BuildFailed
from imgbuild.fleet.transfer import transfer
from imgbuild.pipeline import budget
from imgbuild.pipeline.inputs import from_store, write_files
from imgbuild.pipeline.job import Job
from imgbuild.pipeline.last_build import built_locks
from imgbuild.recipe.load import read
from imgbuild.sources.objects import Objects
from imgbuild.stages.plan import Plan
from imgbuild.stages.render import render
from imgbuild.text import plural, size
from imgbuild.verify.gpu import driver_cuda_version

_MOST_COLLISIONS = 4


@dataclass(frozen=True)
class Options:
    jobs: int | None = None
    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
    ignore_resources: bool = False
    no_cache: bool = False
    """Use neither the layer cache nor the compiler cache."""


def assemble(job: Job, plan: Plan, tag: str, options: Options, *, compiles: bool) -> Image:
    """Build an image into the job's engine, under a tag."""
    flags = [f"--cache-from={spec}" for spec in options.cache_from]
    flags += [f"--cache-to={spec}" for spec in options.cache_to]
    if options.no_cache:
        # This flag also empties the cache mounts that a build names, so it names another.
        plan, flags = replace(plan, compiler_cache="imgbuild-no-cache"), ["--no-cache"]
    with job.store.scratch() as scratch:
        run = Run(job, plan, Builder.find(job.engine, options.builder), scratch)
        jobs = run.budget(options, compiles)
        driver = driver_cuda_version() if compiles else ""
        collisions = 0
        while True:
            try:
                return run.build(tag, [*flags, *run.secrets(jobs=str(jobs), driver=driver)])
            except Collided as error:
                if (collisions := collisions + 1) == _MOST_COLLISIONS:
                    raise
                events.warn(f"{error.message}; going on from its cache")
            except OutOfMemory as error:
                if jobs == 1:
                    error.advice = f"That was with one job. Free some memory. {error.advice}"
                    raise
                jobs //= 2
                events.warn(
                    f"{error.message}; going on from the compiler cache with {plural(jobs, 'job')}"
                )


@dataclass(frozen=True)
class Run:
    job: Job
    plan: Plan
    builder: Builder
    scratch: Path

    def budget(self, options: Options, compiles: bool) -> int:
        """Measured even when no compile is foreseen, since the builder may have lost its cache."""
        release, lock = self.job.release, self.plan.lock
        script = read(self.job.recipe.workspace, "build/resources.sh")
        has = resources.measure(self.builder, self._base, lock.platform, script, self.scratch)
        jobs = budget.jobs_that_fit(release, has, options.jobs)
        if not options.ignore_resources:
            budget.check_disk(lock, [] if options.no_cache else built_locks(self.job.store), has)
        if compiles and not options.ignore_resources:
            budget.check_memory(release, has, None if self.builder.name else self.builder.engine)
        if compiles:
            events.note(
                f"{plural(jobs, 'job')}: {plural(has.cores, 'core')}, "
                f"{size(has.free_memory)} of memory free"
            )
        return jobs

    def secrets(self, **values: str) -> list[str]:
        """Flags for settings that must not be part of the cache key."""
        folder = write_files(
            self.scratch / "secrets", {name: value.encode() for name, value in values.items()}
        )
        return [
            f"--secret=id={name},src={folder / name}" for name, value in values.items() if value
        ]

    def build(self, tag: str, flags: Sequence[str], *, cached_only: bool = False) -> Image:
        job, builder = self.job, self.builder
        flags = [f"--platform={self.plan.lock.platform}", builder.image_output(tag), *flags]
        flags += [
            f"--build-context=base={self._base}"
            if builder.name
            else f"--build-arg=BASE={self._base}"
        ]
        builder.build(self._context, flags, self._inputs, self._log, cached_only=cached_only)
        image = builder.engine.image(tag)
        if not image:
            raise BuildFailed(f"the build ended well, and left no image {tag}", f"See {self._log}")
        if builder.engine is not job.engine:
            return transfer(image, builder.engine, job.engine, tag, job.store)
        return image

    @cached_property
    def _log(self) -> Path:
        return self.job.recipe.workspace.log(self.job.recipe.name, "build")

    @cached_property
    def _context(self) -> Path:
        """BuildKit keeps the last inputs for each name of this folder, so releases share them."""
        name = self.job.release.name.rpartition("/")[2]
        return write_files(self.scratch / "context" / name, render(self.plan))

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return from_store(Objects(self.job.store), self.plan, self.scratch)

    @cached_property
    def _base(self) -> str:
        """How the builder names the base: by its alias on an engine, else as a context."""
        job, builder, pin = self.job, self.builder, self.plan.lock.base
        if builder.name and pin.digest and not job.offline:
            return f"docker-image://{pin.reference}"
        elsewhere = builder.engine is not job.engine
        if elsewhere and (builder.engine.image(pin.alias) or (pin.digest and not job.offline)):
            return builder.engine.base(pin, job.release.platform)
        alias = job.engine.base(pin, job.release.platform)
        if builder.name:
            job.engine.docker("save", f"--output={self.scratch / 'base.tar'}", alias)
            with tarfile.open(self.scratch / "base.tar") as archive:
                archive.extractall(self.scratch / "base", filter="data")
            return f"oci-layout://{self.scratch / 'base'}:{alias.rpartition(':')[2]}"
        if elsewhere and (image := job.engine.image(alias)):
            transfer(image, job.engine, builder.engine, alias, job.store)
        return alias
