"""Walks CMake files as a configure would, taking every branch that cannot be ruled out."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.reader.assignments import Read, assign, forget
from imgbuild.inputs.cmake.reader.conditions import is_false
from imgbuild.inputs.cmake.reader.declaration import (
    DECLARING,
    Declared,
    has_address,
    read_declaration,
)
from imgbuild.inputs.cmake.reader.flow import Flow
from imgbuild.inputs.cmake.reader.scope import PROGRAMS, Exists, Scope, items, key
from imgbuild.inputs.cmake.reader.survey import ROOT, Survey, folder_of, shown_path
from imgbuild.inputs.cmake.reader.syntax import Command, parse
from imgbuild.inputs.cmake.reader.values import UNKNOWN, alternatives, if_set, shown

CPM = ("cpmaddpackage", "cpmfindpackage", "cpmgetpackage")

_LISTS = "CMakeLists.txt"
_NO_NAME = "a dependency's name cannot be determined"
_GIVE_A_VALUE = "Give the variable in it a value under 'cmake.variables'."

_parse = lru_cache(maxsize=1024)(parse)


def survey(
    listed: Sequence[str],
    read: Read,
    variables: Mapping[str, str],
    env: Mapping[str, str],
    subdirs: Mapping[str, str] = {},
) -> Survey:
    """Walk the listed files, of which the first is the top one, and all that they lead to.

    `subdirs` names the folder that is handed over, for dependencies where that is not the top.
    """
    walk = Walk(read, variables, env, subdirs)
    walk.walk_listed(listed)
    return walk.survey


def declared(
    files: Mapping[str, str], variables: Mapping[str, str], env: Mapping[str, str]
) -> dict[str, Declared]:
    """Return the dependencies that some files declare when no other file is read."""
    texts = {f"{ROOT}/{name}": text for name, text in files.items()}
    return survey(list(files), texts.get, variables, env).declared


def _may_be_in_tree(path: str) -> bool:
    """Return whether a path that is partly unknown may be in the tree.

    One whose first folder is unknown is mostly outside the tree.
    """
    return UNKNOWN in path and not path.startswith(f"{UNKNOWN}/")


class Walk(Flow):
    """One walk through CMake's files, which collects the declared dependencies in `survey`.

    `defines` holds the -D values, and `subdirs` is as for the function `survey`. A method's
    `certain` says whether every configure reaches that point.
    """

    def __init__(
        self,
        read: Read,
        defines: Mapping[str, str],
        env: Mapping[str, str],
        subdirs: Mapping[str, str],
    ) -> None:
        super().__init__()
        self.listed: set[str] = set()
        self.read = read
        self.defines = defines
        self.env = env
        self.subdirs = subdirs
        self.visited: set[str] = set()
        """The files that were walked or ruled out."""
        self.survey = Survey()

    def walk_listed(
        self, listed: Sequence[str], preset: Mapping[str, str] = {}, exists: Exists | None = None
    ) -> None:
        """Walk the listed files. `preset` holds more cache variables, such as CMake's own."""
        self.listed = set(listed)
        paths = [f"{ROOT}/{name}" for name in listed]
        top = next((path for path in paths if path.endswith(f"/{_LISTS}")), f"{ROOT}/{_LISTS}")
        folders = ("CMAKE_SOURCE_DIR", "PROJECT_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR")
        start = dict.fromkeys(folders, posixpath.dirname(top)) | {"CMAKE_MODULE_PATH": ""}
        scope = self.new_scope({**PROGRAMS, **start, **preset, **self.defines}, exists)
        for path in [top, *paths]:
            if path not in self.visited and self.read(path) is not None:
                self.include(path, scope, certain=True)
        self.survey.variables = scope.variables

    def new_scope(self, cached: Mapping[str, str], exists: Exists | None) -> Scope:
        variables = {key("CACHE", name): value for name, value in cached.items()}
        variables |= {key("ENV", name): value for name, value in self.env.items()}
        return Scope(variables, exists=exists)

    def include(self, path: str, scope: Scope, *, certain: bool) -> None:
        """Run a file in the given scope. An unreadable file is an error only if it is listed."""
        self.visited.add(path)
        name = shown_path(path)
        try:
            commands = _parse(self.read(path) or "", name)
        except CheckFailed as error:
            if name in self.listed:
                raise
            where, _, cause = error.message.partition(": ")
            self.survey.doubt(where, f"{cause}, so the file was not read")
            return
        file_variables = {
            "CMAKE_CURRENT_LIST_DIR": posixpath.dirname(path),
            "CMAKE_CURRENT_LIST_FILE": path,
        }
        outer = {variable: scope.variables.get(variable, UNKNOWN) for variable in file_variables}
        scope.variables |= file_variables
        self.run_frame(Command("include", [], name, 1, commands), scope, certain=certain)
        scope.variables |= outer

    def subdirectory(self, path: str, scope: Scope, *, certain: bool) -> None:
        """Run a CMakeLists.txt in a scope of its own."""
        inner = scope.enter()
        inner.variables["CMAKE_CURRENT_SOURCE_DIR"] = posixpath.dirname(path)
        self.include(path, inner, certain=certain)
        scope.leave(inner)

    def execute(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Declare or populate a dependency, follow a file, or set variables."""
        name = command.name
        if name in DECLARING and words[1:]:
            self.declare(command, words, scope, certain=certain)
        elif name in ("fetchcontent_makeavailable", "fetchcontent_populate"):
            for word in words:
                self.populate(word.lower(), scope, certain=certain, add=name not in DECLARING)
        elif name == "fetchcontent_getproperties":
            populated = scope.get(key("POPULATED", words[0].lower()))
            scope.variables[f"{words[0].lower()}_POPULATED"] = populated or "False"
        elif name in ("include", "add_subdirectory", "find_package"):
            self.follow(command, words[0], scope, certain=certain)
        elif name == "cmake_language" and "fetchcontent_" in " ".join(words).lower():
            self.survey.doubt(command.where, "the code that cmake_language() runs was not read")
        elif name == "project":
            here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
            scope.variables |= {"PROJECT_SOURCE_DIR": here, f"{words[0]}_SOURCE_DIR": here}
            scope.variables["PROJECT_NAME"] = words[0]
            if here == scope.get("CMAKE_SOURCE_DIR"):
                scope.variables["CMAKE_PROJECT_NAME"] = words[0]
        elif name in self.routines and name not in CPM:
            before = {variable: scope.get(variable) or "" for variable in self.defines}
            self.call(name, words, scope, certain=certain)
            forget(words, scope, self.defines)
            # The release may say what a function finds out, such as the processor's features.
            scope.variables |= {v: old for v, old in before.items() if UNKNOWN in str(scope.get(v))}
        else:
            assign(name, words, scope, self.read, self.defines)

    def follow(self, command: Command, target: str, scope: Scope, *, certain: bool) -> None:
        """Run the file that an `include`, `add_subdirectory` or `find_package` leads to."""
        paths = list(self.target_files(command, target, scope))
        enter = self.subdirectory if command.name == "add_subdirectory" else self.include
        if len(alternatives(target)) == 1 and paths:
            enter(paths[0], scope, certain=certain)
        elif paths:
            branches = [scope.copy() for _ in alternatives(target)]
            for path, branch in zip(paths, branches, strict=False):
                enter(path, branch, certain=False)
            scope.join(branches)
        elif command.name != "find_package" and self.is_listed(command) and _may_be_in_tree(target):
            text = f"{command.name}({shown(target)}) cannot be determined, so it was not read"
            self.survey.doubt(command.where, text, _GIVE_A_VALUE)

    def target_files(self, command: Command, target: str, scope: Scope) -> Iterator[str]:
        """Yield the file that a command leads to, for each value that its argument may have."""
        here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
        modules = items(";".join(alternatives(scope.get("CMAKE_MODULE_PATH") or "")))
        for text in alternatives(target):
            names = {
                "include": [*(f"{folder}/{text}.cmake" for folder in modules), text],
                "add_subdirectory": [f"{text}/{_LISTS}"],
                "find_package": [f"{folder}/Find{text}.cmake" for folder in modules],
            }
            paths = (posixpath.normpath(posixpath.join(here, n)) for n in names[command.name])
            yield from [path for path in paths if self.read(path) is not None][:1]

    def rule_out(self, commands: list[Command], scope: Scope) -> None:
        """Record the declarations and includes among unreachable commands.

        A listed file that is included only from unreachable branches is then not walked.
        """
        for command in commands:
            target = scope.expand(command.arguments[0].text) if command.arguments else UNKNOWN
            if command.name in DECLARING:
                self.survey.ruled_out.setdefault(target.lower(), command.where)
            elif command.name in ("include", "add_subdirectory") and self.is_listed(command):
                self.visited.update(self.target_files(command, target, scope))
            self.rule_out(command.body + command.otherwise, scope)

    def cut_short(self, block: Command) -> None:
        text = "calls nest too deeply here, so later dependencies may be missed"
        self.survey.doubt(block.where, text)

    def is_listed(self, command: Command) -> bool:
        """Return whether both the command's file and the running file are listed by the release."""
        running = next(frame for frame in reversed(self.frames) if frame.name == "include")
        return {command.file, running.file} <= self.listed

    def declare(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Add a declaration to the survey."""
        words = [if_set(words[0]) or UNKNOWN, *words[1:]]
        dep = read_declaration(command, words, is_listed=self.is_listed(command))
        if UNKNOWN in dep.name:
            if dep.is_listed:
                raise CheckFailed(f"{command.where}: {_NO_NAME}", _GIVE_A_VALUE)
            if dep.origin or dep.unclear:
                self.survey.doubt(command.where, _NO_NAME, _GIVE_A_VALUE)
            return
        # CMake expands a variable that was never set to nothing, which may leave no address.
        if not (certain or dep.url):
            as_in_cmake = replace(scope, never_set="").words(command.arguments)
            dep = replace(dep, has_address=has_address(as_in_cmake))
        if dep.unclear and not dep.origin:
            text = f"{dep.name} was not pinned: {dep.unclear}"
            self.survey.doubt(command.where, text, _GIVE_A_VALUE)
        # These commands download at once. FetchContent_Declare only records, and the first call
        # wins.
        if not dep.takes_source_dir:
            self.survey.add(dep)
            scope.variables[f"{dep.name}_SOURCE_DIR"] = folder_of(dep.name)
            self.survey.needed.update([dep.name] if certain and dep.origin else [])
        elif scope.get(key("DECLARED", dep.name)) != "1":
            self.survey.add(dep)
            scope.variables[key("DECLARED", dep.name)] = "1"

    def populate(self, name: str, scope: Scope, *, certain: bool, add: bool) -> None:
        """Make a declared dependency available, and with `add` walk its CMakeLists.txt."""
        if scope.get(key("POPULATED", name)) == "1":
            return
        scope.variables[key("POPULATED", name)] = "1"
        if dep := self.survey.declared.get(name):
            settings = (f"SOURCE_DIR_{name.upper()}", "FULLY_DISCONNECTED", "TRY_FIND_PACKAGE_MODE")
            override = not all(is_false(scope.get(f"FETCHCONTENT_{s}") or "") for s in settings)
            if certain and not (dep.may_be_installed or override or name in self.survey.local):
                self.survey.needed.add(name)
            folder = posixpath.join(folder_of(name), self.subdirs.get(name, ""))
            subdir = "" if name in self.subdirs else dep.source_subdir
        elif name in self.survey.local:
            folder = self.survey.local[name][0].source_dir or UNKNOWN
            subdir = self.survey.local[name][0].source_subdir
        else:
            return
        scope.variables[key("CACHE", f"{name}_SOURCE_DIR")] = posixpath.normpath(folder)
        path = posixpath.normpath(posixpath.join(folder, subdir, _LISTS))
        if add and self.read(path) is not None:
            is_certain = certain and (not dep or name in self.survey.needed)
            self.subdirectory(path, scope, certain=is_certain)
