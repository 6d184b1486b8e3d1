"""The image holds what the lock says: each package at its version, and each file as it was made."""

import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from gates.lib import changes, records, shipped
from gates.lib.cores import on_all_cores
from gates.lib.probe import RECORDS, Image, fail_on
from gates.lib.requirements import unmet
from gates.lib.wheels import normal

SITE = sysconfig.get_path("platlib")


def check(image: Image) -> str:
    sources = image.lock.get("sources", {})
    ours = {name: source["package"] for name, source in sources.items() if "package" in source}
    theirs = image.lock.get("python", {}).get("packages", {})
    versions = {name: pin["version"] for name, pin in theirs.items() if "run" in pin["groups"]}
    versions |= {package["name"]: package.get("version") for package in ours.values()}
    # Where a project is installed twice, Python uses the first.
    projects = reversed([*metadata.distributions()])
    installed = {normal(project.metadata["Name"] or ""): project for project in projects}

    problems = list(_version_problems(versions, installed))
    if json.loads((RECORDS / "lock.json").read_text()) != image.lock:
        problems.append("the lock inside the image is not the release's")
    removed = set(image.lock.get("python", {}).get("replaces", ())) - versions.keys()
    problems += [f"{name} is still installed" for name in sorted(removed & installed.keys())]
    overlaid = {*changes.patched(image), *changes.replaced(image)}
    problems += changes.problems(image, installed)
    problems += shipped.problems(image)
    for name, package in ours.items():
        problems += _tree_problems(name, package["files"])
    sdists = (name.removeprefix("sdist.") for name in image.compiled if name.startswith("sdist."))
    for name in sorted({*sdists, *(package["name"] for package in ours.values())} & {*installed}):
        problems += unmet(image, installed[name], installed)
        problems += _shadowed(name, installed[name])
    makers = {str(path): name for name, files in image.built_by().items() for path in files}

    present = versions.keys() & installed.keys()
    recorded = [entry for name in present for entry in records.entries(name, installed[name])]
    own = image.lock.get("files", {})
    changed = overlaid | changes.overwritten()
    advice = "; 'files' replaces it, where 'python.patches' should"
    problems += sorted(
        problem + (advice if entry.path in own else "")
        for entry, problem in records.problems(one for one in recorded if one.path not in changed)
    )
    unrecorded = makers.keys() - {entry.path for entry in recorded} - overlaid
    problems += sorted(f"{p} of {makers[p]} is missing" for p in unrecorded if _is_missing(p))
    fail_on(problems)
    if not (versions or overlaid or own):
        return f"the lock is the release's, and none of the {len(makers):,} built files is missing"
    return f"every version and all {len(recorded) + len(overlaid) + len(own):,} files are as locked"


def _is_missing(path: str) -> bool:
    """Return whether a file is missing. One that the image's user cannot reach is not."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def _version_problems(versions: dict[str, str | None], installed: dict[str, Any]) -> Iterator[str]:
    def plain(version: str) -> str:
        return re.sub(r"(\.0)+(?=$|[^\d.])", "", version)

    for name, version in sorted(versions.items()):
        if name not in installed:
            yield f"{name} is not installed"
        elif version and plain(actual := installed[name].version) != plain(version):
            yield f"{name} is {actual}, and the lock has {version}"
        elif not installed[name].read_text("RECORD"):
            yield f"{name} has no RECORD of its files"


def _shadowed(name: str, project: metadata.Distribution) -> Iterator[str]:
    """Yield a problem for each module that an earlier folder on Python's path hides."""
    site = Path(str(project.locate_file("")))
    top_level = re.compile(rf"{re.escape(str(site))}/([^/]+)(/__init__)?\.py")
    for _, path, _ in records.entries(name, project):
        if top := top_level.fullmatch(path):
            folders = [folder for folder in sys.path if not _came_with_the_probes(folder)]
            spec = PathFinder.find_spec(top[1], folders)
            origin = Path(spec.origin).resolve() if spec and spec.origin else Path(path)
            if not origin.is_relative_to(site.resolve()):
                yield f"'import {top[1]}' gives {origin}, and not our {path}"


def _came_with_the_probes(folder: str) -> bool:
    return Path(folder).is_relative_to(Path(__file__).parents[1])


def _tree_problems(source: str, locked_digest: str) -> Iterator[str]:
    path = RECORDS / "tracked" / f"{source}.json"
    listing = json.loads(path.read_text()) if path.exists() else {"tracked": {}}
    lines = "".join(f"{blob} {name}\n" for name, blob in sorted(listing["tracked"].items()))
    if hashlib.sha256(os.fsencode(lines)).hexdigest() != locked_digest:
        yield f"the files of {source} are not those of the locked tree"
    replaced = set(listing.get("replaced", ()))
    tracked = {}
    for name, blob in listing["tracked"].items():
        folder = next(folder for folder in listing["folders"] if name.startswith(f"{folder}/"))
        installed = f"{SITE}/{folder.rpartition('/')[2]}{name.removeprefix(folder)}"
        if name not in replaced and installed not in changes.overwritten():
            tracked[name] = installed, blob
    blobs = on_all_cores(changes.blob, [installed for installed, _ in tracked.values()])
    for (name, (installed, expected)), actual in zip(tracked.items(), blobs, strict=True):
        if actual != expected:
            yield f"{installed} is not the {name} of the locked tree"
