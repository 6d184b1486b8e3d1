"""Installs the third-party wheels under /in/wheels, for compiling or as a layer of the image."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bytecode
import wheels


def check_platform(python: str, glibc: str) -> None:
    """Exit unless Python and glibc are as the release declares, since that chose the wheels."""
    actual_python = "{}.{}".format(*sys.version_info)
    if actual_python != python:
        sys.exit(
            f"error: 'python.version' is {python}, but {sys.executable} is Python {actual_python}"
        )
    actual_glibc = str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1]
    if int(actual_glibc.split(".")[1]) < int(glibc.split(".")[1]):
        sys.exit(f"error: 'python.glibc' is {glibc}, but the base has glibc {actual_glibc}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--glibc", required=True)
    parser.add_argument("--venv", type=Path, help="make this environment, and install there")
    parser.add_argument("--layer", action="store_true", help="move the result to /out")
    parser.add_argument("--keep", action="store_true", help="and leave the environment in place")
    parser.add_argument("--last", nargs="*", default=[], help="install these last, one by one")
    options = parser.parse_args()
    check_platform(options.python, options.glibc)

    python = sys.executable
    earlier = {*(options.venv / "lib").rglob("*")} if options.venv and not options.layer else set()
    if options.venv:
        subprocess.run([python, "-m", "venv", "--without-pip", options.venv], check=True)
        python = f"{options.venv}/bin/python"
    files = {wheels.project(path.name): path for path in Path("/in/wheels").glob("*/*.whl")}
    wheels.install([files[name] for name in sorted(files.keys() - {*options.last})], python)
    for name in filter(files.__contains__, options.last):
        wheels.install([files[name]], python)

    if options.venv:
        (options.venv / ".lock").unlink(missing_ok=True)
    installed = [*(options.venv / "lib").rglob("*")] if options.venv else wheels.files_of(files)
    if options.layer:
        records = (path for path in installed if path.match("*-packages/*.dist-info/RECORD"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(wheels.repair_record, records))
    if options.layer and options.venv:
        bytecode.compile_files(installed)
        wheels.in_layer(options.venv).parent.mkdir(parents=True, exist_ok=True)
        if options.keep:  # Hard links, so that the files are on the disk once.
            subprocess.run(["cp", "-al", options.venv, wheels.in_layer(options.venv)], check=True)
        else:
            options.venv.rename(wheels.in_layer(options.venv))
    elif options.layer:
        bytecode.compile_files(wheels.move_to_layer(installed), str(wheels.OUT))
    elif options.venv:
        bytecode.compile_in_batches({*installed} - earlier)


if __name__ == "__main__":
    main()
