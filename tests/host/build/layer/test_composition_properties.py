"""Random outputs over a base with links: each file is in the image as it was given, or is refused.

The scripts of the stages run on this machine. The layers are then applied as containerd does it.
"""

import os
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.marks import repetition
from support.workspace import PROJECT

LIB = PROJECT / "build/lib/layer"
NAMES = ("a", "b", ".c", "d e")
FIT = """
set -o pipefail
bash "$0/settle.sh" "$1" "$2" | tr '\\0' '\\n' | paste - - - >"$3.paths"
bash "$0/listing.sh" "$1" >"$3"
"""


def real(root, path, links=0):
    """Where a path leads inside a root, or None."""
    here = root
    for name in filter(None, path.split("/")):
        if not here.is_dir() or links > 8:
            return None
        if name == "..":
            here = here.parent if here != root else root
        elif (here / name).is_symlink():
            target = os.path.join("/", here.relative_to(root), (here / name).readlink())  # noqa: PTH118
            if not (here := real(root, target, links + 1)):
                return None
        else:
            here /= name
    return here if here.exists() else None


def fill(folder, dice, label, depth, *, width, links):
    folder.mkdir(parents=True)
    for name in dice.sample(NAMES, dice.randint(1, width)):
        if dice.random() < links:
            target = "/".join(dice.choices((*NAMES, ".."), k=dice.choice((1, 1, 2))))
            (folder / name).symlink_to(dice.choice(("", "/")) + target)
        elif depth and dice.random() < 0.95:
            fill(folder / name, dice, label, depth - 1, width=width, links=links)
    name = dice.choice(("shared", NAMES[0], *[f"{label}-{dice.random()}"] * 12))
    if not os.path.lexists(folder / name):
        (folder / name).write_text(dice.choice(("same", f"{label} {dice.random()}")))
        (folder / name).chmod(dice.choice((0o644, 0o644, 0o755)))
    folder.chmod(dice.choice((0o755, 0o755, 0o750)) if label == "base" else 0o755)


def entries(root):
    """Each file's content and mode, each link's target, and each folder's mode."""
    paths = [Path(top, name) for top, folders, files in os.walk(root) for name in folders + files]
    return {f"/{path.relative_to(root)}": describe(path) for path in paths}


def describe(path):
    if path.is_symlink():
        return "link", path.readlink()
    return ("folder" if path.is_dir() else path.read_text()), path.stat().st_mode


def apply(layer, image):
    for entry in layer.iterdir():
        place = image / entry.name
        is_folder = entry.is_dir() and not entry.is_symlink()
        if place.is_symlink() or place.is_file():
            place.unlink()
        elif place.is_dir() and not is_folder:
            shutil.rmtree(place)
        if is_folder:
            place.mkdir(exist_ok=True)
            shutil.copymode(entry, place)
            apply(entry, place)
        else:
            shutil.copy(entry, place, follow_symlinks=False)


def compose(folder, outputs):
    """Whether the layers were accepted."""
    base = folder / "base"
    for number, output in enumerate(outputs, 1):
        listing = folder / f"in/layers/{number}/listings/out"
        listing.parent.mkdir(parents=True)
        fitted = subprocess.run(
            ["bash", "-ec", FIT, LIB, output, base, listing], capture_output=True, check=False
        )
        if fitted.returncode:
            assert b"is installed twice" in fitted.stderr
            return False
    rules = (f"layer\t{n}\tout\tsource {n}\t\n" for n, _ in enumerate(outputs, 1))
    (folder / "in/rules").write_text("".join(rules))
    listed = subprocess.check_output(["bash", LIB / "listing.sh", base, "--no-hashes"])
    (folder / "in/base").write_bytes(listed)
    command = ["bash", LIB / "composition.sh", folder / "in", folder / "out", base]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not checked.stderr and checked.stdout.startswith("error: ") == bool(checked.returncode)
    return not checked.returncode


def outcome(folder, seed):
    dice = random.Random(seed)
    fill(folder / "base", dice, "base", 3, width=4, links=0.3)
    outputs = [folder / "first", folder / "second"]
    for output in outputs:
        fill(output, dice, output.name, dice.randint(1, 4), width=1 + seed % 2, links=0.04)
    base, *given = map(entries, [folder / "base", *outputs])
    if not compose(folder, outputs):
        return "refused"

    image = shutil.copytree(folder / "base", folder / "image", symlinks=True)
    for output in outputs:
        apply(output, image)
    assert base.items() <= entries(image).items(), seed
    for path, entry in (item for output in given for item in output.items()):
        parent, name = os.path.split(path)
        if entry[0] == "folder":
            assert real(image, path).is_dir(), (seed, path)
        else:
            assert describe(real(image, parent) / name) == entry, (seed, path)
    return "moved" if has_moves(folder) else "kept"


def has_moves(folder):
    return any(path.read_text() for path in folder.glob("in/layers/*/listings/out.paths"))


@pytest.mark.parametrize("round_", [0, repetition(1), repetition(2), repetition(3)])
def test_every_file_is_in_the_image_as_given_or_the_layers_are_refused(tmp_path, round_):
    seeds = range(round_ * 60, (round_ + 1) * 60)
    outcomes = Counter(outcome(tmp_path / str(seed), seed) for seed in seeds)
    assert min(outcomes[kind] for kind in ("refused", "kept", "moved")) >= 3, outcomes
