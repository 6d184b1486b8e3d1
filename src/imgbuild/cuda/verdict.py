"""What the `arch` gate accepts. Its probe and gating/outside.py both use this."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from imgbuild.cuda.arch import Arch
from imgbuild.cuda.fatbin import FITS, Fit, Unit


class Binary(NamedTuple):
    path: str
    units: Sequence[Unit]
    excused: Collection[str] = ()
    """The targets that its source excuses."""
    wheel: str = ""
    """The wheel that it came in, if we did not build it."""
    is_published: bool = False
    """That wheel is from an index, so it may hold whole libraries for older toolkits and GPUs."""

    def matches(self, pattern: str) -> bool:
        return fnmatchcase(self.path, f"*/{pattern.lstrip('/')}")

    @property
    def machine_code(self) -> list[Arch]:
        return [arch for unit in self.units for arch in unit.machine_code]

    @property
    def is_specialised(self) -> bool:
        """All its code is bound to particular GPUs, as that of FlashAttention 3 is."""
        return all(arch.suffix for unit in self.units for arch in (*unit.machine_code, *unit.ptx))

    def runs_on(self, gpu: Arch) -> bool:
        return any(unit.fit(gpu) != "unrunnable" for unit in self.units)


def judge(
    gpu: Arch, binaries: Sequence[Binary], contains: Sequence[str], excused: Mapping[str, str]
) -> tuple[list[str], str]:
    """Return the problems, and a count of the units to show if there is no problem."""
    problems = [f"{n} is excused without a reason" for n, why in excused.items() if not why.strip()]
    checked = [binary for binary in binaries if not any(map(binary.matches, excused))]
    built = [binary for binary in checked if not binary.wheel]
    for binary in built:
        problems += _refused(gpu, binary)
    totals = [f"ours: {count(gpu, built, 'excused')}"]
    for name in sorted({binary.wheel for binary in checked if binary.wheel and binary.units}):
        wheel = [binary for binary in checked if binary.wheel == name]
        problems += refused_in_wheel(gpu, wheel)
        totals.append(f"{name}: {count(gpu, wheel, 'for other GPUs')}")
    for pattern in contains:
        problems += _narrowed(gpu, pattern, [one for one in binaries if one.matches(pattern)])
    return problems, "; ".join(totals)


def count(gpu: Arch, binaries: Sequence[Binary], unrunnable: str = "unrunnable") -> str:
    fits = Counter(unit.fit(gpu) for binary in binaries for unit in binary.units)
    words: dict[Fit, str] = {"native": "native", "ptx_only": "PTX-only", "unrunnable": unrunnable}
    return ", ".join(f"{fits[fit]} {words[fit]}" for fit in FITS if fits[fit]) or "no CUDA code"


def _refused(gpu: Arch, binary: Binary, among: Collection[Unit] | None = None) -> Iterator[str]:
    for number, unit in enumerate(binary.units, 1):
        if unit.is_refused(gpu, binary.excused) and (among is None or unit in among):
            targets = ", ".join(unit.targets())
            yield f"{binary.path}: unit {number} of {len(binary.units)} has only {targets}"


def refused_in_wheel(gpu: Arch, wheel: Sequence[Binary]) -> Iterator[str]:
    """Yield a wheel's problems. If it has code for this GPU, it may have units for others too."""
    ours = [arch for binary in wheel for arch in binary.machine_code if arch.runs_on(gpu)]
    for binary in wheel:
        is_chosen_by_name = binary.path.endswith((".cubin", ".fatbin")) and binary.is_specialised
        if binary.is_published and is_chosen_by_name:
            continue
        is_meant = binary.runs_on(gpu) or binary.is_specialised or binary.is_published
        if not (ours and is_meant):
            yield from _refused(gpu, binary)
        elif not any(arch.suffix for arch in ours):
            # Kernels for a sibling alone, as sm_120a is of 12.1, are those that this GPU lacks.
            siblings = [
                unit
                for unit in binary.units
                if any(arch.suffix and arch.major == gpu.major for arch in unit.machine_code)
            ]
            yield from _refused(gpu, binary, siblings)


def _narrowed(gpu: Arch, pattern: str, matching: Sequence[Binary]) -> Iterator[str]:
    """Yield a problem for each library in `contains` that lacks code for exactly this GPU.

    A wheel's maker chose its targets, so in a wheel any machine code that runs on the GPU will do.
    """
    if not matching:
        yield f"{pattern} was not built"
    wanted = [one for one in matching if not (one.wheel and one.is_specialised) or one.runs_on(gpu)]
    for binary in wanted or matching:
        fits = Arch.runs_on if binary.wheel else Arch.is_exactly
        if not any(fits(arch, gpu) for arch in binary.machine_code):
            targets = ", ".join(sorted({target for u in binary.units for target in u.targets()}))
            yield f"{binary.path} contains no sm_{gpu.code} code, only: {targets or 'none'}"
