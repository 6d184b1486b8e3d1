"""Calls a hook of the build backend of the project in this folder: backend.py HOOK FOLDER."""

import importlib
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def main(hook: str, output: str) -> None:
    file = Path("pyproject.toml")
    project = tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
    system = project.get("build-system", {})
    name = system.get("build-backend", "setuptools.build_meta:__legacy__")
    module, _, attributes = name.partition(":")
    # Our own scripts give way to the project's, which may have the same names.
    sys.path[:1] = [str(Path(folder).resolve()) for folder in system.get("backend-path", ())]
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if not hasattr(backend, hook):
        sys.exit(f"error: {module} has no {hook}. Set 'build.packages' to [] to build it whole.")
    # The wheel is unpacked at once, so compressing it would be time lost.
    stored = module.startswith("setuptools") and hook == "build_wheel" and _can_store()
    getattr(backend, hook)(output, {"--build-option": "--compression=stored"} if stored else None)


def _can_store() -> bool:
    return int(importlib.import_module("setuptools").__version__.partition(".")[0]) >= 64


if __name__ == "__main__":
    main(*sys.argv[1:])
