"""The driver loads every native CUDA unit that we compiled.

With `ptx`, it instead compiles the smallest PTX-only unit of each library, which a driver older
than the toolkit refuses. Units that cannot run on this GPU at all are the `arch` gate's to judge.
"""

import os

from gates.lib.driver import Driver, DriverError
from gates.lib.probe import Failed, Image, fail_on
from imgbuild.cuda import fatbin


def check(image: Image, ptx: bool = False) -> str:
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"  # Or loading would be put off until a launch.
    driver = Driver()
    driver.open_context()
    loaded = 0
    problems = []
    for path in image.built():
        with path.open("rb") as file:
            units = [unit for unit in fatbin.units(file) if not unit.relocatable]
            chosen = [u for u in units if u.fit(image.arch) == ("ptx_only" if ptx else "native")]
            for unit in sorted(chosen, key=lambda unit: unit.size)[:1] if ptx else chosen:
                file.seek(unit.offset)
                try:
                    driver.load(file.read(unit.size))
                    loaded += 1
                except DriverError as error:
                    problems.append(f"{path}: unit {units.index(unit) + 1}: {error}")
    fail_on(problems)
    if not loaded and not ptx:
        raise Failed(f"nothing that was built contains machine code for {image.arch}")
    return f"{loaded} {'PTX-only' if ptx else 'native'} unit{'' if loaded == 1 else 's'} loaded"
