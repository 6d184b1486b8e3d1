"""Checks that each file that a patch changes inside a package reached the image.

A project's own build decides what its wheel holds, so a patch can apply and still have no effect.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gates.lib import changes, wheels
from gates.lib.modules import FOR_DEVELOPERS
from gates.lib.probe import RECORDS, Image
from imgbuild.core.doubts import Doubt
from imgbuild.gating.messages import PatchedFile

_DOCUMENT = re.compile(r"[A-Z][A-Z_-]+(\.(md|txt))?|.*\.(rst|pyi)|\..*")
_BUILD_INPUT = re.compile(
    r".*\.(cmake|in|proto|pxd|pxi|pyx)|CMakeLists\.txt|Makefile|meson\.build|setup\.py|Cargo\..*"
)
_COMPILED = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inl|rs)")


def problems(image: Image) -> Iterator[str]:
    made = wheels.made_by(image) if image.patched_files else {}
    everything = [path for files in made.values() for path in files]
    for file in image.patched_files:
        path = PurePosixPath(file["path"])
        doubt = Doubt("not-installed", f"{file['tree']}:{path}")
        if doubt.is_in(image.accepted) or _is_elsewhere(file, everything):
            continue
        own = made[file["build"]]
        for place in _places(file, own):
            if problem := _problem(file, place, own):
                advice = "Make its packaging take the file, as in MANIFEST.in."
                yield f"{path} of {file['tree']} is patched, {problem}\n-> {advice} {doubt.advice}"


def _is_elsewhere(file: PatchedFile, installed: list[Path]) -> bool:
    """Return whether the file is installed at any path. A build may move it to another package."""
    namesakes = (path for path in installed if path.name == file["path"].rpartition("/")[2])
    return file["is_unique"] and any(changes.blob(str(p)) == file["blob"] for p in namesakes)


def _places(file: PatchedFile, own: list[Path]) -> list[Path]:
    """Return where the file belongs, if the build installs its package or a patch adds that."""
    path = PurePosixPath(file["path"])
    is_dependency = "/" in file["tree"]
    listing = RECORDS / "tracked" / f"{file['build']}.json"
    folders = json.loads(listing.read_text())["folders"] if listing.exists() else ()
    for folder in map(PurePosixPath, () if is_dependency else folders):
        if path.is_relative_to(folder):
            return _unless_for_developers(Path(changes.SITE, folder.name), path, folder)
    package = PurePosixPath(file["package"])
    if any(map(FOR_DEVELOPERS.fullmatch, package.parts)):
        return []
    packages = [one.parent for one in own if one.name == "__init__.py"]
    for installed in packages:
        # A project puts a dependency's package anywhere below its own.
        is_at_the_top = f"/{package}".endswith(str(installed).removeprefix(changes.SITE))
        if installed.name == package.name and (is_dependency or is_at_the_top):
            return _unless_for_developers(installed, path, package)
    if file["is_package_new"] and packages and not is_dependency:
        return _unless_for_developers(Path(changes.SITE, package.name), path, package)
    return []


def _unless_for_developers(installed: Path, path: PurePosixPath, top: PurePosixPath) -> list[Path]:
    place = installed / path.relative_to(top)
    names = path.relative_to(top).with_suffix("").parts
    return [place] if place.exists() or not any(map(FOR_DEVELOPERS.fullmatch, names)) else []


def _problem(file: PatchedFile, place: Path, own: list[Path]) -> str | None:
    if not place.is_file():
        return None if _is_not_needed(place, own) else f"and the build does not install {place}"
    blob = changes.blob(str(place))
    if blob == file["blob"]:
        return None
    # A build may rewrite a file, as vLLM's does with imports.
    lines = {line.strip() for line in place.read_text("utf-8", "replace").splitlines()}
    is_rewritten = blob != file["before"] and lines.issuperset(file["added"])
    return None if is_rewritten else f"and {place} does not have the change"


def _is_not_needed(place: Path, own: list[Path]) -> bool:
    """Return whether a patched file may be absent from the image.

    A C or CUDA file is needed if others are installed beside it, since a JIT compiler reads those.
    """
    beside = [path for path in own if path.parent == place.parent]
    libraries = [path for path in own if ".so" in path.suffixes]
    is_compiled = any(one.name.partition(".")[0] == place.stem for one in {*beside} & {*libraries})
    if _DOCUMENT.fullmatch(place.name) or _BUILD_INPUT.fullmatch(place.name):
        return True
    if _COMPILED.fullmatch(place.name):
        return bool(libraries) and not any(_COMPILED.fullmatch(path.name) for path in beside)
    return place.suffix == ".py" and is_compiled
