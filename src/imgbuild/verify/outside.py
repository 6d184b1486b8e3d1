"""The default `arch` gate, from outside an image that has no Python to run its probe."""

from collections.abc import Iterator

from imgbuild.cuda import elf, fatbin
from imgbuild.cuda.arch import Arch
from imgbuild.engine.client import Engine
from imgbuild.engine.files import walk
from imgbuild.engine.image import Image
from imgbuild.recipe.release import Release
from imgbuild.reports.audit import units_in_stream
from imgbuild.verify.receipt import State

_LISTS = "etc/imgbuild/built/"


def check_arch(engine: Engine, image: Image, release: Release) -> tuple[State, str]:
    gpu = Arch.parse(release.cuda_arch)
    makers: dict[str, str] = {}
    files: dict[str, list[fatbin.Unit] | elf.Damaged] = {}
    for member, content in walk(engine, image):
        if content and member.name.startswith(_LISTS):
            paths = content.read().decode(errors="surrogateescape").splitlines()
            makers |= dict.fromkeys(paths, member.name.removeprefix(_LISTS))
        elif content:
            try:
                files[f"/{member.name}"] = units_in_stream(content)
            except elf.Damaged as damage:
                files[f"/{member.name}"] = damage
    ours = {path: units for path, units in files.items() if path in makers}

    def problems() -> Iterator[str]:
        for path, units in ours.items():
            build = release.builds.get(makers[path])
            excused = build.excused.targets if build else {}
            if isinstance(units, elf.Damaged):
                yield f"{path} cannot be read: {units}"
            elif refused := [unit for unit in units if unit.is_refused(gpu, excused)]:
                targets = ", ".join(sorted({one for unit in units for one in unit.targets()}))
                yield f"{path}: {len(refused)} of {len(units)} units cannot run; it has {targets}"

    if detail := "\n".join(problems()):
        return "fail", detail
    every_unit = (unit for units in ours.values() if isinstance(units, list) for unit in units)
    count = sum(unit.fit(gpu) != "unrunnable" for unit in every_unit)
    return "pass", f"ours: {count} that can run" if count else "ours: no CUDA code"
