"""Every CUDA unit that we compiled can run on the target GPU, and so can each wheel that the
release names or takes libraries from.

`contains` names libraries that must also hold code for exactly the target, since a build that was
narrowed to an older architecture still runs. `excused` names libraries that need not run there,
each with the reason. A source's `build.excused.targets` does that for single units. Other
libraries are counted, and never fail the gate.
"""

import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from gates.lib import wheels
from gates.lib.binaries import cuda_units, libraries_in
from gates.lib.probe import Image, ends_with, fail_on
from imgbuild.cuda import elf
from imgbuild.cuda.verdict import Binary, count, judge


def check(image: Image, contains: list[str] = [], excused: dict[str, str] = {}) -> str:
    targets = image.excused_in_files("targets")
    came_in = {path: wheel for wheel in wheels.gated(image) for path in wheel.files}
    reused = {path: n for n, one in wheels.origins(image).items() for path in one["reused"]}
    ours = []
    unreadable = []
    for path in (*targets, *sorted(came_in.keys() - targets.keys())):
        try:
            units = cuda_units(path)
        except (OSError, elf.Damaged) as error:
            if not any(ends_with(path, name) for name in excused):
                unreadable.append(f"{path} cannot be read: {error}")
            continue
        if path in targets:
            ours.append(Binary(str(path), units, targets[path], reused.get(str(path), "")))
        else:
            wheel = came_in[path]
            ours.append(Binary(str(path), units, (), wheel.name, wheel.is_published))
    problems, counts = judge(image.arch, ours, contains, excused)
    fail_on([*unreadable, *problems])

    for binary in ours:
        if reasons := [why for name, why in excused.items() if binary.matches(name)]:
            print(f"{binary.path} is excused:", *reasons)
    theirs = list(_third_party(image, (*targets, *came_in)))
    return counts + (f"; third-party: {count(image.arch, theirs)}" if theirs else "")


def _third_party(image: Image, ours: Iterable[Path]) -> Iterator[Binary]:
    for path in sorted(set(libraries_in(Path(sysconfig.get_path("platlib")))) - set(ours)):
        try:
            binary = Binary(str(path), [] if path.is_dir() else cuda_units(path))
        except (OSError, elf.Damaged) as error:
            print(f"{path} is not counted: {error}")
            continue
        if binary.units:
            print(f"{path}: {count(image.arch, [binary])}")
            yield binary
