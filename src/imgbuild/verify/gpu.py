"""Whether containers on an engine can have a GPU, and how they ask for it."""

import re
import shutil
from dataclasses import dataclass

from imgbuild import process
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.image import Image
from imgbuild.recipe.load import Recipe, read
from imgbuild.verify.receipt import Gpu

# Hosts offer one way or the other: NVIDIA's container toolkit, or a CDI specification.
_WAYS = ("--gpus=all", "--device=nvidia.com/gpu=all")


@dataclass(frozen=True)
class Access:
    gpu: Gpu | None = None
    option: str = ""
    why_not: str = ""


def find_gpu(recipe: Recipe, image: Image, engine: Engine) -> Access:
    """Ask the driver itself, from inside the image."""
    command = [recipe.release.interpreter, "-c", read(recipe.workspace, "gates/lib/driver.py")]
    why_not = "no GPU"
    for option in _WAYS:
        result = engine.run(image.id, command, ["--network=none", option])
        if result.ok:
            return Access(Gpu.model_validate_json(last_line(result.text)), option)
        if "Traceback" in result.err:  # The container had its device, and the driver failed it.
            why_not = f"no usable GPU: {last_line(result.err).partition(': ')[2]}"
    return Access(why_not=why_not)


def driver_cuda_version() -> str:
    """The newest CUDA that this machine's driver knows, or nothing if it has no driver."""
    said = process.run(["nvidia-smi"], timeout=10).text if shutil.which("nvidia-smi") else ""
    found = re.search(r"CUDA Version: *(\d+\.\d+)", said)
    return found[1] if found else ""
