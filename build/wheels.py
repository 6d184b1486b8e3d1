"""Installs wheels with the locked uv, offline, and moves what they installed into a layer."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

OUT = Path("/out")


def project(name: str) -> str:
    """The normal form of a project's name, or of the one that a wheel's name begins with."""
    name = name.partition("-")[0] if name.endswith(".whl") else name
    return re.sub(r"[-_.]+", "-", name).lower()


def in_layer(path: Path) -> Path:
    return OUT / path.relative_to("/")


@functools.cache
def uv() -> str:
    with ZipFile(next(Path("/in/installer").glob("*/*.whl"))) as wheel:
        member = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
        program = Path(wheel.extract(member, tempfile.mkdtemp()))
    program.chmod(0o755)
    return str(program)


def install(wheels: list[Path], python: str = sys.executable) -> None:
    if not wheels:
        return
    command = [uv(), "pip", "install", "--quiet", "--offline", "--no-config", "--no-cache"]
    command += ["--no-index", "--no-deps", "--reinstall", "--break-system-packages"]
    # uv's own notes in a package hold the time and the wheel's path.
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    env |= {"UV_NO_INSTALLER_METADATA": "1", "UV_LINK_MODE": "hardlink"}
    if subprocess.run([*command, "--python", python, *wheels], env=env, check=False).returncode:
        sys.exit(1)


def files_of(names: Iterable[str]) -> list[Path]:
    """The files of some installed projects, as they come first on the path."""
    wanted, files = set(map(project, names)), set()
    for found in metadata.distributions():
        if (name := project(found.metadata["Name"] or "")) in wanted:
            wanted.remove(name)
            files |= {Path(os.path.normpath(str(file.locate()))) for file in found.files or ()}
    return sorted(file for file in files if file.exists())


def move_to_layer(files: list[Path]) -> list[Path]:
    for file in files:
        in_layer(file).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, in_layer(file))
    return list(map(in_layer, files))
