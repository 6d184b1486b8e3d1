"""The real nvcc, which the development requirements bring."""

import subprocess
import sysconfig
from pathlib import Path

from support.selection import require

TOOLKIT = Path(sysconfig.get_path("platlib"), "nvidia/cu13")

LIGHTER = "-D_GLIBCXX_BITS_SPECFUN_H"
"""nvcc includes <cmath> in every unit, and its special functions are a third of a small compile."""
LIGHTER_PROFILE = (TOOLKIT / "bin/nvcc.profile").read_text().replace('"-I', f'{LIGHTER} "-I', 1)


def library(path, *units, link=()):
    """A shared library with a translation unit for each of some lists of targets."""
    require("g++")
    path.parent.mkdir(parents=True, exist_ok=True)
    objects = []
    options = [LIGHTER, "-Xcompiler=-fPIC", "-c"]
    for number, targets in enumerate(units):
        source = path.with_name(f"{path.stem}-{number}.cu")
        source.write_text(f"__global__ void kernel{number}(int* x) {{ *x = {number}; }}\n")
        codes = [
            f"-gencode=arch=compute_{code.partition('_')[2]},code={code}"
            for code in targets.split()
        ]
        objects.append(source.with_suffix(".o"))
        subprocess.run(
            [TOOLKIT / "bin/nvcc", *codes, *options, source, "-o", objects[-1]],
            check=True,
        )
        source.unlink()
    subprocess.run(["gcc", "-shared", *objects, *link, "-o", path], check=True)
    for file in objects:
        file.unlink()
    return path
