"""One memory budget: how many compile jobs fit, and whether the build should start at all."""

from imgbuild.core.display import size
from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from imgbuild.engine.resources import Resources, largest_container
from imgbuild.gating.gpu.holders import gpu_holders
from imgbuild.gating.gpu.machine import WORKLOAD
from imgbuild.recipe.release import Release

_OVERRIDE = "or go ahead with --ignore-resources"


def jobs_that_fit(release: Release, resources: Resources, requested_jobs: int | None) -> int:
    """Return the requested jobs, or else as many as cores and memory allow, up to `jobs.max`."""
    fits = requested_jobs or min(resources.cores, resources.free_memory // release.jobs.memory)
    return max(min(fits, release.jobs.max), 1)


def check_memory(release: Release, resources: Resources, engine: Engine | None) -> None:
    """Raise if one compile job does not fit, or if memory is low while a container holds the GPU.

    `engine` is the one whose containers share the builder's memory. They are never stopped.
    """
    envs = [release.toolchain.env, *(build.env for build in release.builds.values())]
    threads = max(int(n) if (n := env.get("NVCC_THREADS", "")).isdecimal() else 1 for env in envs)
    needed = release.jobs.memory * threads
    free = f"{size(resources.free_memory)} of {size(resources.total_memory)}"
    is_crowded = resources.free_memory < WORKLOAD.share * resources.total_memory
    if engine and is_crowded and (holders := [holder.name for holder in gpu_holders(engine)]):
        raise MissingResource(
            f"{free} of memory is free while {', '.join(holders)} holds the GPU, which shares it",
            f"Stop it yourself, build elsewhere with --builder, {_OVERRIDE}.",
        )
    if resources.free_memory < needed:
        largest = engine and largest_container(engine)
        holder = f"; the largest container is {largest}" if largest else ""
        raise MissingResource(
            f"{free} of memory is free, and one compiler may need {size(needed)}{holder}",
            f"Free some, lower 'jobs.memory', {_OVERRIDE}.",
        )
