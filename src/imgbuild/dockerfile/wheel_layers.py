"""Which third-party wheels share a layer.

Registries limit a layer's size and the time of its upload: GHCR to 10 GB and 10 minutes. The sizes
here are those of the wheels, which are about what their layers come to when compressed.
"""

from collections.abc import Mapping

from imgbuild.core.hashing import sha256

OWN_LAYER_FROM = 128 << 20
LARGEST_SHARED_LAYER = 1 << 30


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
