"""CMake's branches, loops and calls. A branch that cannot be ruled out is taken, as not certain."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.reader.conditions import holds
from imgbuild.inputs.cmake.reader.scope import Scope, items, key
from imgbuild.inputs.cmake.reader.syntax import Argument, Command, by_keyword
from imgbuild.inputs.cmake.reader.values import UNKNOWN, UNSET, alternatives

MAX_STEPS = 200_000
MAX_NESTING = 80
MAX_RECURSION = 2

RUNNING = ("execute_process", "add_custom_command", "add_custom_target", "externalproject_add_step")
"""The commands that run other programs."""

# Prefixes of the commands that can lead to a declaration, and of those with other side effects.
_FETCHING = ("fetchcontent_", "externalproject_add", "include", "add_subdirectory", "cpm")
_OTHER_EFFECTS = ("file", "install", "option", "function", "macro", "find_", "cmake_language")
_PARENT_SCOPE = Argument("PARENT_SCOPE")


class Flow(ABC):
    """Interprets CMake's control flow. A subclass gives the other commands their meaning.

    A method's `certain` says whether every configure reaches that point.
    """

    def __init__(self) -> None:
        self.frames: list[Command] = []
        """The files and functions that are running."""
        self.routines: dict[str, list[tuple[Command, str]]] = {}
        """Every definition of each function and macro, with its folder."""
        self._returned: list[Scope] = []
        """The scope at each `return()` that the running file or function may have reached."""
        self._pure: dict[str, bool] = {}
        self._steps = 0
        self._nesting = 0

    @abstractmethod
    def execute(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Carry out a command that does not change the flow."""

    @abstractmethod
    def rule_out(self, commands: list[Command], scope: Scope) -> None:
        """Handle commands that no configure can reach."""

    @abstractmethod
    def cut_short(self, block: Command) -> None:
        """Handle a call that could declare a dependency, but was too deep to follow."""

    def unrolls(self, body: list[Command]) -> bool:
        """Return whether a loop is worth running once for each of its items."""
        return self._fetches(body)

    def run_frame(self, block: Command, scope: Scope, *, certain: bool) -> None:
        """Run a file, function or macro."""
        if sum(frame.where == block.where for frame in self.frames) >= MAX_RECURSION:
            if block.name != "include" and self._fetches(block.body):
                self.cut_short(block)
            return
        outer = self._returned
        if block.name != "macro":  # A macro's return() is its caller's.
            self._returned = []
        self.frames.append(block)
        ended = self._run(block.body, scope, certain=certain)
        self.frames.pop()
        if block.name != "macro":
            scope.join(self._returned if ended else [*self._returned, scope])
        self._returned = outer

    def call(self, name: str, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Call a function or macro. If several definitions may apply, join their results."""
        places = alternatives(scope.get(key("ROUTINE", name)) or UNKNOWN)
        definitions = self.routines[name]
        possible = [pair for pair in definitions if pair[0].where in places] or definitions
        outcomes = [scope.copy() for _ in possible]
        for (routine, folder), outcome in zip(possible, outcomes, strict=True):
            parameters = [argument.text for argument in routine.arguments[1:]]
            arguments = {f"ARGV{index}": word for index, word in enumerate(words)}
            arguments |= dict(zip(parameters, words, strict=False))
            arguments |= {"ARGV": ";".join(words), "ARGN": ";".join(words[len(parameters) :])}
            arguments["CMAKE_CURRENT_FUNCTION_LIST_DIR"] = folder
            inner = outcome if routine.name == "macro" else outcome.enter()
            inner.variables |= arguments
            results = self._results(routine, inner)
            if results is None or (results and UNKNOWN not in "".join(words)):
                self.run_frame(routine, inner, certain=certain and len(possible) == 1)
            else:
                inner.variables |= {key("PARENT", result): UNKNOWN for result in results}
            if routine.name == "macro":
                _restore(outcome, scope, list(arguments))
            else:
                outcome.leave(inner)
        scope.join(outcomes)

    def _results(self, routine: Command, scope: Scope) -> list[str] | None:
        """Return the variables that a function sets for its caller. None if it does more.

        With unknown arguments their values are unknown too, so the function need not run. That
        saves most of the walk.
        """
        if routine.name == "macro" or not self._is_pure(routine):
            return None
        returning = (c for c in _flattened(routine.body) if c.arguments[-1:] == [_PARENT_SCOPE])
        names = [scope.expand(command.arguments[0].text) for command in returning]
        return None if UNKNOWN in "".join(names) else names

    def _is_pure(self, routine: Command, depth: int = 0) -> bool:
        """Return whether a function, and all that it calls, only sets variables."""
        if depth > MAX_NESTING:
            return False
        if routine.where not in self._pure:
            self._pure[routine.where] = False  # For a function that calls itself.
            commands = list(_flattened(routine.body))
            called = [inner for c in commands for inner, _ in self.routines.get(c.name, ())]
            self._pure[routine.where] = not any(map(_has_effect, commands)) and all(
                inner.name == "function" and self._is_pure(inner, depth + 1) for inner in called
            )
        return self._pure[routine.where]

    def _run(self, commands: list[Command], scope: Scope, *, certain: bool) -> bool:
        """Run commands, and return whether they surely end in a `return()`."""
        returns = len(self._returned)
        self._nesting += 1
        try:
            for index, command in enumerate(commands):
                self._count(command)
                # After a `return()` that may have run, the remaining commands are no longer
                # certain.
                if self._step(command, scope, certain=certain and len(self._returned) == returns):
                    self.rule_out(commands[index + 1 :], scope)
                    return True
            return False
        finally:
            self._nesting -= 1

    def _count(self, command: Command) -> None:
        """Count a command, and raise if the walk has passed a limit."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise CheckFailed(f"{command.where}: over the limit of {MAX_STEPS:,} commands")
        if self._nesting > MAX_NESTING:
            raise CheckFailed(f"{command.where}: over the limit of {MAX_NESTING} blocks and calls")

    def _step(self, command: Command, scope: Scope, *, certain: bool) -> bool:
        """Run one command or block, and return whether it surely ends in a `return()`."""
        if command.name == "if":
            return self._branch(command, scope, certain=certain)
        words = scope.words(command.arguments) or [""]
        match [command.name, *words]:
            case ["return", _, *propagated]:
                scope.variables |= {key("PARENT", n): scope.get(n) or "" for n in propagated}
                self._returned.append(scope.copy())
                return True
            case ["function" | "macro", name, *_]:
                self._define(name.lower(), command, scope)
            case ["foreach" | "while", *_]:
                self._loop(command, words, scope, certain=certain)
            case ["block", *_]:
                return self._block(command, words, scope, certain=certain)
            case ["cmake_language", "CALL", name, *rest]:
                called = Command(name.lower(), [], command.file, command.line)
                self.execute(called, rest or [""], scope, certain=certain)
            case _:
                self.execute(command, words, scope, certain=certain)
        return False

    def _define(self, name: str, routine: Command, scope: Scope) -> None:
        folder = posixpath.dirname(scope.get("CMAKE_CURRENT_LIST_FILE") or UNKNOWN)
        others = [pair for pair in self.routines.get(name, ()) if pair[0].where != routine.where]
        self._pure.clear()
        self.routines[name] = [*others, (routine, folder)]
        scope.variables[key("ROUTINE", name)] = routine.where

    def _branch(self, command: Command, scope: Scope, *, certain: bool) -> bool:
        """Run each branch of an `if` that may be taken, and join their scopes.

        Return whether all of them end in a `return()`.
        """
        outcomes: list[Scope] = []
        tested: set[str] = set()
        decided = False
        for branch in (command, *command.otherwise):
            truth = not decided and (branch.name == "else" or holds(branch.arguments, scope))
            if truth is False:
                self.rule_out(branch.body, scope)
                continue
            tested.update(argument.text.strip("${}") for argument in branch.arguments)
            decided = truth is True
            certain = certain and decided
            inner = scope.copy()
            if not self._run(branch.body, inner, certain=certain):
                outcomes.append(inner)
        if not decided:
            outcomes.append(scope.copy())
        scope.join(outcomes, tested)
        return not outcomes

    def _block(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> bool:
        """Run a `block()`, and return whether it surely ends in a `return()`."""
        groups = by_keyword(words, ("SCOPE_FOR", "PROPAGATE"))
        if "VARIABLES" not in groups.get("SCOPE_FOR", ["VARIABLES"]):
            return self._run(command.body, scope, certain=certain)
        inner = scope.enter()
        ended = self._run(command.body, inner, certain=certain)
        scope.leave(inner)
        _restore(scope, inner, groups.get("PROPAGATE", []))
        return ended

    def _loop(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Run a loop once for each item, if the items are known and it is worth it.

        Otherwise run its body with the loop variable unknown, and mark what it changes as unknown.
        """
        before = scope.copy()
        loop_variables = words[:1] if command.name == "foreach" else []
        values = _loop_values(words, scope) if loop_variables else None
        jumps = any(inner.name in ("break", "continue") for inner in _flattened(command.body))
        if values is not None and not jumps and self.unrolls(command.body):
            for value in values:
                scope.variables[words[0]] = value
                if self._run(command.body, scope, certain=certain):
                    break
        else:
            # A second pass starts from whatever the first may have changed.
            for _ in range(2 if self._fetches(command.body) else 1):
                inner = scope.copy()
                inner.variables |= dict.fromkeys(loop_variables, UNKNOWN)
                self._run(command.body, inner, certain=False)
                changed = {name for name, _ in inner.variables.items() - scope.variables.items()}
                scope.join([scope.copy(), inner])
                scope.variables |= {name: UNKNOWN for name in changed if not name.endswith("}")}
        _restore(scope, before, loop_variables)

    def _fetches(self, commands: list[Command]) -> bool:
        """Return whether some commands, or the functions they call, can lead to a declaration."""
        names = (command.name for command in self.with_callees(commands))
        return any(name.startswith(_FETCHING) and name != "include_directories" for name in names)

    def with_callees(self, commands: list[Command]) -> Iterator[Command]:
        """Yield some commands, and those of every function that they can call."""
        seen: set[str] = set()
        pending = [commands]
        while pending:
            for command in _flattened(pending.pop()):
                yield command
                if command.name not in seen:
                    seen.add(command.name)
                    pending += [routine.body for routine, _ in self.routines.get(command.name, ())]


def _flattened(commands: list[Command]) -> Iterator[Command]:
    """Yield some commands, and all the commands in their blocks."""
    for command in commands:
        yield command
        yield from _flattened(command.body + command.otherwise)


def _has_effect(command: Command) -> bool:
    is_global = (a.text.startswith(("CACHE", "ENV{", "PROPAGATE")) for a in command.arguments)
    return command.name.startswith((*_FETCHING, *RUNNING, *_OTHER_EFFECTS)) or any(is_global)


def _restore(scope: Scope, source: Scope, names: list[str]) -> None:
    """Give some variables the values that they have in `source`, or unset them."""
    for name in names:
        if name in source.variables:
            scope.variables[name] = source.variables[name]
        else:
            scope.variables.pop(name, None)


def _loop_values(words: list[str], scope: Scope) -> list[str] | None:
    """Return the items of a `foreach`, or None unless all are known."""
    values = words[1:]
    if {"RANGE", "ZIP_LISTS"} & set(values):
        return None
    if values[:1] == ["IN"]:
        groups = by_keyword(values[1:], ("LISTS", "ITEMS"))
        lists = (scope.expand(f"${{{name}}}") for name in groups.get("LISTS", ()))
        values = [*items(";".join(lists)), *groups.get("ITEMS", ())]
    return None if any(UNKNOWN in value or UNSET in value for value in values) else values
