"""A CUDA project of uneven units on one builder with one job, and on two such builders."""

import json
import random
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import (
    BASE,
    DEMO_GATES,
    PROJECT,
    Run,
    fresh,
    imgbuild,
    new_engine,
    report,
    run,
    save_and_load,
    write_yaml,
)
from scripts.lib.repository import Repository

UNITS = 40
KERNEL = """
__global__ void kernel{number}(float* x) {{
#pragma unroll
  for (int i = 0; i < {length}; i++) x[i] = sinf(x[i]);
}}
"""
MAKEFILE = """\
libkernels.so: $(patsubst %.cu,%.o,$(wildcard *.cu))
\tg++ -shared $^ -o $@
%.o: %.cu
\t$(CUDACXX) -gencode arch=compute_121a,code=sm_121a -Xcompiler -fPIC -c $< -o $@
"""


def workers() -> None:
    """Each engine has the toolchain and a cold compiler cache. The first build's unit times
    balance the second, which has nothing else of it."""
    workspace = fresh("workers")
    store = fresh("workers-store")
    run(sys.executable, PROJECT / "examples/demo/make.py", workspace)

    def build(host: str, *options: str) -> Run:
        env = {"DOCKER_HOST": host, "IMGBUILD_STORE": str(store)}
        built = imgbuild("-C", workspace, "build", "kernels", "--json", *options, env=env)
        for kind in ("artifacts", "compiler-caches", "builds"):
            shutil.rmtree(store / kind)
        return built

    with ExitStack() as stack:
        alone, main, other = (stack.enter_context(new_engine(f"worker-{n}")) for n in range(3))
        _write_release(workspace, [1])
        for host in (alone, main, other):
            save_and_load(BASE, host)
            build(host)
        chance = random.Random(1)
        _write_release(workspace, [round(40 * 12 ** chance.random()) for _ in range(UNITS)])
        one = build(alone)
        profile = json.loads((workspace / ".imgbuild/kernels/profile.json").read_text())
        two = build(main, "--on", other)
    times = [unit["cpu_seconds"] for unit in profile["sources"]["kernels"]["units"]]
    same = json.loads(one.out)["identity"] == json.loads(two.out)["identity"]
    note = f"{len(times)} units of {min(times):.0f} to {max(times):.0f} s"
    note += f"; {'the same' if same else 'ANOTHER'} identity"
    report("Two workers with one job each, against one", [two], [one], note)


def _write_release(workspace: Path, lengths: list[int]) -> None:
    source = Repository(workspace / "remotes/kernels")
    source.write("Makefile", MAKEFILE.encode())
    for number, length in enumerate(lengths):
        source.write(f"k{number}.cu", KERNEL.format(number=number, length=length).encode())
    source.commit("Add kernels")
    build = {
        "with": "commands",
        "run": ["make -j$MAX_JOBS", "install -D libkernels.so $OUT/opt/libkernels.so"],
    }
    release = {
        "extends": "versions/demo",
        "jobs": {"max": 1},
        "apt": {"build": [{"keep": "all"}, "make"]},
        "sources": {"saxpy": None, "kernels": source.pin() | {"build": build}},
        "gates": dict.fromkeys(DEMO_GATES),
    }
    write_yaml(workspace / "versions/kernels.yaml", release)
