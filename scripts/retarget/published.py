"""Runs the GPU probes on vLLM's published libraries, as they are and retargeted for this GPU.

  python -m scripts.retarget.published UNPACKED-WHEEL TOOLS

TOOLS has the ptxas, fatbinary and cuobjdump of NVIDIA's wheels. The libraries are changed in place.
vLLM's own requirements need not be installed, only torch.
"""

import os
import subprocess
import sys
import types
from pathlib import Path

from gates.lib import probe
from gates.lib.driver import Driver
from imgbuild.cuda.arch import Arch

PROJECT = Path(__file__).parents[2]
LIBRARIES = ("_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn/_vllm_fa2_C")
KERNELS = ["rms_norm", "silu_and_mul", "moe_sum", "flash_attention"]
PROBES = ("ptx", "units", "vllm_kernels")


def libraries(wheel: Path) -> list[Path]:
    return [wheel / f"vllm/{name}.abi3.so" for name in LIBRARIES]


def run_probe(name: str, wheel: Path, arch: str) -> None:
    class Unpacked(probe.Image):
        def built_by(self) -> dict[str, list[Path]]:
            return {"vllm": libraries(wheel)}

    # vLLM's own __init__.py would import all its requirements.
    sys.modules["vllm"] = types.ModuleType("vllm")
    sys.modules["vllm"].__path__ = [str(wheel / "vllm")]
    check = __import__(f"gates.{name}", fromlist=["check"]).check
    image = Unpacked(Arch.parse(arch), lock={}, excluded=[])
    result = check(image, KERNELS) if name == "vllm_kernels" else check(image)
    print(result or ", ".join(probe.seen))


def passes(name: str, wheel: Path, arch: str, **variables: str) -> bool:
    command = [sys.executable, "-m", __spec__.name, name, str(wheel), arch]
    ran = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    lines = (ran.stderr if ran.returncode else ran.stdout).strip().splitlines()
    last = next((line for line in reversed(lines) if "CUDA error" in line), lines[-1])
    print(f"  {name}: {'fail' if ran.returncode else 'pass'}: {last}", flush=True)
    return not ran.returncode


def main(wheel: Path, tools: Path) -> None:
    gpu = Driver().describe()
    arch = gpu["capability"]
    print(f"{gpu['name']} ({arch}), driver {gpu['driver']}\nAs published:", flush=True)
    for name in PROBES:
        passes(name, wheel, arch)

    assemble: list[str | Path] = [
        sys.executable,
        PROJECT / "build/lib/reuse/assemble.py",
        tools,
        wheel / "cache",
        arch,
    ]
    path = {"PYTHONPATH": f"{PROJECT}/src:{PROJECT}/build/lib/compiler"}
    output = subprocess.check_output(
        [*assemble, *libraries(wheel)], env=os.environ | path, text=True
    )
    print(*(line for line in output.splitlines() if not line.startswith("[")), sep="\n")
    print("Retargeted, with the driver's JIT turned off:", flush=True)
    no_jit = {"CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    failed = [name for name in PROBES if not passes(name, wheel, arch, **no_jit)]
    sys.exit(bool(failed))


if __name__ == "__main__":
    if len(sys.argv) == 4:
        run_probe(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
    elif len(sys.argv) == 3:
        main(*map(Path, sys.argv[1:]))
    else:
        sys.exit(__doc__)
