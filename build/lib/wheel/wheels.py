"""Installs wheels with the locked uv, offline, and moves what they installed into a layer."""

import atexit
import base64
import csv
import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

OUT = Path("/out")


def project(name: str) -> str:
    """Return the normalised name of a project, given its name or a wheel's file name."""
    name = name.partition("-")[0] if name.endswith(".whl") else name
    return re.sub(r"[-_.]+", "-", name).lower()


def in_layer(path: Path) -> Path:
    return OUT / path.relative_to("/")


def site(folder: str) -> Path:
    """Return the folder that a template names, or else this Python's site-packages."""
    return Path(folder or sysconfig.get_path("platlib"))


@functools.cache
def uv() -> str:
    """Unpack the locked uv, and return its path."""
    with ZipFile(next(Path("/in/installer").glob("*/*.whl"))) as wheel:
        member = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)  # Or the build cache would keep a copy per stage.
        program = Path(wheel.extract(member, folder))
    program.chmod(0o755)
    return str(program)


@functools.cache
def _for_uv(python: str) -> str:
    """Return the interpreter for uv, behind a filter if it prints at start: uv expects JSON."""
    if not subprocess.check_output([python, "-I", "-B", "-c", ""]):
        return python
    wrapper = Path(uv()).with_name("python")
    answer = shlex.quote('{"result": .*')
    wrapper.write_text(f'#!/bin/sh\n{shlex.quote(python)} "$@" | grep -ao {answer}\n')
    wrapper.chmod(0o755)
    return str(wrapper)


def install(wheels: list[Path], python: str = sys.executable) -> None:
    if wheels:
        _pip(python, "install", "--no-index", "--no-deps", "--reinstall", *map(str, wheels))


def uninstall(names: list[str]) -> None:
    if names:
        _pip(sys.executable, "uninstall", *names)


def _pip(python: str, *arguments: str) -> None:
    options = ["--quiet", "--offline", "--no-config", "--no-cache", "--break-system-packages"]
    # uv's own notes in a package hold the time and the wheel's path.
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    env |= {"UV_NO_INSTALLER_METADATA": "1", "UV_LINK_MODE": "hardlink"}
    command = [uv(), "pip", *arguments, *options, "--python", _for_uv(python)]
    if subprocess.run(command, env=env, check=False).returncode:
        sys.exit(1)


def files_of(names: Iterable[str]) -> list[Path]:
    """Return the files of some installed projects. Of two with one name, the first counts."""
    wanted = set(map(project, names))
    files = set()
    for distribution in metadata.distributions():
        if (name := project(distribution.metadata["Name"] or "")) in wanted:
            wanted.remove(name)
            files |= {
                Path(os.path.normpath(str(file.locate()))) for file in distribution.files or ()
            }
    return sorted(file for file in files if file.exists())


def record_entry(path: Path) -> list[str]:
    """Return a file's hash and size, as a RECORD has them."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    text = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return [f"sha256={text}", str(path.stat().st_size)]


def read_record(info: Path) -> dict[str, list[str]]:
    rows = csv.reader((info / "RECORD").read_text("utf-8").splitlines())
    return {path: entry for path, *entry in filter(None, rows)}


def write_record(info: Path, record: dict[str, list[str]]) -> None:
    """Write a RECORD in the same format as uv."""
    info.mkdir(parents=True, exist_ok=True)
    with (info / "RECORD").open("w", encoding="utf-8", newline="") as file:
        rows = ([path, *entry] for path, entry in sorted(record.items()))
        csv.writer(file, lineterminator="\n").writerows(rows)


def repair_record(record: Path) -> None:
    """Correct the hashes in a RECORD, on which the identity gate relies.

    Some wheels are changed after their RECORD is written. The wheel's own hash has been checked,
    so its files are right.
    """
    rows = list(filter(None, csv.reader(record.read_text("utf-8").splitlines())))
    paths = (record.parents[1] / row[0] for row in rows)
    repaired = [
        [row[0], *record_entry(path)] if row[1] and path.is_file() else row
        for row, path in zip(rows, paths, strict=True)
    ]
    if repaired != rows:
        record.unlink()
        with record.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(repaired)


def move_to_layer(files: list[Path]) -> list[Path]:
    for file in files:
        in_layer(file).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, in_layer(file))
    return list(map(in_layer, files))
