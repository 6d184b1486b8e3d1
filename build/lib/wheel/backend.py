"""Calls a hook of the build backend of a project in this tree: backend.py HOOK OUTPUT [FOLDER]."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import checkout
import placeholders

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def main(hook: str, output: str, extra_project: str = "") -> None:
    folder = extra_project or checkout.source().get("subdir", ".")
    file = Path(folder, "pyproject.toml")
    project = tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
    system = project.get("build-system", {})
    name = system.get("build-backend", "setuptools.build_meta:__legacy__")
    with placeholders.watching(".", record=Path(output, placeholders.OPENED)):
        os.chdir(folder)
        backend = _import_backend(name, system.get("backend-path", ()))
        uses_setuptools = name.startswith("setuptools")
        if uses_setuptools and not extra_project:
            checkout.give_setuptools_the_file_list()
        if (
            hook == "build_wheel"
            and checkout.source().get("expect_extensions")
            and not extra_project
        ):
            _note_extensions()
        if hook == "build_wheel":
            backend.build_wheel(output, _settings_for_no_compression() if uses_setuptools else None)
        elif hasattr(backend, hook):
            getattr(backend, hook)(output, None)


def _import_backend(name: str, folders: list[str]) -> Any:
    """Return the backend MODULE[:OBJECT]. `folders` is the project's `backend-path`."""
    # The project's own modules take priority over our scripts of the same name.
    our_folder = str(Path(__file__).parent)
    for key, loaded in list(sys.modules.items()):
        if key != "__main__" and str(getattr(loaded, "__file__", "")).startswith(f"{our_folder}/"):
            del sys.modules[key]
    sys.path[:1] = [str(Path(folder).resolve()) for folder in folders]

    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def _note_extensions() -> None:
    """Tell outputs.sh of the extension modules that setup.py requires."""
    distribution = importlib.import_module("setuptools").Distribution
    run_commands = distribution.run_commands
    expected = Path("/notes/outputs/expected")
    expected.parent.mkdir(parents=True, exist_ok=True)
    # No file matches this line, so the check fails unless setup.py names its modules below.
    expected.write_text("an extension module that setup.py requires\n")

    def note_and_run(self: Any) -> None:
        if names := [module.name for module in self.ext_modules or () if not module.optional]:
            expected.write_text("".join(f"{name.replace('.', '/')}.*so\n" for name in names))
        run_commands(self)

    distribution.run_commands = note_and_run


def _settings_for_no_compression() -> dict[str, str] | None:
    """Return setuptools' settings for an uncompressed wheel, since it is unpacked at once."""
    major = int(importlib.import_module("setuptools").__version__.partition(".")[0])
    return {"--build-option": "--compression=stored"} if major >= 64 else None


if __name__ == "__main__":
    main(*sys.argv[1:])
