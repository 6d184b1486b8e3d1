"""Walks CMake files as a configure would, taking every branch that cannot be ruled out."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby, takewhile

from imgbuild.errors import CheckFailed
from imgbuild.sources.cmake.scope import PROGRAMS, UNKNOWN, Scope
from imgbuild.sources.cmake.syntax import Command, parse

MAX_STEPS = 200_000
MAX_CALLS = 12

_DECLARING = ("fetchcontent_declare", "fetchcontent_populate", "externalproject_add")
ROOT = _ROOT = "/source"
_KEYWORD = re.compile(r"(?!COMMAND$)[A-Z]+(_[A-Z0-9]+)+|URL|SYSTEM|QUIET|PREFIX|DEPENDS|TIMEOUT")


@dataclass(frozen=True)
class Declared:
    """A dependency. None stands for a value that cannot be worked out."""

    name: str
    url: str | None
    tag: str | None
    submodules: tuple[str, ...] | None
    where: str
    takes_source_dir: bool
    """Whether FETCHCONTENT_SOURCE_DIR_<NAME> takes the place of its download."""
    patch: tuple[tuple[str, ...], ...] = ()
    """The commands of its PATCH_COMMAND."""


def declared(
    files: Mapping[str, str], variables: Mapping[str, str], env: Mapping[str, str]
) -> dict[str, Declared]:
    """The dependencies of some files, by lower-case name. The first file is the top one."""
    walk = _Walk({name: parse(text, name) for name, text in files.items()}, variables)
    roots = dict.fromkeys(("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR"), _ROOT)
    scope = Scope({**PROGRAMS, **roots, "CMAKE_CURRENT_SOURCE_DIR": _ROOT, **variables}, env)
    for name in files:
        if name not in walk.met:
            walk.file(name, scope, certain=True)
    return walk.found


class _Walk:
    def __init__(self, files: dict[str, list[Command]], given: Mapping[str, str]) -> None:
        self.files = files
        self.given = given
        self.met: set[str] = set()
        self.found: dict[str, Declared] = {}
        self.settled: set[str] = set()
        self.routines: dict[str, Command] = {}
        self.steps = self.calls = 0

    def file(self, name: str, scope: Scope, *, certain: bool) -> None:
        self.met.add(name)
        outer = scope.variables.get("CMAKE_CURRENT_LIST_DIR", _ROOT)
        scope.variables["CMAKE_CURRENT_LIST_DIR"] = posixpath.dirname(f"{_ROOT}/{name}")
        self.call(self.files[name], scope, certain=certain)
        scope.variables["CMAKE_CURRENT_LIST_DIR"] = outer

    def call(self, body: list[Command], scope: Scope, *, certain: bool) -> None:
        if self.calls < MAX_CALLS:
            self.calls += 1
            self.run(body, scope, certain=certain)
            self.calls -= 1

    def run(self, commands: list[Command], scope: Scope, *, certain: bool) -> bool:
        """Whether the commands surely end in a `return()`."""
        for index, command in enumerate(commands):
            self.steps += 1
            if self.steps > MAX_STEPS:
                raise CheckFailed(f"{command.where}: over the limit of {MAX_STEPS:,} commands")
            returns = command.name == "if" and self.branch(command, scope, certain)
            if returns or command.name == "return":
                self.rule_out(commands[index + 1 :], scope)
                return True
            self.command(command, scope, certain)
        return False

    def branch(self, command: Command, scope: Scope, certain: bool) -> bool:
        outcomes: list[Scope] = []
        decided = False
        for branch in (command, *command.otherwise):
            truth = not decided and (branch.name == "else" or scope.holds(branch.arguments))
            if truth is False:
                self.rule_out(branch.body, scope)
                continue
            certain, decided, inner = certain and truth is True, truth is True, scope.copy()
            if not self.run(branch.body, inner, certain=certain):
                outcomes.append(inner)
        if not decided:
            outcomes.append(scope.copy())
        scope.join(outcomes)
        return not outcomes

    def rule_out(self, commands: list[Command], scope: Scope) -> None:
        """A file that is included only where the build never goes declares nothing."""
        for command in commands:
            self.met.update(self.included(command, scope))
            self.rule_out(command.body + command.otherwise, scope)

    def included(self, command: Command, scope: Scope) -> list[str]:
        if command.name not in ("include", "add_subdirectory") or not command.arguments:
            return []
        folder = scope.variables["CMAKE_CURRENT_SOURCE_DIR"]
        path = posixpath.join(folder, scope.expand(command.arguments[0].text))
        path = posixpath.normpath(path).removeprefix(f"{_ROOT}/")
        return [name for name in (path, f"{path}/CMakeLists.txt") if name in self.files]

    def command(self, command: Command, scope: Scope, certain: bool) -> None:
        words = [argument.text for argument in scope.arguments(command.arguments)] or [""]
        for name in self.included(command, scope):
            inner = scope
            if command.name == "add_subdirectory":
                inner = scope.copy()
                inner.variables["CMAKE_CURRENT_SOURCE_DIR"] = posixpath.dirname(f"{_ROOT}/{name}")
            self.file(name, inner, certain=certain)
        if command.name in ("set", "option"):
            self.assign(command.name, words, scope)
        elif command.name in ("function", "macro"):
            self.routines[words[0].lower()] = command
        elif command.name in ("foreach", "while", "block"):
            inner = scope.copy()
            self.run(command.body, inner, certain=False)
            scope.join([scope.copy(), inner])
        elif command.name in _DECLARING:
            self.declare(command, words, certain)
        elif routine := self.routines.get(command.name):
            inner = scope if routine.name == "macro" else scope.copy()
            parameters = [argument.text for argument in routine.arguments[1:]]
            inner.variables |= dict(zip(parameters, words, strict=False))
            inner.variables["ARGN"] = ";".join(words[len(parameters) :])
            self.call(routine.body, inner, certain=certain)
            self.forget(words, scope)
        elif command.name in ("string", "list", "file", "math", "execute_process", "unset"):
            self.forget(words, scope)

    def assign(self, how: str, words: list[str], scope: Scope) -> None:
        name, *values = words
        if how == "option":
            scope.variables.setdefault(name, values[1] if len(values) > 1 else "OFF")
        elif "CACHE" in values and "FORCE" not in values:
            scope.variables.setdefault(name, ";".join(values[: values.index("CACHE")]))
        elif "PARENT_SCOPE" not in values:
            scope.variables[name] = ";".join(takewhile(lambda word: word != "CACHE", values))

    def forget(self, words: list[str], scope: Scope) -> None:
        """A command that we do not follow may have written any variable that it names."""
        for name in scope.variables.keys() & set(words) - self.given.keys():
            scope.variables[name] = UNKNOWN

    def declare(self, command: Command, words: list[str], certain: bool) -> None:
        name = words[0].lower()
        if not {"GIT_REPOSITORY", "URL"} & set(words) or name in self.settled:
            return
        if UNKNOWN in name:
            advice = "Give the variable in its name a value under 'cmake.variables'."
            raise CheckFailed(f"{command.where}: a dependency's name cannot be worked out", advice)

        def after(keyword: str) -> list[str]:
            rest = words[words.index(keyword) + 1 :] if keyword in words else []
            return list(takewhile(lambda word: not (word.isupper() and "_" in word), rest))

        url, tag = (next(iter(after(key)), None) for key in ("GIT_REPOSITORY", "GIT_TAG"))
        if url and "GIT_TAG" not in words:
            tag = "master"  # CMake's default.
        url, tag = (None if UNKNOWN in (value or "") else value for value in (url, tag))
        listed = tuple(filter(None, after("GIT_SUBMODULES")))
        is_known = "GIT_SUBMODULES" in words and UNKNOWN not in "".join(listed)
        submodules = listed if is_known else None
        rest = words[words.index("PATCH_COMMAND") + 1 :] if "PATCH_COMMAND" in words else []
        step = [w for w in takewhile(lambda word: not _KEYWORD.fullmatch(word), rest) if w]
        groups = groupby(step, lambda word: word == "COMMAND")
        patch = tuple(tuple(group) for is_joint, group in groups if not is_joint)
        # CMake keeps the first declaration, but we cannot tell which of two branches it meets.
        if rival := self.found.get(name):
            url, tag = (url if url == rival.url else None), (tag if tag == rival.tag else None)
            patch = patch if patch == rival.patch else ((UNKNOWN,),)
        is_declare = command.name == "fetchcontent_declare"
        self.found[name] = Declared(name, url, tag, submodules, command.where, is_declare, patch)
        if certain:
            self.settled.add(name)
