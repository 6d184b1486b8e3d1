"""Interprets a script that a PATCH_COMMAND runs with `cmake -P`. Unknown commands are refused."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.reader.conditions import holds
from imgbuild.inputs.cmake.reader.scope import PROGRAMS, Scope, definitions
from imgbuild.inputs.cmake.reader.syntax import Command, by_keyword, parse
from imgbuild.inputs.cmake.reader.values import UNKNOWN

Program = Callable[[Sequence[str], str], bool]
"""Carries out a command line in a folder, and returns whether it succeeded."""

_NO_EFFECT = ("cmake_minimum_required", "cmake_policy")
_OUTPUTS = ("OUTPUT_VARIABLE", "ERROR_VARIABLE")
# The keywords of `execute_process`.
_KEYWORDS = ["COMMAND", "WORKING_DIRECTORY", "RESULT_VARIABLE", "INPUT_FILE", *_OUTPUTS]
_KEYWORDS += ["OUTPUT_QUIET", "ERROR_QUIET", "COMMAND_ECHO", "COMMAND_ERROR_IS_FATAL", "TIMEOUT"]
_KEYWORDS += ["OUTPUT_STRIP_TRAILING_WHITESPACE", "ERROR_STRIP_TRAILING_WHITESPACE"]


class NotUnderstood(CheckFailed):
    """A command whose effect cannot be determined without running it."""


def run_script(
    text: str, path: str, shown: str, options: Sequence[str], folder: str, program: Program
) -> bool:
    """Interpret a script in a folder, and return whether it succeeds.

    `shown` is its name in messages, and `options` are the words before -P.
    """
    variables = PROGRAMS | definitions(options)
    variables["CMAKE_CURRENT_LIST_DIR"] = posixpath.dirname(path)
    for kind in ("SOURCE", "BINARY", "CURRENT_SOURCE", "CURRENT_BINARY"):
        variables[f"CMAKE_{kind}_DIR"] = folder
    scope = Scope(variables, knows_env=False)
    return _Script(scope, folder, program).run(parse(text, shown)) is not False


@dataclass(frozen=True)
class _Script:
    """A running script. Each method returns an outcome as `run` does."""

    scope: Scope
    folder: str
    program: Program

    def run(self, commands: list[Command]) -> bool | None:
        """Run commands. Return True after `return()`, False after a fatal error, else None."""
        for command in commands:
            if (outcome := self._command(command)) is not None:
                return outcome
        return None

    def _command(self, command: Command) -> bool | None:
        words = self.scope.words(command.arguments)
        match [command.name, *words]:
            case ["if", *_]:
                return self._branch(command)
            case ["return"]:
                return True
            case ["message", *text]:
                return False if text[:1] in (["FATAL_ERROR"], ["SEND_ERROR"]) else None
            case ["execute_process", "COMMAND", *_] if words.count("COMMAND") == 1:
                return self._process(by_keyword(words, _KEYWORDS))
            case ["foreach", name, *items] if not {"IN", "RANGE"} & set(items):
                return self._loop(name, items, command.body)
            case ["set", name, *values] if "CACHE" not in values and "{" not in name:
                self.scope.variables[name] = ";".join(values)
            case ["find_package", "Git" | "Patch", *_]:
                pass
            case [name, *_] if name not in _NO_EFFECT:
                raise NotUnderstood(f"{command.where}: this {name}() is not supported")
        return None

    def _branch(self, command: Command) -> bool | None:
        for branch in (command, *command.otherwise):
            truth = branch.name == "else" or holds(branch.arguments, self.scope)
            if truth is None:
                raise NotUnderstood(f"{branch.where}: this condition cannot be determined")
            if truth:
                return self.run(branch.body)
        return None

    def _loop(self, name: str, items: list[str], body: list[Command]) -> bool | None:
        for item in items:
            self.scope.variables[name] = item
            if (outcome := self.run(body)) is not None:
                return outcome
        return None

    def _process(self, arguments: dict[str, list[str]]) -> bool | None:
        """Carry out an `execute_process()`, and set its result variables."""
        words = arguments["COMMAND"] + [f"<{file}" for file in arguments.get("INPUT_FILE", ())]
        folder = posixpath.join(self.folder, *arguments.get("WORKING_DIRECTORY", ()))
        succeeded = self.program(words, posixpath.normpath(folder))
        for name in arguments.get("RESULT_VARIABLE", ()):
            self.scope.variables[name] = "0" if succeeded else "1"
        for keyword in _OUTPUTS:
            self.scope.variables |= dict.fromkeys(arguments.get(keyword, ()), UNKNOWN)
        return False if not succeeded and "COMMAND_ERROR_IS_FATAL" in arguments else None
