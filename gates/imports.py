"""Modules import, in order and in one process. `module:name` also needs that attribute.

`extensions` names sources. Every extension module that their builds made is imported too.
"""

import importlib
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from operator import attrgetter
from pathlib import Path

from gates.lib.binaries import sites
from gates.lib.probe import Failed, Image, fail_on


def check(image: Image, modules: list[str], extensions: list[str] = []) -> str:
    """`module:function()` calls the function, for one that prepares the imports after it."""
    modules = [*modules, *(name for source in extensions for name in _built(image, source))]
    _hide_our_own()
    problems = []
    for entry in modules:
        name, _, attribute = entry.partition(":")
        try:
            module = importlib.import_module(name)
            value = attrgetter(attribute.removesuffix("()"))(module) if attribute else module
            if attribute.endswith("()"):
                value()  # type: ignore[operator]
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{entry}: {type(error).__name__}: {error}")
    fail_on(problems)
    return ", ".join(modules)


def _built(image: Image, source: str) -> list[str]:
    files = image.built_by().get(source, [])
    if names := sorted({name for path in files for name in _module_names(path)}):
        return names
    raise Failed(f"the build of {source} made no extension module")


def _module_names(path: Path) -> Iterator[str]:
    """A library that is only linked against, or loaded by path, is no module."""
    if not path.name.endswith(tuple(EXTENSION_SUFFIXES)):
        return
    name = path.name.partition(".")[0]
    if f"PyInit_{name}\0".encode() in path.read_bytes():
        for site in filter(path.is_relative_to, sites()):
            yield ".".join([*path.relative_to(site).parent.parts, name])


def _hide_our_own() -> None:
    """The names of the probes' packages must mean what they mean in the image."""
    sys.path.remove(str(Path(__file__).parents[1]))
    for name in [name for name in sys.modules if name.partition(".")[0] in ("gates", "imgbuild")]:
        del sys.modules[name]
