"""Checks a BuildKit builder's disk and memory before a build, and chooses the number of jobs."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from imgbuild.core import events
from imgbuild.core.display import plural, size
from imgbuild.engine import resources
from imgbuild.engine.resources import Resources
from imgbuild.pipeline import budget, disk
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.last_build import locks_built_on
from imgbuild.recipe.load import read


@dataclass(frozen=True)
class Capacity:
    """The resources of one builder. They are measured once, when first needed."""

    buildkit: BuildKit

    @cached_property
    def resources(self) -> Resources:
        buildkit = self.buildkit
        script = read(buildkit.plan.recipe.workspace, "build/lib/host/resources.sh")
        base, platform = buildkit.base_name, buildkit.base.platform
        return resources.measure(buildkit.builder, base, platform, script, buildkit.scratch)

    def check_disk(self, to_compile: Collection[str], *, cached: bool) -> None:
        """Raise if the builder's disk is too small for the build.

        With `cached`, the packages of earlier builds count as being on the disk already.
        """
        builder, store = self.buildkit.builder, self.buildkit.store
        earlier = locks_built_on(builder.engine, store) if cached else []
        # A standalone builder keeps each layer as an archive too.
        is_containerd = bool(builder.name) or builder.engine.uses_containerd
        copies = 0 if self.buildkit.worker else disk.copies_of_image(is_containerd=is_containerd)
        needed = disk.estimate(self.buildkit.plan, store, earlier, to_compile, copies)
        disk.check_disk(needed, self.resources.free_disk)

    def jobs(self, requested: int | None, *, check: bool) -> int:
        """Return the number of compile jobs. With `check`, raise if not even one fits."""
        builder, release = self.buildkit.builder, self.buildkit.plan.recipe.release
        if check:
            budget.check_memory(release, self.resources, None if builder.name else builder.engine)
        jobs = budget.jobs_that_fit(release, self.resources, requested)
        cores, memory = plural(self.resources.cores, "core"), size(self.resources.free_memory)
        place = f" on {self.buildkit.worker}" if self.buildkit.worker else ""
        events.note(f"{plural(jobs, 'job')}{place}: {cores}, {memory} of memory free")
        return jobs
