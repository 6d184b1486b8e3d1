"""CMake's variables, where some values cannot be known without configuring."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from imgbuild.inputs.cmake.reader.syntax import Argument
from imgbuild.inputs.cmake.reader.values import UNKNOWN, UNSET, either

MAX_VALUE = 1 << 16

Exists = Callable[[str], bool | None]
"""Whether there is a file at a path, if that is known."""

PROGRAMS = {"CMAKE_COMMAND": "cmake", "GIT_EXECUTABLE": "git", "Patch_EXECUTABLE": "patch"}

_PIECE = re.compile(r"\\.|\$(?:ENV|CACHE)?\{|\}|[^\\$}]+|.", re.DOTALL)
_SEPARATOR = re.compile(r"(?<!\\);")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\;": "\\;"}


def definitions(words: Sequence[str]) -> dict[str, str]:
    """Return the variables that a command line of CMake defines with -D."""
    joined = (f"-D{w}" if before == "-D" else w for before, w in pairwise(["", *words]))
    matches = (re.fullmatch(r"-D([^:=]+)(?::\w+)?=(.*)", word, re.DOTALL) for word in joined)
    return {match[1]: match[2] for match in matches if match}


def items(value: str) -> list[str]:
    """Split a CMake list into its items, without the empty ones."""
    return [item.replace("\\;", ";") for item in _SEPARATOR.split(value) if item]


def key(kind: str, name: str) -> str:
    """Return the key under which a scope keeps a special entry, such as CACHE{NAME} or ENV{NAME}.

    The reader keeps its own state in the same way: PARENT, ROUTINE, DECLARED and POPULATED.
    """
    return f"{kind}{{{name}}}"


@dataclass
class Scope:
    """The variables at one point of a walk.

    A variable that was never set may yet be set from outside, so it is unknown, not empty.
    """

    variables: dict[str, str]
    knows_env: bool = True
    """Whether a variable of the environment that is not here is unset."""
    exists: Exists | None = None
    never_set: str = UNKNOWN
    """What a reference to a variable that was never set expands to."""

    def copy(self) -> "Scope":
        return Scope(dict(self.variables), self.knows_env, self.exists)

    def get(self, name: str) -> str | None:
        """Return the value of a plain variable, or else of the cache variable of that name."""
        value = self.variables.get(name)
        cached = self.variables.get(key("CACHE", name))
        if value is None or cached is None:
            return cached if value is None else value
        return either([value, cached]) if UNSET in value else value

    def join(self, branches: list["Scope"], tested: Collection[str] = ()) -> None:
        """Merge the scopes of alternative branches into this one.

        `tested` holds the names in the branches' conditions. If a branch sets such a variable
        because it was unset, that value is taken as its default.
        """
        if not branches:
            return
        first, *others = (branch.variables for branch in branches)
        joined = dict(first)
        for name in {name for other in others for name, _ in first.items() ^ other.items()}:
            values = [branch.variables.get(name, UNSET) for branch in branches]
            if name.removeprefix("CACHE{").removesuffix("}") in tested and not self.get(name):
                values = [value for value in values if value != UNSET]
            joined[name] = either(values)
        self.variables = joined

    def enter(self) -> "Scope":
        """Return a new scope for a function or a subdirectory."""
        kept = {n: value for n, value in self.variables.items() if not n.startswith("PARENT{")}
        return Scope(kept, self.knows_env, self.exists)

    def leave(self, inner: "Scope") -> None:
        """Copy back the global variables, and those that the inner scope set for its parent."""
        for name, value in inner.variables.items():
            if name.startswith("PARENT{"):
                variable = name.removeprefix("PARENT{").removesuffix("}")
                before = [self.variables.get(variable, UNSET)] if UNSET in value else []
                self.variables[variable] = either([value, *before])
            elif name.endswith("}"):
                self.variables[name] = value

    def expand(self, text: str) -> str:
        """Return a text with its escapes and variable references replaced."""
        if "$" not in text and "\\" not in text:
            return text
        # The stack has an entry for each reference that is still open, starting with its "${".
        stack = [""]
        for piece in _PIECE.findall(text):
            if piece.startswith("$") and piece.endswith("{"):
                stack.append(piece)
            elif piece == "}" and len(stack) > 1:
                value = self._reference(stack.pop())
                stack[-1] += value
            else:
                stack[-1] += _ESCAPES.get(piece, piece[1:]) if piece[0] == "\\" else piece
            if len(stack[-1]) > MAX_VALUE:
                return UNKNOWN
        return "".join(stack)

    def arguments(self, written: list[Argument]) -> list[Argument]:
        """Expand a command's arguments, and split each unquoted one into its list items."""
        expanded = []
        for text, quoted in written:
            value = self.expand(text)
            expanded += [Argument(item, quoted) for item in ([value] if quoted else items(value))]
        return expanded

    def words(self, written: list[Argument]) -> list[str]:
        return [argument.text for argument in self.arguments(written)]

    def _reference(self, opened: str) -> str:
        """Return the value of a reference, which is given without its closing brace."""
        kind, _, name = opened[1:].partition("{")
        value = self.variables.get(key(kind, name)) if kind else self.get(name)
        if value is None:
            if UNKNOWN in name:
                return UNKNOWN
            return "" if kind == "ENV" and self.knows_env else self.never_set
        return value
