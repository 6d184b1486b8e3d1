"""The release's own files, and those that a source's build would download."""

import posixpath
import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from imgbuild.core import process
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.files.direct import DirectFiles, is_from
from imgbuild.inputs.git.tree import LFS_POINTER, Tree
from imgbuild.recipe.download import File
from imgbuild.recipe.lock import DownloadPin

# Paths that cannot hold a file. Docker mounts over most of them, /etc/imgbuild is imgbuild's own,
# and a name that starts with .wh. marks a deletion in a layer.
_RESERVED = re.compile(
    r"/(dev|proc|sys|etc/(imgbuild|hosts|hostname|resolv\.conf))(/.*)?|.*/\.wh\..*"
)


def pin_files(direct: DirectFiles, locked: Mapping[str, DownloadPin]) -> dict[str, DownloadPin]:
    """Return the pins of the release's `files`, by their paths in the image.

    An entry whose path lies inside another entry's folder replaces that folder's file.
    """
    recipe = direct.recipe
    places = sorted(recipe.release.files)

    def attempt(place: str) -> dict[str, DownloadPin]:
        work = partial(_pin_entry, direct, place, recipe.release.files[place], locked)
        return direct.findings.attempt(direct.entry, work) or {}

    by_entry = process.parallel(attempt, places)
    pins = {path: pin for entry_pins in by_entry for path, pin in entry_pins.items()}
    folders = {str(folder) for path in pins for folder in PurePosixPath(path).parents}
    if clashes := folders & pins.keys():
        message = f"{recipe.where('files')}: {min(clashes)} would be both a file and a folder"
        advice = "If a folder is meant, end it with /."
        direct.findings.fail(direct.entry, BadInput(message, advice))
    return dict(sorted(pins.items()))


def _pin_entry(
    direct: DirectFiles, place: str, file: File, locked: Mapping[str, DownloadPin]
) -> dict[str, DownloadPin]:
    """Return the pins of one entry of `files`: one file, or every file of a folder."""
    recipe = direct.recipe
    where = recipe.where("files", place)

    def destination(name: str) -> str:
        return place + name.rpartition("/")[2] if place.endswith("/") else place

    if file.url:
        path = destination(unquote(urlsplit(file.url).path))
        locked_pin = next((pin for pin in locked.values() if is_from(pin, file.url)), None)
        pins = {path: direct.from_url(file.url, file.sha256, locked_pin, where)}
    else:
        pins = {}
        for inner, name in recipe.workspace.contents(str(file.path), where).items():
            path = posixpath.join(place, inner) if inner else destination(name)
            pins[path] = direct.from_workspace(name)
    for path, pin in pins.items():
        if _RESERVED.fullmatch(path) or path.endswith(("/", "/.", "/..")) or not path.isprintable():
            raise BadInput(f"{where}: no file can be put at {path!r}", "Choose another path.")
        if pin.size < 200 and direct.store.path(pin.sha256).read_bytes().startswith(LFS_POINTER):
            message = f"{where}: {pin.origin} is a Git LFS pointer, and not the file itself"
            raise CheckFailed(message, "Run 'git lfs pull', or give the URL of the file itself.")
    if file.executable is None:
        return pins
    return {
        path: pin.model_copy(update={"executable": file.executable}) for path, pin in pins.items()
    }


def pin_downloads(
    direct: DirectFiles, name: str, tree: Tree, locked: Mapping[str, DownloadPin]
) -> dict[str, DownloadPin]:
    """Return the pins of a source's `build.downloads`, by their paths in its tree."""
    recipe = direct.recipe
    downloads = recipe.release.builds[name].downloads

    def pin(path: str) -> DownloadPin:
        download = downloads[path]
        where = recipe.where("sources", name, "build", "downloads", path)
        paths = [*tree.entries, *downloads]
        clashes = (p for p in paths if path.startswith(f"{p}/") or p.startswith(f"{path}/"))
        if other := next(clashes, None):
            message = f"{where}: {path} cannot be a file beside {other}"
            raise CheckFailed(message, "Correct its path.")
        pinned = direct.from_url(download.url, download.sha256, locked.get(path), where)
        return pinned.model_copy(update={"executable": download.executable})

    def attempt(path: str) -> DownloadPin | None:
        return direct.findings.attempt(name, partial(pin, path))

    pins = process.parallel(attempt, downloads)
    return {path: pin for path, pin in sorted(zip(downloads, pins, strict=True)) if pin}
