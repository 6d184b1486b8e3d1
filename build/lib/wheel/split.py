"""Builds the Python project in this folder as three layers, which together are its wheel.

  split.py build            the wheel, with a placeholder for each hidden file, into /out
  split.py watch COMMAND    the release's own commands, which may not read a placeholder either
  split.py collect          takes out of /out all that the next stage has to fill in
  split.py python           the hidden files, each where its placeholder was, and the metadata
  split.py patched          the hidden files that patches changed, and the RECORD of all

The first three are the native stage. It also sees a placeholder for the commit, so a new commit
alone compiles nothing. The stages leave notes for one another in /notes.
"""

import json
import mmap
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

import bytecode
import checkout
import placeholders
import project
import wheels
from project import LAYER

NOTES = Path("/notes")
_LARGEST_TEXT = 1 << 20
_FROM_METADATA = Path("/tmp/imgbuild-from-metadata.json")


def build() -> None:
    placeholders.write(checkout.source()["hidden"])
    with checkout.repository():
        prepared = _metadata()
        epoch = int(os.environ["SOURCE_DATE_EPOCH"])
        written = [
            path for path in _without_links(checkout.files()) if path.stat().st_mtime != epoch
        ]
        note = {
            "generated": {wheels.record_entry(path)[0]: str(path) for path in written},
            "prepared": {
                name: wheels.record_entry(path)[0]
                for name, path in _files_by_name(prepared).items()
            },
            "read": json.loads((prepared.parent / placeholders.OPENED).read_text()),
        }
        note["info"] = project.build_layer().name
    _FROM_METADATA.write_text(json.dumps(note))
    real_files = (path for path in wheels.OUT.rglob("*.py") if not _has_placeholder_or_commit(path))
    bytecode.compile_files(real_files, str(wheels.OUT))


def watch(*command: str) -> None:
    with placeholders.watching(".", str(wheels.OUT)):
        if status := subprocess.run(command, check=False).returncode:
            sys.exit(status if status > 0 else 128 - status)


def collect() -> None:
    from_metadata = json.loads(_FROM_METADATA.read_text())
    info = LAYER / from_metadata["info"]
    record = wheels.read_record(info)
    _collect_metadata(info, from_metadata["prepared"])

    hidden: dict[str, list[Any]] = {}
    generated: dict[str, list[Any]] = {}
    for path in filter(_has_placeholder_or_commit, _without_links(checkout.files(str(wheels.OUT)))):
        name = placeholders.original(path)
        origin = name or from_metadata["generated"].get(wheels.record_entry(path)[0])
        if not origin or not path.is_relative_to(LAYER):
            _refuse_file(path)
        place = str(path.relative_to(LAYER))
        (hidden if name else generated)[place] = [origin, path.stat().st_mode & 0o777]
        path.unlink()

    # The folder of the metadata is named for the version, so the next stage puts it in.
    rows = {path.replace(f"{info.name}/", "{info}/"): entry for path, entry in record.items()}
    _leave_note("record", rows)
    layout = {"hidden": hidden, "generated": generated, "read": from_metadata["read"]}
    _leave_note("layout", layout | {"modes": checkout.source()["hidden"]})


def python() -> None:
    source = checkout.source()
    native = _read_note("layout")
    tracked = project.tracked(source["folders"])
    # A file that a patch adds is not here, and comes with the next layer.
    present = {place: file for place, file in native["hidden"].items() if Path(file[0]).exists()}
    record = _add_to_layer(present)
    placeholders.write(native["modes"])
    with checkout.repository():
        prepared = _metadata()
    record |= _add_to_layer(native["generated"])

    version = PathDistribution(prepared).version
    info = LAYER / f"{prepared.name.partition('-')[0]}-{version}.dist-info"
    shutil.copytree("/in/layout/info", info)
    for name, path in _files_by_name(info).items():
        if path.read_bytes() == placeholders.MARK:
            shutil.copyfile(prepared / name, path)
        record[f"{info.name}/{name}"] = wheels.record_entry(path)
    _leave_note("python", {"record": record, "info": info.name, "tracked": tracked})


