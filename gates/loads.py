"""Importing `module` loads a `library` that the release built, and no other copy of it."""

import importlib

from gates.lib import loader
from gates.lib.probe import Failed, Image, fail_on


def check(image: Image, module: str, library: str) -> str:
    """`library` is the start of a file's name, such as libnccl.so."""
    importlib.import_module(module)
    if not (loaded := loader.mapped(library)):
        raise Failed(f"importing {module} loads no {library}")
    ours = {path.resolve() for path in image.built()}
    fail_on(f"{module} loads {path}, which we did not build" for path in loaded if path not in ours)
    return f"{module} loads our {loaded[0]}"
