"""torch is a CUDA build, of the version `cuda` if that is given: `13` or `13.0`."""

import torch

from gates.lib.probe import Failed, Image


def check(image: Image, cuda: str = "") -> str:
    found = torch.version.cuda
    if not found or not f"{found}.".startswith(f"{cuda}." if cuda else ""):
        built_for = f"CUDA {found}" if found else "the CPU"
        wanted = f"CUDA {cuda}" if cuda else "CUDA"
        raise Failed(f"torch {torch.__version__} is built for {built_for}, not for {wanted}")
    return f"torch {torch.__version__}, for CUDA {found}"
