"""Real vLLM on an engine that has never compiled it, and again after a prune. Needs a rehearsal."""

import json
import os
import re
import shutil
from dataclasses import replace

from benchmarks.measure import Run, fresh, new_engine, report, run, save_and_load
from benchmarks.rehearsal import bench_with_server
from imgbuild.pipeline.profile import UNIT_TIMES
from imgbuild.store.store import Store


def reuse() -> None:
    """Neither side downloads anything: the second store has the first one's packages and commits.

    A cold build is this one plus the compile, which is taken to be the units' recorded CPU times,
    spread perfectly over the cores.
    """
    with new_engine() as node, bench_with_server() as bench:
        release = bench.recipe.release
        save_and_load(release.base, node)
        first = bench.command("build", "--json", "--artifacts-to", node)
        store = fresh("second-store")
        compiled = shutil.ignore_patterns(
            "artifacts", "compiler-caches", "builds", "locks", "trees"
        )
        shutil.copytree(
            Store().root, store, ignore=compiled, copy_function=os.link, dirs_exist_ok=True
        )
        there = {"DOCKER_HOST": node, "IMGBUILD_STORE": str(store)}

        second = bench.command("build", "--json", env=there)
        times = [
            Store().recall(UNIT_TIMES, [f"{name}.native", release.cuda_arch]) or {}
            for name in release.builds
        ]
        compiling = sum(sum(units.values()) for units in times) / len(os.sched_getaffinity(0))
        cold = replace(second, seconds=second.seconds + compiling)
        same = json.loads(first.out)["identity"] == json.loads(second.out)["identity"]
        note = f"{_compiles(second)}; {'the same' if same else 'ANOTHER'} identity"
        report("The same release on a second engine", [second], [cold], note)

        run("docker", "buildx", "prune", "--all", "--force", env=there)
        bench.patch()
        patched = bench.command("build", env=there)
        report("A patch after `docker buildx prune -a`", [patched], note=_compiles(patched))


def _compiles(build: Run) -> str:
    stages = re.findall(r"^(\S+\.(?:native|dry-run)|sdist\.[^.\s]+): done", build.err, re.MULTILINE)
    return f"COMPILES {', '.join(stages)}" if stages else "compiles nothing"
