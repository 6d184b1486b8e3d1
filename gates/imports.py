"""Modules import, in order and in one process. `module:name` also needs that attribute."""

import importlib
import sys
import traceback
from operator import attrgetter
from pathlib import Path

from gates.lib.probe import Image, fail_on


def check(image: Image, modules: list[str]) -> str:
    """`module:function()` calls the function, for one that prepares the imports after it."""
    _hide_our_own()
    faults = []
    for entry in modules:
        name, _, attribute = entry.partition(":")
        try:
            module = importlib.import_module(name)
            value = attrgetter(attribute.removesuffix("()"))(module) if attribute else module
            if attribute.endswith("()"):
                value()  # type: ignore[operator]
        except Exception as error:
            traceback.print_exc()
            faults.append(f"{entry}: {type(error).__name__}: {error}")
    fail_on(faults)
    return ", ".join(modules)


def _hide_our_own() -> None:
    """The names of the probes' packages must mean what they mean in the image."""
    sys.path.remove(str(Path(__file__).parents[1]))
    for name in [name for name in sys.modules if name.partition(".")[0] in ("gates", "imgbuild")]:
        del sys.modules[name]
