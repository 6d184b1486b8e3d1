"""Writes the release's `arch` gates as rules, which the compiler wrapper applies in a dry run."""

from collections.abc import Iterator
from itertools import product

from imgbuild.cuda.arch import Arch
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import SourceBuild


def arch_rule(plan: Plan, build: SourceBuild) -> Iterator[str]:
    """Yield the lines of a build's rules.

    There are none unless the built-in probe would refuse the image for a wrong target.
    """
    recipe = plan.recipe
    every_gate = recipe.gates_for(lock=plan.lock).items()
    gates = [g for name, g in every_gate if (g.probe or name) == "arch" and not g.advisory]
    if not (gates and recipe.workspace.is_as_shipped("gates/arch.py")):
        return
    gpu = Arch.parse(plan.lock.cuda_arch)
    # List every possible target up to the GPU's generation, so the wrapper only compares names.
    for arch in Arch.up_to(gpu):
        if arch.runs_on(gpu):
            yield f"accept sm_{arch.code}\n"
        if arch.compiles_for(gpu):
            yield f"accept compute_{arch.code}\n"
        if arch.is_exactly(gpu):
            yield f"exact sm_{arch.code}\n"
    yield from (f"accept {target}\n" for target in build.settings.excused.targets)
    for gate, key in product(gates, ("excused", "contains")):
        patterns = gate.args.get(key)
        for pattern in patterns if isinstance(patterns, list | dict) else ():
            if str(pattern).isprintable():
                yield f"{key} {pattern}\n"
