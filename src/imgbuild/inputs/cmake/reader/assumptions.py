"""The values that a pin rests on, for a dependency whose declaration CMake will not reach.

Given a folder, such a project skips the branch that names the commit. So the compile checks the
variables that choose it. They are found by reading the tree again with the others unknown.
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
    dep: str
    variable: Variable
    value: str


def assumptions(reading: Reading, deps: Mapping[str, Declared]) -> list[Assumption]:
    """While all these hold, the pins are right whatever else the build passes to CMake."""
    if not deps:
        return []
    walks = _Walks(reading, deps, is_own_tree=True)
    if not (deps.keys() <= walks.first.declared.keys() and not walks.changed(walks.variables)):
        walks = _Walks(reading, deps, is_own_tree=False)
    by_env = {name for name, dep in reading.source.deps.items() if dep.env}
    unseen = deps.keys() & {*by_env, *walks.first.local, *walks.survey(()).local}
    walks.deps = {name: deps[name] for name in unseen}
    # The release's own variables are nearly always enough, and trying them first saves many walks.
    given = [one for one in walks.variables if one.name in reading.variables]
    others = [one for one in walks.variables if one not in given]
    needed = _fewest(given, others, walks.changed)
    needed += _fewest(needed, given, walks.changed)
    return [
        Assumption(min(walks.changed({*needed} - {one}) or unseen), one, walks.value(one))
        for one in (needed if unseen else ())
    ]


def _fewest(
    kept: Sequence[Variable],
    candidates: Sequence[Variable],
    changed: Callable[[Collection[Variable]], set[str]],
) -> list[Variable]:
    """The candidates that must be known besides `kept`, found by halving."""
    if not changed(kept):
        return []
    if len(candidates) <= 1:
        return list(candidates)
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    needed = _fewest([*kept, *first], second, changed)
    return _fewest([*kept, *needed], first, changed) + needed


class _Walks:
    def __init__(
        self, reading: Reading, deps: Mapping[str, Declared], *, is_own_tree: bool
    ) -> None:
        """With `is_own_tree`, the dependencies' CMake is left out, which is much quicker."""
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
            for kind, some in (("CACHE", names), ("ENV", environment))
            for name in sorted(some)
            if not (name in folders or _CMAKES_OWN.fullmatch(name))
        ]
        self._surveys = {frozenset(self.variables): self.first}

    def survey(self, known: Collection[Variable]) -> Survey:
        if (cached := frozenset(known)) not in self._surveys:
            try:
                self._surveys[cached] = self._walk(set(self.variables) - cached)
            except CheckFailed:  # With so much unknown, a name may be too, or a limit be passed.
                self._surveys[cached] = Survey()
        return self._surveys[cached]

    def changed(self, known: Collection[Variable]) -> set[str]:
        """The dependencies that may be declared otherwise if only these variables are known."""
        declared = self.survey(known).declared
        return {
            name
            for name, dep in self.deps.items()
            if (declared[name].decisive != dep.decisive if name in declared else False)
            or (name in self.first.declared and name not in declared)
        }

    def value(self, variable: Variable) -> str:
        if variable.kind == "ENV":
            return self.reading.env.get(variable.name, "")
        final = self.first.variables
        return final.get(key("CACHE", variable.name), final.get(variable.name, ""))

    def _walk(self, unknown: Collection[Variable]) -> Survey:
        reading = self.reading
        cache = {name: UNKNOWN for kind, name in unknown if kind == "CACHE"}
        given = {name: value for name, value in reading.variables.items() if name not in cache}
        env = reading.env | {name: UNKNOWN for kind, name in unknown if kind == "ENV"}
        walk = Walk(self._read, given, env, reading.subdirs)
        walk.top(reading.listed, cache)
        return walk.survey
