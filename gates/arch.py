"""Every CUDA unit that we compiled can run on the target GPU.

`contains` names libraries that must also hold code for exactly the target, since a build that was
narrowed to an older architecture still runs. `excused` names libraries that need not run there,
each with the reason. A source's `build.excused.targets` does that for single units. Third-party
libraries are counted, and never fail the gate.
"""

import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from gates.lib.binaries import cuda_units, libraries_in
from gates.lib.probe import Image, ends_with, fail_on
from imgbuild.cuda import elf, fatbin


def check(image: Image, contains: list[str] = [], excused: dict[str, str] = {}) -> str:
    ours = {}
    problems = []
    for path in image.built():
        try:
            ours[path] = cuda_units(path)
        except (OSError, elf.Damaged) as error:
            problems.append(f"{path} cannot be read: {error}")
    problems += [
        f"{n} is excused without a reason" for n, why in excused.items() if not why.strip()
    ]
    reasons = {path: [excused[name] for name in excused if ends_with(path, name)] for path in ours}
    held = {path: units for path, units in ours.items() if not reasons[path]}
    targets = image.excused_in_files("targets")
    for path, units in held.items():
        problems += [
            f"{path}: unit {number} of {len(units)} has only {', '.join(unit.targets())}"
            for number, unit in enumerate(units, 1)
            if unit.is_refused(image.arch, targets[path])
        ]
    problems += _narrowed(image, ours, contains)
    fail_on(problems)

    for path in ours.keys() - held.keys():
        print(f"{path} is excused:", *reasons[path])
    theirs = _third_party(image, ours)
    fits = Counter(unit.fit(image.arch) for units in held.values() for unit in units)
    counts = _counts(fits).replace("unrunnable", "excused")
    return f"ours: {counts}" + (f"; third-party: {_counts(theirs)}" if theirs else "")


def _narrowed(image: Image, ours: dict[Path, list[fatbin.Unit]], names: list[str]) -> Iterator[str]:
    for name in names:
        paths = [path for path in ours if ends_with(path, name)]
        if not paths:
            yield f"{name} was not built"
        for path in paths:
            if not any(code.is_exactly(image.arch) for u in ours[path] for code in u.machine_code):
                has = sorted({target for unit in ours[path] for target in unit.targets()})
                others = ", ".join(has) or "none"
                yield f"{path} contains no sm_{image.arch.code} code, only: {others}"


def _third_party(image: Image, ours: Iterable[Path]) -> Counter[fatbin.Fit]:
    total: Counter[fatbin.Fit] = Counter()
    for path in sorted(set(libraries_in(Path(sysconfig.get_path("platlib")))) - set(ours)):
        try:
            units = [] if path.is_dir() else cuda_units(path)
        except (OSError, elf.Damaged) as error:
            print(f"{path} is not counted: {error}")
            continue
        if fits := Counter(unit.fit(image.arch) for unit in units):
            print(f"{path}: {_counts(fits)}")
            total += fits
    return total


def _counts(fits: Counter[fatbin.Fit]) -> str:
    counts = ", ".join(f"{fits[fit]} {fit}" for fit in fatbin.FITS if fits[fit])
    return counts.replace("ptx_only", "PTX-only") or "no CUDA code"
