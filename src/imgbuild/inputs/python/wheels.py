"""The wheels that a release gives by URL or path."""

import zipfile
from collections.abc import Mapping
from functools import partial
from importlib.metadata import PathDistribution

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from imgbuild.core import process
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.python.project.requirement import parse_requirement
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.lock import FilePin
from imgbuild.recipe.release import Python
from imgbuild.recipe.wheel import DirectWheel, direct_wheel


def pin_wheels(
    direct: DirectFiles, python: Python, target: Target, locked: Mapping[str, FilePin]
) -> dict[str, FilePin] | None:
    """Return the pins of the wheels by project, with no groups yet, or None after an error."""
    recipe = direct.recipe
    lists = {"packages": python.packages, "build_packages": python.build_packages}
    wheels: list[tuple[DirectWheel, str]] = []
    for key, lines in lists.items():
        for index, line in enumerate(lines):
            if wheel := direct_wheel(line):
                where = recipe.where("python", key, index)
                if target.needs(parse_requirement(wheel.requirement, where)):
                    wheels.append((wheel, where))
    first_place: dict[str, str] = {}

    def pin(wheel: DirectWheel, where: str) -> FilePin:
        if first_place.setdefault(wheel.name, wheel.place) != wheel.place:
            raise BadInput(f"{where}: two wheels of {wheel.name} are given", "Keep one.")
        if wheel.name in (*python.exclude, *python.from_source):
            message = f"{where}: {wheel.name} is in 'python.exclude' or 'python.from_source' too"
            raise BadInput(message, f"Remove it there, for example with {{drop: {wheel.name}}}.")
        return pin_wheel(direct, wheel, target, locked.get(wheel.name), where)

    def attempt(pair: tuple[DirectWheel, str]) -> FilePin | None:
        return direct.findings.attempt("python", partial(pin, *pair))

    pins = process.parallel(attempt, wheels)
    named = {wheel.name: pin for (wheel, _), pin in zip(wheels, pins, strict=True) if pin}
    return named if all(pins) else None


def pin_wheel(
    direct: DirectFiles, wheel: DirectWheel, target: Target, locked: FilePin | None, where: str
) -> FilePin:
    """Put a wheel into the store, check it, and return its pin."""
    if target.rank(wheel.file) is None:
        raise CheckFailed(
            f"{where}: {wheel.file} is for another platform than the image's: "
            f"{target.machine}, Python {target.python}, glibc {target.glibc}",
            "Choose another wheel, or correct 'platform', 'python.version' or 'python.glibc'.",
        )
    if wheel.is_url:
        stored = direct.from_url(wheel.place, wheel.sha256, locked, where)
    else:
        if not direct.recipe.workspace.find(wheel.place):
            raise BadInput(f"{where}: there is no file {wheel.place}")
        stored = direct.from_workspace(wheel.place)
        if wheel.sha256 not in (None, stored.sha256):
            message = f"SHA-256 mismatch for {wheel.place}: expected {wheel.sha256}"
            raise CheckFailed(f"{where}: {message}, got {stored.sha256}")
    version = parse_wheel_filename(wheel.file)[1]
    _check_metadata(direct, wheel, version, stored.sha256, where)
    return FilePin(
        version=str(version),
        file=wheel.file,
        sha256=stored.sha256,
        size=stored.size,
        origin=stored.origin,
        groups=(),
    )


def _check_metadata(
    direct: DirectFiles, wheel: DirectWheel, version: Version, sha256: str, where: str
) -> None:
    """Raise unless a file is a wheel of the project and version that its name says.

    A login page, or a wheel that was renamed, would otherwise fail only in the build.
    """
    try:
        with zipfile.ZipFile(direct.store.path(sha256)) as archive:
            info = next(p for p in zipfile.Path(archive).iterdir() if p.name.endswith(".dist-info"))
            project = PathDistribution(info)
            actual = canonicalize_name(project.name or ""), Version(project.version or "")
    except (zipfile.BadZipFile, StopIteration, InvalidVersion):
        direct.store.raise_if_damaged(sha256)
        message = f"{where}: {wheel.place} is not a wheel"
        raise CheckFailed(message, "It may be a login page, or a Git LFS pointer.") from None
    if actual != (wheel.name, version):
        message = f"{where}: {wheel.file} holds {actual[0]} {actual[1]}"
        raise CheckFailed(message, "Give it the name that it was built with.")
