"""Whether retargeting keeps the variant of a unit that the driver chooses."""

import subprocess
from pathlib import Path

from scripts.retarget.compiler import Compiler

PROGRAM = Path(__file__).with_name("choice.cu")
CASES = (
    "",
    "sm_80 compute_80",
    "compute_75 compute_89 compute_80",
    "compute_80 sm_89",
    "compute_80 compute_{gpu} compute_121",
    "compute_{gpu}a compute_{gpu}",
    "compute_{gpu} compute_{gpu}a",
    "compute_80 sm_{gpu} compute_{gpu}a",
    "sm_80 sm_{gpu} sm_{gpu}a",
    "sm_80",
)


def chosen(compiler: Compiler, codes: list[str]) -> str:
    flags = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    return subprocess.check_output(compiler.run("choice", PROGRAM, *flags), text=True)


def compare(before: Compiler, after: Compiler, gpu: str) -> bool:
    same = True
    for case in CASES:
        codes = case.format(gpu=gpu).split()
        drivers = chosen(before, codes)
        ours = chosen(after, codes)
        print(f"{' '.join(codes) or 'the default'}: before {drivers}; after {ours}")
        same = same and drivers == ours
    return same
