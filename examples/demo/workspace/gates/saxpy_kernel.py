"""The demo's kernel gives the right numbers."""

from saxpy.kernel import saxpy

from gates.lib.probe import Image, compare


def check(image: Image, count: int = 1000) -> None:
    x, y = [i / 7 for i in range(count)], [float(i % 13) for i in range(count)]
    compare("saxpy", saxpy(2.5, x, y), [2.5 * a + b for a, b in zip(x, y, strict=True)], rtol=1e-6)
