"""torch is a CUDA build, of the version `cuda` if that is given: `13` or `13.0`.

`from_wheels` names libraries, by the start of their file names, that torch must load from the
locked packages. The base may have older copies, which a library path or LD_PRELOAD can put first.
"""

import torch

from gates.lib import binaries, loader
from gates.lib.probe import Failed, Image, fail_on


def check(image: Image, cuda: str = "", from_wheels: list[str] = []) -> str:
    actual = torch.version.cuda
    if not actual or not f"{actual}.".startswith(f"{cuda}." if cuda else ""):
        built_for = f"CUDA {actual}" if actual else "the CPU"
        wanted = f"CUDA {cuda}" if cuda else "CUDA"
        raise Failed(f"torch {torch.__version__} is built for {built_for}, not for {wanted}")
    sites = [site.resolve() for site in binaries.sites()]
    fail_on(
        f"torch loads {path}, and not the copy in its Python packages"
        for name in from_wheels
        for path in loader.mapped(name)
        if not any(map(path.is_relative_to, sites))
    )
    return f"torch {torch.__version__}, for CUDA {actual}"