def patched(name: str, *folders: str) -> None:
    native = _read_note("layout")
    unpatched = _read_note("python")
    if read := [path for path in native["read"] if Path(path).exists()]:
        placeholders.refuse("the package's metadata comes from the patched", read)
    present = {place: file for place, file in native["hidden"].items() if Path(file[0]).exists()}
    built = {
        p.replace("{info}", unpatched["info"]): entry for p, entry in _read_note("record").items()
    }
    record = built | unpatched["record"] | _add_to_layer(present)
    wheels.write_record(LAYER / unpatched["info"], record)
    tracked = unpatched["tracked"] | project.tracked(list(folders))
    project.write_tracked(name, list(folders), tracked, record)


def _metadata() -> Path:
    if info := project.metadata():
        return info
    sys.exit(
        "error: this build backend cannot make metadata without building, so the build cannot "
        "be split. Set 'build.not_native' to []."
    )


def _collect_metadata(info: Path, prepared: dict[str, str]) -> None:
    """Move the dist-info folder to the notes, with a bare mark for each file to make again."""
    for name, path in _files_by_name(info).items():
        if name == "RECORD":
            path.unlink()
        elif _has_placeholder_or_commit(path):
            if wheels.record_entry(path)[0] != prepared.get(name):
                _refuse_file(path)
            path.write_bytes(placeholders.MARK)
    (NOTES / "layout").mkdir(parents=True)
    shutil.move(info, NOTES / "layout/info")
    for listing in wheels.OUT.glob("etc/imgbuild/built/*"):
        lines = listing.read_bytes().splitlines(keepends=True)
        listing.write_bytes(b"".join(x for x in lines if os.fsencode(f"/{info.name}/") not in x))


def _has_placeholder_or_commit(path: Path) -> bool:
    return _contains(path, placeholders.MARK) or _contains_the_commit(path)


def _contains_the_commit(path: Path) -> bool:
    """Look for six digits of the commit, or seven in a large file, where six turn up by chance."""
    commit = checkout.source()["commit"].encode()
    if not path.is_file() or path.stat().st_size > _LARGEST_TEXT:
        return _contains(path, commit[:7])
    text = path.read_bytes().lower()
    return commit[:6] in text and bool(
        re.search(rb"(?<![0-9a-f])%b|%b" % (commit[:6], commit[:7]), text)
    )


def _contains(path: Path, text: bytes) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(text) >= 0


def _refuse_file(path: Path) -> None:
    shown = f"/{path.relative_to(wheels.OUT)}"
    if not _contains(path, placeholders.MARK):
        sys.exit(
            f"error: the build writes the commit into {shown}, so it cannot be split.\n"
            "Set 'build.not_native' to [], or take {commit} out of 'build.version'."
        )
    content = path.read_bytes()
    names = [name for name in checkout.source()["hidden"] if f"runs {name},".encode() in content]
    placeholders.refuse(f"the build makes {shown} from", names or ["a file"])


def _without_links(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if not path.is_symlink()]


def _files_by_name(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in checkout.files(str(folder))}


def _add_to_layer(files: dict[str, list[Any]]) -> project.Record:
    """Copy files of the tree to their places in site-packages, and return their RECORD entries."""
    for place, (origin, mode) in files.items():
        (LAYER / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(origin, LAYER / place)
        (LAYER / place).chmod(mode)
    bytecode.compile_files((LAYER / place for place in files), str(wheels.OUT))
    return {place: wheels.record_entry(LAYER / place) for place in files}


def _leave_note(name: str, note: dict[str, Any]) -> None:
    """Write a note in a folder of its own, so that only the stages that mount it depend on it."""
    (NOTES / name).mkdir(parents=True, exist_ok=True)
    (NOTES / name / "note.json").write_text(json.dumps(note, sort_keys=True))


def _read_note(name: str) -> Any:
    return json.loads(Path(f"/in/{name}/note.json").read_text())


if __name__ == "__main__":
    steps: dict[str, Any] = {s.__name__: s for s in (build, watch, collect, python, patched)}
    steps[sys.argv[1]](*sys.argv[2:])
