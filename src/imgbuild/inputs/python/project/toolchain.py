"""What a project's build will need besides the requirements that it declares."""

from collections.abc import Iterable
from typing import NamedTuple

from imgbuild.inputs.python.project.reader import Project

# Backends ask for these only when they run, and only where the machine has none.
_PROGRAMS = {
    "scikit_build_core": ("cmake", "ninja"),
    "skbuild": ("cmake", "ninja"),
    "py_build_cmake": ("cmake",),
    "mesonpy": ("ninja",),
}


class Need(NamedTuple):
    name: str
    is_program: bool
    """Otherwise it is a module."""
    reason: str


def needs_of(project: Project, paths: Iterable[str]) -> list[Need]:
    """`paths` are the project's own files, which it may import too."""
    local = {part.removesuffix(".py") for path in paths for part in path.split("/")}
    backend = project.backend.partition(":")[0].partition(".")[0]
    modules = {} if project.has_own_backend else {backend: f"its build backend is {backend}"}
    for module, line in project.setup.imports().items():
        if module not in local:
            modules[module] = f"setup.py:{line} imports {module}"
    programs = {
        program: f"{module} runs {program}"
        for module in modules
        for program in _PROGRAMS.get(module, ())
    }
    if place := project.setup.runs("cmake"):
        programs["cmake"] = f"setup.py:{place} runs cmake"
    return [
        *(Need(name, False, reason) for name, reason in modules.items()),
        *(Need(name, True, reason) for name, reason in programs.items()),
    ]
