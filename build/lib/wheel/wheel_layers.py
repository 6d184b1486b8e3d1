"""Moves installed projects from /out into layers of their own: wheel_layers.py NAME[,NAME...]...

The first group goes to /layers/1, and so on. Every file goes to exactly one layer, and every folder
also stays in /out, so the layers together are what /out was.
"""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

import wheels

LAYERS = Path("/layers")


def installed_files(info: Path) -> Iterator[Path]:
    """Yield the files that a RECORD lists, and their bytecode."""
    for name in wheels.read_record(info):
        path = Path(os.path.normpath(info.parent / name))
        yield path
        if path.suffix == ".py":
            yield Path(importlib.util.cache_from_source(str(path)))


def make_folder(folder: Path, layer: Path) -> None:
    """Make a folder and its parents in a layer, with the modes that they have in /out."""
    if not (layer / folder).exists():
        make_folder(folder.parent, layer)
        (layer / folder).mkdir()
        shutil.copymode(wheels.OUT / folder, layer / folder)


def main(groups: list[str]) -> None:
    folders = wheels.OUT.rglob("*-packages/*.dist-info")
    infos = {wheels.project(PathDistribution(info).name or ""): info for info in sorted(folders)}
    for number, group in enumerate(groups, 1):
        layer = LAYERS / str(number)
        layer.mkdir(parents=True)
        files = [path for name in group.split(",") for path in installed_files(infos[name])]
        for path in files:
            if path.is_file():  # One that two wheels list goes with the first.
                relative = path.relative_to(wheels.OUT)
                make_folder(relative.parent, layer)
                path.rename(layer / relative)


if __name__ == "__main__":
    main(sys.argv[1:])
