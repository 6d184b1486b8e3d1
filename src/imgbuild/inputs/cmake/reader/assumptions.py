"""Finds the variables that a pin depends on, where the compile cannot check the pin itself.

A project that is given a dependency's folder may skip the branch that names its commit. So the
compile checks the variables that choose the commit instead. They are found by reading the tree
again with the other variables unknown.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.reader.assignments import Read
from imgbuild.inputs.cmake.reader.declaration import Declared
from imgbuild.inputs.cmake.reader.declared import Walk
from imgbuild.inputs.cmake.reader.reading import Reading
from imgbuild.inputs.cmake.reader.scope import PROGRAMS, key
from imgbuild.inputs.cmake.reader.survey import ROOT, Survey
from imgbuild.inputs.cmake.reader.values import UNKNOWN

_SET = re.compile(r"(?i)\b(?:option|set)\s*\(\s*([\w.+-]+)[\s)]")
_FROM_ENVIRONMENT = re.compile(r"ENV\{(\w+)\}")
_CMAKES_OWN = re.compile(r"CMAKE_MODULE_PATH|(CMAKE|PROJECT)_\w*SOURCE_DIR")


class Variable(NamedTuple):
    kind: str
    """CACHE or ENV."""
    name: str


class Assumption(NamedTuple):
    """A value that a variable must have for a dependency's pin to be right."""

    dep: str
    variable: Variable
    value: str


def assumptions(reading: Reading, deps: Mapping[str, Declared]) -> list[Assumption]:
    """Return the values that the pins depend on.

    While all of them hold, the pins are right whatever else the build passes to CMake.
    """
    if not deps:
        return []
    # Read the source's own CMake alone, if that gives the same declarations.
    walks = _Walks(reading, deps, is_own_tree=True)
    if not (deps.keys() <= walks.first.declared.keys() and not walks.changed(walks.variables)):
        walks = _Walks(reading, deps, is_own_tree=False)
    # `unseen` holds the dependencies whose declaration the compile may not reach.
    by_env = {name for name, dep in reading.source.deps.items() if dep.env}
    unseen = deps.keys() & {*by_env, *walks.first.local, *walks.survey(()).local}
    walks.deps = {name: deps[name] for name in unseen}
    # The release's own variables are nearly always enough, and trying them first saves many walks.
    of_release = [variable for variable in walks.variables if variable.name in reading.variables]
    others = [variable for variable in walks.variables if variable not in of_release]
    needed = _fewest(of_release, others, walks.changed)
    needed += _fewest(needed, of_release, walks.changed)

    def assumption(variable: Variable) -> Assumption:
        in_doubt_without = walks.changed({*needed} - {variable}) or unseen
        return Assumption(min(in_doubt_without), variable, walks.value(variable))

    return list(map(assumption, needed)) if unseen else []


def _fewest(
    kept: Sequence[Variable],
    candidates: Sequence[Variable],
    changed: Callable[[Collection[Variable]], set[str]],
) -> list[Variable]:
    """Return the candidates that must be known besides `kept`, found by bisection."""
    if not changed(kept):
        return []
    if len(candidates) <= 1:
        return list(candidates)
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    needed = _fewest([*kept, *first], second, changed)
    return _fewest([*kept, *needed], first, changed) + needed


class _Walks:
    """Walks of one source's CMake, each with a different set of variables unknown."""

    def __init__(
        self, reading: Reading, deps: Mapping[str, Declared], *, is_own_tree: bool
    ) -> None:
        """Make the first walk, with nothing unknown, and list the variables that its files use.

        With `is_own_tree`, the dependencies' CMake is left out, which is much quicker.
        """
        self.reading = reading
        self.deps = deps
        texts: dict[str, str] = {}

        def read(path: str) -> str | None:
            is_read = path.startswith(f"{ROOT}/") or not is_own_tree
            if (text := reading.files.read(path) if is_read else None) is not None:
                texts[path] = text
            return text

        self._read: Read = read
        self.first = self._walk(())
        names = {*reading.variables, *_SET.findall("\n".join(texts.values()))} - PROGRAMS.keys()
        folders = {dep.env for dep in reading.source.deps.values()}
        environment = set(_FROM_ENVIRONMENT.findall("\n".join(texts.values())))
        self.variables = [
            Variable(kind, name)
            for kind, of_kind in (("CACHE", names), ("ENV", environment))
            for name in sorted(of_kind)
            if not (name in folders or _CMAKES_OWN.fullmatch(name))
        ]
        self._surveys = {frozenset(self.variables): self.first}

    def survey(self, known: Collection[Variable]) -> Survey:
        """Return the result of a walk in which only these variables are known."""
        if (known_set := frozenset(known)) not in self._surveys:
            try:
                self._surveys[known_set] = self._walk(set(self.variables) - known_set)
            except CheckFailed:  # A name became unknown, or the walk passed a limit.
                self._surveys[known_set] = Survey()
        return self._surveys[known_set]

    def changed(self, known: Collection[Variable]) -> set[str]:
        """Return the dependencies that may be declared differently if only `known` are known."""
        declared = self.survey(known).declared
        return {
            name
            for name, dep in self.deps.items()
            if (declared[name].decisive != dep.decisive if name in declared else False)
            or (name in self.first.declared and name not in declared)
        }

    def value(self, variable: Variable) -> str:
        """Return a variable's value at the end of the first walk."""
        if variable.kind == "ENV":
            return self.reading.env.get(variable.name, "")
        final = self.first.variables
        return final.get(key("CACHE", variable.name), final.get(variable.name, ""))

    def _walk(self, unknown: Collection[Variable]) -> Survey:
        reading = self.reading
        cache = {name: UNKNOWN for kind, name in unknown if kind == "CACHE"}
        defines = {name: value for name, value in reading.variables.items() if name not in cache}
        env = reading.env | {name: UNKNOWN for kind, name in unknown if kind == "ENV"}
        walk = Walk(self._read, defines, env, reading.subdirs)
        walk.walk_listed(reading.listed, cache)
        return walk.survey
