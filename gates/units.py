"""The driver loads every native CUDA unit that we compiled, or that a named wheel holds.

With `ptx` it is the `ptx` probe. Units that cannot run on this GPU at all are the `arch` gate's to
judge.
"""

from gates import ptx as ptx_probe
from gates.lib import loading
from gates.lib.probe import Failed, Image


def check(image: Image, ptx: bool = False) -> str:
    if ptx:
        return ptx_probe.check(image)
    loaded = loading.load(image, lambda units: [u for u in units if u.fit(image.arch) == "native"])
    if not loaded:
        raise Failed(f"nothing that was built contains machine code for {image.arch}")
    return f"{loaded} native unit{'' if loaded == 1 else 's'} loaded"
