"""Builds the Python project in this folder into layers under /out.

  package.py whole                   the wheel as it is built
  package.py native FOLDER...        what a build adds to the package folders
  package.py python VERSION FOLDER...   their tracked files, and the metadata; nothing is compiled
  package.py patched NAME FOLDER...     the patched files over those two, and the RECORD of all

The last three leave notes for one another in /notes.
"""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

import bytecode
import wheels

SITE = Path(sysconfig.get_path("platlib"))
LAYER = wheels.in_layer(SITE)
NOTES = Path("/notes")


def call_backend(hook: str, pattern: str) -> Path:
    output = tempfile.mkdtemp()
    command = [sys.executable, "-u", str(Path(__file__).with_name("backend.py")), hook, output]
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(status if status > 0 else 128 - status)
    return next(Path(output).glob(pattern))


def metadata() -> Path:
    """The dist-info folder. Asking for it also writes generated files, such as _version.py."""
    return call_backend("prepare_metadata_for_build_wheel", "*.dist-info")


def build_and_install() -> list[Path]:
    wheel = call_backend("build_wheel", "*.whl")
    wheels.install([wheel])
    files = wheels.files_of([wheel.name])
    wheel.unlink()
    return files


def sources(folders: tuple[str, ...]) -> dict[str, Path]:
    """The files of the package folders, by their paths in site-packages."""
    return {
        str(path.relative_to(Path(folder).parent)): path
        for folder in folders
        for path in sorted(Path(folder).rglob("*"))
        if path.is_symlink() or path.is_file()
    }


def blobs(files: dict[str, Path]) -> dict[str, str]:
    """Git's hash of each file, by its path in the tree."""
    plain = ((str(path), path.read_bytes()) for path in files.values() if not path.is_symlink())
    return {name: hashlib.sha1(b"blob %d\0%b" % (len(d), d)).hexdigest() for name, d in plain}


def add_to_layer(files: dict[str, Path]) -> dict[str, list[str]]:
    """Copy files into the layer's site-packages, and return their RECORD entries."""
    for name, path in files.items():
        (LAYER / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, LAYER / name, follow_symlinks=False)
    bytecode.compile_files((LAYER / name for name in files), str(wheels.OUT))
    return {n: wheels.record_entry(path) for n, path in files.items() if not path.is_symlink()}


def leave_note(**note: Any) -> None:
    NOTES.mkdir()
    (NOTES / "note.json").write_text(json.dumps(note, sort_keys=True))


def read_note(stage: str) -> Any:
    return json.loads(Path(f"/in/{stage}-notes/note.json").read_text())


def whole() -> None:
    bytecode.compile_files(wheels.move_to_layer(build_and_install()), str(wheels.OUT))


def native(*folders: str) -> None:
    metadata()
    ours = {n: wheels.record_entry(path) for n, path in sources(folders).items() if path.is_file()}
    record, wheel_file = {}, ""
    for path in build_and_install():
        name = os.path.relpath(path, SITE)
        if name.partition("/")[0].endswith(".dist-info"):
            wheel_file = path.read_text() if path.name == "WHEEL" else wheel_file
        elif (entry := wheels.record_entry(path)) != ours.get(name):
            record[name] = entry
            wheels.move_to_layer([path])
    bytecode.compile_files(wheels.OUT.rglob("*.py"), str(wheels.OUT))
    leave_note(record=record, wheel=wheel_file)


def python(version: str, *folders: str) -> None:
    tracked = blobs(sources(folders))
    info = metadata()
    found = PathDistribution(info).version
    if version and found != version:
        sys.exit(f"error: the release gives the version {version}, but the project makes {found}")
    files = sources(folders)
    regenerated = [path for path, blob in blobs(files).items() if tracked.get(path, blob) != blob]
    folder = f"{info.name.partition('-')[0]}-{found}.dist-info"
    files |= {f"{folder}/{p.relative_to(info)}": p for p in info.rglob("*") if p.is_file()}
    leave_note(record=add_to_layer(files), info=folder, tracked=tracked, regenerated=regenerated)


def patched(name: str, *folders: str) -> None:
    compiled, plain = read_note("native"), read_note("python")
    files = sources(folders)
    tracked = plain["tracked"] | blobs(files)
    # As in a wheel, a file that the build made takes the place of a tracked one of its name.
    remade = compiled["record"].keys() & {*plain["record"], *files}
    files |= {path: Path("/in/native", SITE.relative_to("/"), path) for path in remade}
    record = compiled["record"] | plain["record"] | add_to_layer(files)

    info = LAYER / plain["info"]
    info.mkdir(parents=True, exist_ok=True)
    (info / "WHEEL").write_text(compiled["wheel"])
    record[f"{info.name}/WHEEL"] = wheels.record_entry(info / "WHEEL")
    record[f"{info.name}/RECORD"] = ["", ""]
    with (info / "RECORD").open("w", newline="") as file:
        csv.writer(file).writerows([path, *entry] for path, entry in sorted(record.items()))

    replaced = plain["regenerated"] + [
        str(Path(folder).parent / path)
        for folder in folders
        for path in remade
        if path.startswith(f"{Path(folder).name}/")
    ]
    listing = {"folders": folders, "tracked": tracked, "replaced": sorted(replaced)}
    path = wheels.OUT / "etc/imgbuild/tracked" / f"{name}.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(listing, sort_keys=True, indent=0))


if __name__ == "__main__":
    steps: dict[str, Any] = {step.__name__: step for step in (whole, native, python, patched)}
    steps[sys.argv[1]](*sys.argv[2:])
