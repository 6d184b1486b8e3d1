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
    """A module or program that a build uses, and the evidence for that."""

    name: str
    is_program: bool
    """False for a module."""
    reason: str


def needs_of(project: Project, paths: Iterable[str]) -> list[Need]:
    """Return the modules and programs that a project's build is seen to use.

    `paths` are the project's own files. An import of one of those is no need.
    """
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
    if cmake_line := project.setup.runs("cmake"):
        programs["cmake"] = f"setup.py:{cmake_line} runs cmake"
    return [
        *(Need(name, False, reason) for name, reason in modules.items()),
        *(Need(name, True, reason) for name, reason in programs.items()),
    ]
