"""vLLM's Marlin product of float16 and GPTQ's 4-bit weights, which is PTX only after Ampere."""

import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from scripts.retarget.compiler import Compiler

FOLDER = "quantization/marlin"
UNITS = ("sm80_kernel_float16_u4b8_float16", "marlin", "gptq_marlin_repack")
# As vLLM's CMake compiles them.
FLAGS = (
    *("-gencode", "arch=compute_80,code=sm_80", "-gencode", "arch=compute_80,code=compute_80"),
    *("-O3", "-DNDEBUG", "-std=c++20", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC"),
    *("-DUSE_CUDA", "-DENABLE_FP8", "-DTORCH_TARGET_VERSION=0x020B000000000000ULL"),
    "-static-global-template-stub=false",
)
RUNS = 3


def sources(tree: Path, csrc: Path) -> Path:
    """Copy vLLM's sources, and run its generator for this one unit of kernels."""
    shutil.copytree(tree / "csrc", csrc)
    sys.argv = ["generate_kernels.py", "8.0"]
    generator = runpy.run_path(str(csrc / FOLDER / "generate_kernels.py"))
    configs = generator["QUANT_CONFIGS"]
    configs[:] = [c | {"a_type": ["kFloat16"]} for c in configs if c["b_type"] == "kU4B8"]
    generator["generate_new_kernels"]()
    return csrc


def build(compiler: Compiler, csrc: Path) -> Path:
    includes = [f"-I{folder}" for folder in (csrc, *cpp_extension.include_paths())]

    def compile_unit(name: str) -> Path:
        return compiler.run(f"{name}.o", "-c", csrc / FOLDER / f"{name}.cu", *FLAGS, *includes)

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_unit, UNITS))
    torch = [f"-L{folder}" for folder in cpp_extension.library_paths()]
    return compiler.run("marlin.so", "-shared", *objects, *torch, "-ltorch_cpu", "-ltorch_cuda")


def run_alone(path: Path) -> Any:
    command = [sys.executable, "-m", "scripts.retarget.marlin_run", str(path)]
    env = os.environ | {"CUDA_CACHE_DISABLE": "1"}
    return json.loads(subprocess.check_output(command, env=env))


def measure(library: Path) -> set[str]:
    """Print the times of fresh processes, and return the digests of their results."""
    kernels = library.with_name(f"{UNITS[0]}.o")
    runs = [run_alone(kernels) | run_alone(library) for _ in range(RUNS)]
    print(f"{library.parent.name}: {runs[0]['targets']}, {runs[0]['size']} bytes")
    for name in ("load", "first product"):
        times = [run[name] for run in runs]
        median = statistics.median(times)
        print(f"  {name}: {median:.3f} s ({min(times):.3f} to {max(times):.3f})")
    print(f"  largest error against float32: {runs[0]['error']:.2%} of the largest value")
    digests = {run["digest"] for run in runs}
    print("  SHA-256 of the results:", *digests)
    return digests


def compare(before: Compiler, after: Compiler, csrc: Path) -> bool:
    with ThreadPoolExecutor() as pool:
        libraries = list(pool.map(build, (before, after), (csrc, csrc)))
    return len(set.union(*map(measure, libraries))) == 1
