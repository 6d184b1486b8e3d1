"""The Python project in this folder: its metadata, its wheel, and its tracked files."""

import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from importlib.metadata import PathDistribution
from pathlib import Path

import checkout
import wheels

SITE = Path(sysconfig.get_path("platlib"))
LAYER = wheels.in_layer(SITE)

Record = dict[str, list[str]]
"""The hash and size of each file, by its path from site-packages."""


def metadata() -> Path | None:
    """Return the dist-info folder, if the backend can make it without building.

    The backend may also write generated files into the tree, such as _version.py.
    """
    info = next(_call_backend("prepare_metadata_for_build_wheel").glob("*.dist-info"), None)
    if info:
        _check_name_and_version(info)
    return info


def build_layer() -> Path:
    """Build the wheel and install it into /out. Return its dist-info folder."""
    # All are built before any is installed, since that leaves empty folders which Python imports.
    built = [_call_backend("build_wheel")]
    for folder in checkout.source().get("extra_projects", ()):
        built.append(_call_backend("build_wheel", folder))
    info, *_ = map(_install, built)
    if checkout.source():
        _check_name_and_version(info)
    return info


def _install(output: Path) -> Path:
    wheel = next(output.glob("*.whl"))
    wheels.install([wheel])
    files = wheels.move_to_layer(wheels.files_of([wheel.name]))
    wheel.unlink()
    return next(path.parent for path in files if path.match(f"{LAYER}/*.dist-info/RECORD"))


def tracked(folders: list[str]) -> dict[str, list[str]]:
    """Return git's hash and the RECORD's hash of each file of the package folders, by its path."""
    paths = (path for folder in folders for path in checkout.files(folder))
    downloads = set(checkout.source().get("downloads", ()))
    return {
        str(path): [_git_hash(path), wheels.record_entry(path)[0]]
        for path in paths
        if not (path.is_symlink() or str(path) in downloads)
    }


def write_tracked(
    name: str, folders: list[str], files: Mapping[str, list[str]], record: Record
) -> None:
    """Tell the identity gate which tracked files the wheel holds as they are."""
    installed = {
        path
        for folder in folders
        for path, (_, digest) in files.items()
        if path.startswith(f"{folder}/")
        and record.get(os.path.relpath(path, Path(folder).parent), [""])[0] == digest
    }
    replaced = sorted(files.keys() - installed)
    if replaced:
        print(f"The wheel leaves out or changes these tracked files of {name}:", *replaced[:200])
    blobs = {path: blob for path, (blob, _) in files.items()}
    listing = {"folders": folders, "tracked": blobs, "replaced": replaced}
    path = wheels.OUT / "etc/imgbuild/tracked" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(listing, sort_keys=True, indent=0))


def _git_hash(path: Path) -> str:
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _call_backend(hook: str, *folder: str) -> Path:
    output = tempfile.mkdtemp()
    command = [sys.executable, "-u", str(Path(__file__).with_name("backend.py")), hook, output]
    if status := subprocess.run([*command, *folder], check=False).returncode:
        sys.exit(status if status > 0 else 128 - status)
    return Path(output)


def _check_name_and_version(info: Path) -> None:
    """Exit unless the name and version are those for which the lock's packages were resolved."""
    description = checkout.source()
    built = PathDistribution(info)
    if wheels.project(built.name) != description["package"]:
        sys.exit(
            f"error: the project is {built.name}, not {description['package']}. Set 'build.name'."
        )
    if description["version"] and _without_trailing_zeros(built.version) != _without_trailing_zeros(
        description["version"]
    ):
        sys.exit(
            f"error: the release gives the version {description['version']}, "
            f"but the project makes {built.version}"
        )
    if not description["version"] and _contains_todays_date(built.version):
        sys.exit(
            f"error: the version {built.version} contains today's date, so it is not repeatable.\n"
            "If the project asks git first, add git to 'apt.build'. If the version is fixed, "
            "give it in 'build.version'."
        )


def _without_trailing_zeros(version: str) -> str:
    return re.sub(r"(\.0)+(?=$|[^\d.])", "", version)


def _contains_todays_date(version: str) -> bool:
    now = datetime.now(timezone.utc)
    days = (now, now - timedelta(hours=6))  # The build may have begun before midnight.
    patterns = [rf"{day.year}\D?0?{day.month}\D?0?{day.day}" for day in days]
    patterns += [
        rf"(?<!\d)({day:%y%m%d}|0?{day.day}{day:%m%Y}|0?{day.month}{day:%d%Y})" for day in days
    ]
    patterns += [rf"(?<!\d){int(now.timestamp()) // 100_000}\d{{5}}"]
    return any(re.search(pattern, version) for pattern in patterns)
