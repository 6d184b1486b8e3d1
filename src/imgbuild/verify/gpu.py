"""Whether containers on an engine can have a GPU, and how they ask for it."""

import re
import shutil
from dataclasses import dataclass

from imgbuild import events, process
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.image import Image
from imgbuild.recipe.load import Recipe, read
from imgbuild.verify.container import ISOLATED
from imgbuild.verify.receipt import Gpu

# Hosts offer one way or the other: NVIDIA's container toolkit, or a CDI specification.
_WAYS = ("--gpus=all", "--device=nvidia.com/gpu=all")
_NOT_OFFERED = re.compile(
    "could not select device driver|unresolvable CDI devices|no known GPU vendor found"
)


@dataclass(frozen=True)
class Access:
    gpu: Gpu | None = None
    option: str = ""
    why_not: str = ""


def find_gpu(recipe: Recipe, image: Image, engine: Engine) -> Access:
    """Ask the driver itself, from inside the image."""
    script = read(recipe.workspace, "gates/lib/driver.py")
    command = [recipe.release.interpreter, *ISOLATED, "-c", script]
    why_not = "no GPU"
    for option in _WAYS:
        result = engine.run(image.id, command, ["--network=none", option])
        if result.ok:
            return Access(Gpu.model_validate_json(last_line(result.text)), option)
        if "Traceback" in result.err:  # The container had its device, and the driver failed it.
            why_not = f"no usable GPU: {last_line(result.err).partition(': ')[2]}"
        elif not _NOT_OFFERED.search(result.err):
            why_not = f"no usable GPU: with {option}: {last_line(result.err)}"
    return Access(why_not=why_not)


def driver_cuda_version() -> str:
    """The newest CUDA that this machine's driver knows, or nothing if it has no driver."""
    if not shutil.which("nvidia-smi"):
        return ""
    result = process.run(["nvidia-smi"], timeout=10)
    if not result.ok:
        cause = (result.err or result.text).partition("\n")[0]
        events.warn(f"nvidia-smi failed, so the driver's version is unknown: {cause}")
    found = re.search(r"CUDA Version: *(\d+\.\d+)", result.text)
    return found[1] if found else ""
