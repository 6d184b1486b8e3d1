"""Modules import, in order and in one process. `module:name` also needs that attribute.

`extensions` names sources, or wheels that the release names. All their extension modules are
imported too.
"""

import importlib
import os
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from gates.lib import wheels
from gates.lib.modules import extensions as extensions_in
from gates.lib.probe import Failed, Image, fail_on


def check(image: Image, modules: list[str], extensions: list[str] = []) -> str:
    """`module:function()` calls the function, for one that prepares the imports after it."""
    modules = [*modules, *(name for source in extensions for name in _extensions(image, source))]
    _unload_our_packages()
    _start_in(image.workdir)
    problems = []
    for entry in modules:
        name, _, attribute = entry.partition(":")
        try:
            module = importlib.import_module(name)
            if _is_a_bare_folder(module, image.workdir):
                raise ModuleNotFoundError(f"{name} is only a folder in {image.workdir}")
            value = attrgetter(attribute.removesuffix("()"))(module) if attribute else module
            if attribute.endswith("()"):
                value()  # type: ignore[operator]
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{entry}: {type(error).__name__}: {error}")
    fail_on(problems)
    return ", ".join(modules)


def _extensions(image: Image, owner: str) -> list[str]:
    is_wheel = owner in image.named_wheels
    files = wheels.files_of(owner) if is_wheel else image.built_by().get(owner, [])
    if names := [module.name for module in extensions_in(files, image.workdir)]:
        return names
    raise Failed(f"{'the wheel' if is_wheel else 'the build of'} {owner} has no extension module")


def _is_a_bare_folder(module: ModuleType, workdir: str) -> bool:
    """Return whether Python took a plain folder for a package, as it does if none has the name."""
    places = [*map(Path, getattr(module, "__path__", ()))]
    return not getattr(module, "__file__", None) and places == [Path(workdir, module.__name__)]


def _start_in(workdir: str) -> None:
    """Enter a folder, and put it first on Python's path, as `python -c` would."""
    os.chdir(workdir)
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, "")
    relative = [f for f in os.environ.get("PYTHONPATH", "").split(":") if f and f[0] != "/"]
    sys.path[1:1] = relative


def _unload_our_packages() -> None:
    """Unload `gates` and `imgbuild`, since the image may have packages of those names."""
    sys.path.remove(str(Path(__file__).parents[1]))
    for name in [name for name in sys.modules if name.partition(".")[0] in ("gates", "imgbuild")]:
        del sys.modules[name]
