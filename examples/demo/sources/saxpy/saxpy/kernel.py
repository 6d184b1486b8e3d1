import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libsaxpy.so")))
library.error_text.restype = ctypes.c_char_p


def saxpy(a: float, x: list[float], y: list[float]) -> list[float]:
    """a * x + y, on the GPU."""
    array = ctypes.c_float * len(x)
    result = array(*y)
    if code := library.saxpy(len(x), ctypes.c_float(a), array(*x), result):
        raise RuntimeError(library.error_text(code).decode())
    return list(result)
