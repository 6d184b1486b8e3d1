"""Reads what `ldd` prints, and knows what the GPU's driver adds to a container."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_OF_THE_DRIVER = ("cu[A-Z]*", "nvml[A-Z]*", "libcuda.so*", "libnvidia-*")
_OF_PYTHON = ("Py*", "_Py*")


def is_provided(name: str, allowed: Iterable[str] = ()) -> bool:
    """Return whether a symbol or library is the driver's or Python's, or matches `allowed`."""
    return any(fnmatchcase(name, one) for one in (*_OF_THE_DRIVER, *_OF_PYTHON, *allowed))


def missing_libraries(output: str) -> list[str]:
    return re.findall(r"^\s*(\S+) => not found", output, re.MULTILINE)


def missing_symbols(output: str, path: str) -> list[str]:
    """Return the symbol versions and symbols that `ldd -r` did not find for the file itself."""
    undefined = rf"^undefined symbol: ([^\s,]+).*\({re.escape(path)}\)$"
    versions = re.findall(r": version `(\S+)' not found", output)
    return versions + re.findall(undefined, output, re.MULTILINE)


def is_in_a_system_folder(path: str) -> bool:
    """Return whether the loader would find a library at this path for any program."""
    return bool(re.fullmatch(r"(/usr(/local)?)?/lib(64|/\w+-linux-gnu)?/[^/]+", path))
