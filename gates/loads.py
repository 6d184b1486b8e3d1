"""Importing `module` loads a `library` that the release built, and no other copy of it."""

import importlib
import re
from pathlib import Path

from gates.lib.probe import Failed, Image, fail_on


def check(image: Image, module: str, library: str) -> str:
    """`library` is the start of a file's name, such as libnccl.so."""
    importlib.import_module(module)
    mapped = map(Path, re.findall(r" (/.*)", Path("/proc/self/maps").read_text()))
    loaded = sorted({path for path in mapped if path.name.startswith(library)})
    if not loaded:
        raise Failed(f"importing {module} loads no {library}")
    ours = {path.resolve() for path in image.built()}
    fail_on(f"{module} loads {path}, which we did not build" for path in loaded if path not in ours)
    return f"{module} loads our {loaded[0]}"
