"""The driver compiles the PTX of the units that have no machine code for this GPU.

A driver refuses PTX of a version that is newer than itself. A large unit takes half a minute, so
only the smallest of each version in each file is compiled.
"""

from gates.lib import loading
from gates.lib.probe import Image
from imgbuild.cuda.fatbin import Unit


def check(image: Image) -> str:
    def smallest(units: list[Unit]) -> list[Unit]:
        by_size = sorted(units, key=lambda unit: -unit.size)
        return list({u.ptx_version: u for u in by_size if u.fit(image.arch) == "ptx_only"}.values())

    loaded = loading.load(image, smallest)
    return f"{loaded} PTX-only unit{'' if loaded == 1 else 's'} loaded"
