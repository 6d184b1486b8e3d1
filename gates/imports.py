"""Modules import, in order and in one process. `module:name` also needs that attribute."""

import importlib
import traceback
from operator import attrgetter

from gates.lib.probe import Image, fail_on


def check(image: Image, modules: list[str]) -> str:
    """`module:function()` calls the function, for one that prepares the imports after it."""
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
