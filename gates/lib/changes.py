"""The files that a release puts in by itself, or in the place of a package's."""

import hashlib
import os
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from gates.lib import modes, records
from gates.lib.probe import RECORDS, Image

SITE = sysconfig.get_path("platlib")
# The build replaces a script's copy of this file with one that covers all layers.
_LOADER_CACHE = "/etc/ld.so.cache"


def patched_wheels(image: Image) -> dict[str, Any]:
    """Map each patched wheel of the image to the lock's pin of its changes."""
    wheels = {
        name
        for name, pin in image.lock.get("python", {}).get("packages", {}).items()
        if "run" in pin["groups"] and pin["file"].endswith(".whl")
    }
    return {n: pin for n, pin in image.lock.get("patched_packages", {}).items() if n in wheels}


def patched(image: Image) -> dict[str, str | None]:
    """Map each patched path to the git hash that it must have, or to None if it must be gone."""
    packages = patched_wheels(image).values()
    return {
        str(Path(package.get("folder", SITE), path)): blob
        for package in (*packages, *image.lock.get("overlay", {}).values())
        for path, blob in package.get("changed", {}).items()
    }


def replaced(image: Image) -> dict[str, str]:
    """Map each path of `build.replaces` to the source that builds its file."""
    sources = image.lock.get("sources", {}).items()
    return {f"{SITE}/{path}": name for name, pin in sources for path in pin.get("replaces", ())}


@cache
def overwritten() -> frozenset[str]:
    """Return the files that the release lets one of its layers take from another."""
    listing = RECORDS / "overwritten"
    return frozenset(os.fsdecode(listing.read_bytes()).split("\n") if listing.exists() else ())


def problems(image: Image, installed: Mapping[str, Distribution]) -> Iterator[str]:
    """Yield a problem for each changed file that is wrong, if the image's user can read it."""
    yield from modes.problems(image, [path for path, made in patched(image).items() if made])
    for path, expected in patched(image).items():
        with suppress(PermissionError):
            if not expected and any(parent.is_symlink() for parent in Path(path).parents):
                continue  # A script has put a link in the place of its folder.
            if path != _LOADER_CACHE and blob(path) != expected:
                yield f"{path} is not as it was patched"
    for path, pin in image.lock.get("files", {}).items():
        with suppress(PermissionError):
            if not _is_as_pinned(Path(path), pin):
                yield f"{path} is not the locked {pin['origin']}"
    if links := replaced(image):
        recorded = {e.path for name in installed for e in records.entries(name, installed[name])}
        for path, source in links.items():
            if path not in recorded:
                yield f"'build.replaces' of {source} names {path}, which no package has"
            elif Path(path).resolve() not in {file.resolve() for file in image.built_by()[source]}:
                yield f"{path} is not a link to a file that {source} built"


def blob(path: str) -> str | None:
    """Return the git hash of a file or link, or None if there is neither."""
    file = Path(path)
    if file.is_symlink():
        data = os.fsencode(os.readlink(path))  # noqa: PTH115
    elif file.is_file():
        data = file.read_bytes()
    else:
        return None
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def _is_as_pinned(path: Path, pin: Mapping[str, Any]) -> bool:
    if not path.is_file() or bool(path.stat().st_mode & 0o100) != pin.get("executable", False):
        return False
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return bool(digest.hexdigest() == pin["sha256"])
