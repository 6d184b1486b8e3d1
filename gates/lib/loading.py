"""Hands the CUDA units of our files to the driver."""

import os
from collections.abc import Callable

from gates.lib import wheels
from gates.lib.binaries import cuda_units
from gates.lib.driver import Driver, DriverError
from gates.lib.probe import Image, fail_on
from imgbuild.cuda import elf
from imgbuild.cuda.fatbin import Unit


def load(image: Image, choose: Callable[[list[Unit]], list[Unit]]) -> int:
    """Load the units that `choose` takes from each file's, and return how many there were."""
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"  # Otherwise the driver waits for a launch.
    driver = Driver()
    driver.open_context()
    loaded = 0
    problems = []
    named = [path for wheel in wheels.gated(image) for path in wheel.files]
    for path in dict.fromkeys([*image.built(), *named]):
        try:
            units = cuda_units(path)
        except elf.Damaged:
            continue  # The `arch` gate refuses it, unless the release excuses it.
        for unit in choose([unit for unit in units if not unit.relocatable]):
            with path.open("rb") as file:
                file.seek(unit.offset)
                code = file.read(unit.size)
            try:
                driver.load(code)
                loaded += 1
            except DriverError as error:
                problems.append(f"{path}: unit {units.index(unit) + 1}: {error}")
    fail_on(problems)
    return loaded
