"""The release's `arch` gates, as the lines that the compiler wrapper applies in a dry run."""

from collections.abc import Iterator
from itertools import product

from imgbuild.cuda.arch import Arch
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import SourceBuild


def arch_rule(plan: Plan, build: SourceBuild) -> Iterator[str]:
    """No line if no gate would refuse the image for a wrong target."""
    recipe = plan.recipe
    every_gate = recipe.gates_for(lock=plan.lock).items()
    gates = [g for name, g in every_gate if (g.probe or name) == "arch" and not g.advisory]
    if not (gates and recipe.workspace.is_as_shipped("gates/arch.py")):
        return
    gpu = Arch.parse(plan.lock.cuda_arch)
    for parts in product(range(3, gpu.major + 1), range(10), ("", "a", "f")):
        code = Arch(*parts)
        yield from [f"accept sm_{code.code}\n"] if code.runs_on(gpu) else ()
        yield from [f"accept compute_{code.code}\n"] if code.compiles_for(gpu) else ()
        yield from [f"exact sm_{code.code}\n"] if code.is_exactly(gpu) else ()
    yield from (f"accept {target}\n" for target in build.settings.excused.targets)
    for gate, key in product(gates, ("excused", "contains")):
        patterns = gate.args.get(key)
        for pattern in patterns if isinstance(patterns, list | dict) else ():
            yield from [f"{key} {pattern}\n"] if str(pattern).isprintable() else ()
