"""`audit` against cuobjdump, on the libraries of two published wheels for aarch64."""

import re
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from zipfile import ZipFile

from benchmarks.measure import CACHE, PROJECT, Run, fresh, imgbuild, repeated, report, run
from imgbuild.cuda import elf, fatbin

CUOBJDUMP = Path(sysconfig.get_path("platlib"), "nvidia/cu13/bin/cuobjdump")


def audit() -> None:
    downloads = CACHE / "benchmark-downloads"
    listing = PROJECT / "benchmarks/downloads.txt"
    run(sys.executable, PROJECT / "fetch/lib/download.py", listing, downloads)
    for wheel in sorted(downloads.glob("*/*.whl"), key=lambda path: path.name):
        _one(wheel, fresh("audit"))
    fresh("audit")


def _one(wheel: Path, folder: Path) -> None:
    with ZipFile(wheel) as archive:
        names = (name for name in archive.namelist() if elf.is_elf(archive.open(name)))
        libraries = [Path(archive.extract(name, folder)) for name in names]
    listings: dict[Path, str] = {}

    def cuobjdump() -> Run:
        command = (CUOBJDUMP, "--list-elf", "--list-ptx", "--all-fatbin")
        runs = [run(*command, path, codes=(0, 1, 255)) for path in libraries]
        listings.update(zip(libraries, (one.out for one in runs), strict=True))
        return Run(sum(one.seconds for one in runs), "", "")

    theirs = repeated(cuobjdump)
    ours = repeated(lambda: imgbuild("audit", folder, "--arch=12.1a", codes=(0, 1)))
    units = sum(_agreeing_units(path, listing) for path, listing in listings.items())
    project = " ".join(wheel.name.split("-")[:2])
    report(f"`audit` of {project}", ours, theirs, f"agrees on all {units} units")


def _agreeing_units(library: Path, listing: str) -> int:
    """Every unit's targets, in order. cuobjdump lists linked units first, and shows no `f`."""
    with library.open("rb") as file:
        units = sorted(fatbin.units(file), key=lambda unit: unit.relocatable)
    for kind, ours in (
        ("cubin", [a for u in units for a in u.machine_code]),
        ("ptx", [a for u in units for a in u.ptx]),
    ):
        codes = [arch.code.removesuffix("f") for arch in ours]
        listed = re.findall(rf"\.sm_(\d+a?)f?\.{kind}$", listing, re.MULTILINE)
        if codes != listed:
            sys.exit(f"{library}: {kind}: audit has {Counter(codes)}, cuobjdump {Counter(listed)}")
    return len(units)
