"""The image can compile and link a kernel for its GPU, as JIT compilers will at run time."""

import os
import subprocess
from pathlib import Path

from gates.lib.probe import Failed, Image


def check(image: Image, headers: list[str] = [], libraries: list[str] = []) -> str:
    script = Path(__file__).parent / "lib/compile.sh"
    env = {**os.environ, "TORCH_CUDA_ARCH_LIST": str(image.arch)}
    command = ["bash", str(script), " ".join(headers), " ".join(libraries)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode or not done.stdout:
        raise Failed(done.stderr.replace("error: ", "", 1).strip() or "the image has no nvcc")
    return f"CUDA {done.stdout.strip()} compiles and links for sm_{image.arch.code}"
