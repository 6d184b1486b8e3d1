"""Lays the files in this folder over an installed package, as a layer: overlay.py FOLDER [--wheel].

They keep the modes and owners of the base's files, unless /in/modes.json gives others. With --wheel
the package is one that we install, and what the base has at those paths does not count.
"""

import json
import shutil
import sys
from importlib.util import cache_from_source
from pathlib import Path

import bytecode
import modes
import wheels

LOCKED_MODES = Path("/in/modes.json")


def in_image(path: Path) -> Path:
    return "/" / path.relative_to(wheels.OUT)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def set_file_modes(locked: dict[str, str]) -> None:
    for name in locked:
        path = wheels.in_layer(Path(name))
        if not (path.exists() or path.is_symlink()):  # Only its mode or owner changes.
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(name, path, follow_symlinks=False)
    for path in wheels.OUT.rglob("*"):
        if not is_folder(path):
            final = in_image(path)
            modes.give(path, locked.get(str(final)) or modes.usual(final, path.lstat().st_mode))


def set_folder_modes() -> None:
    for path in filter(is_folder, wheels.OUT.rglob("*")):
        modes.give(path, modes.usual(in_image(path), path.lstat().st_mode))


def compile_python() -> None:
    """Compile the layer's Python files. Bytecode gets the mode and the owner of its source."""
    sources = [*wheels.OUT.rglob("*.py")]
    bytecode.compile_files(sources, str(wheels.OUT))
    for source in sources:
        if (compiled := Path(cache_from_source(str(source)))).exists():
            shutil.chown(compiled, source.lstat().st_uid, source.lstat().st_gid)


def main(folder: str, *options: str) -> None:
    shutil.copytree(".", wheels.in_layer(wheels.site(folder)), symlinks=True)
    if "--wheel" in options:
        compile_python()
        return
    locked = json.loads(LOCKED_MODES.read_text())
    set_file_modes(locked["modes"])
    compile_python()
    # This stage's own folders are the pattern for those of the layer, here and when it is sealed.
    modes.make_folders(locked["folders"])
    for name in locked["folders"] if folder == "/" else ():
        wheels.in_layer(Path(name)).mkdir(parents=True, exist_ok=True)
    set_folder_modes()


main(*sys.argv[1:])
