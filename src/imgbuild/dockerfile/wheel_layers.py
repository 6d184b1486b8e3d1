"""Which third-party wheels share a layer, and which are installed once for image and toolchain.

Registries limit a layer's size and the time of its upload: GHCR to 10 GB and 10 minutes. The sizes
here are those of the wheels, which are about what their layers come to when compressed.
"""

from collections.abc import Mapping

from imgbuild.core.hashing import sha256
from imgbuild.recipe.lock import FilePin, Lock

OWN_LAYER_FROM = 128 << 20
LARGEST_SHARED_LAYER = 1 << 30
SHARED_FROM = 8 << 20


def shared_wheels(lock: Lock) -> dict[str, FilePin]:
    """Return the large wheels, and NVIDIA's, that both the image and the toolchain have.

    The small ones change more often, and each change would install them all again. Wheels that
    write the same path must be installed together, so they are left out too.
    """
    overlaps = lock.python.overlaps if lock.python else ()
    disputing = {name for overlap in overlaps for name in (overlap.winner, *overlap.losers)}
    return {
        name: pin
        for name, pin in sorted(lock.wheels.items())
        if {"build", "run"} <= {*pin.groups} and not pin.is_sdist and name not in disputing
        if pin.size >= SHARED_FROM or name.startswith("nvidia-")
    }


def set_apart(pins: Mapping[str, FilePin]) -> list[str]:
    """Return NAME[,NAME...] for each layer of some wheels but the last, which has the rest."""
    groups = group_wheels({name: pin.size for name, pin in pins.items()})
    return [",".join(group) for group in groups[:-1]]


def group_wheels(sizes: Mapping[str, int]) -> list[tuple[str, ...]]:
    """Return the names in each layer: each large wheel alone, then the rest, which change more.

    A wheel's layer follows from its own name and size. So adding, removing or updating one moves no
    other, unless that takes a shared layer across its limit.
    """
    large = sorted(name for name, size in sizes.items() if size >= OWN_LAYER_FROM)
    rest = {name: size for name, size in sizes.items() if size < OWN_LAYER_FROM}
    return [(name,) for name in large] + _halve(rest, bit=0)


def _halve(sizes: Mapping[str, int], bit: int) -> list[tuple[str, ...]]:
    """Split by one bit of each name's hash after another, until each part is small enough."""
    if sum(sizes.values()) <= LARGEST_SHARED_LAYER:
        return [tuple(sorted(sizes))]
    halves: tuple[dict[str, int], dict[str, int]] = ({}, {})
    for name, size in sizes.items():
        halves[int(sha256(name.encode()), 16) >> bit & 1][name] = size
    return [group for half in halves if half for group in _halve(half, bit + 1)]
