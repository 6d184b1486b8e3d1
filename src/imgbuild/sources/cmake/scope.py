"""CMake's variables and conditions, where some values cannot be known without configuring."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from imgbuild.sources.cmake.syntax import Argument

UNKNOWN = "\0"  # Stands in a value for a part that is not known.
MAX_VALUE = 1 << 16

PROGRAMS = {"CMAKE_COMMAND": "cmake", "GIT_EXECUTABLE": "git", "Patch_EXECUTABLE": "patch"}

Truth = bool | None

_REFERENCE = re.compile(r"(?<!\\)\$(ENV|CACHE)?\{([^${}]*)\}")
_FALSE = re.compile(r"|0|OFF|NO|FALSE|N|IGNORE|(.*-)?NOTFOUND", re.IGNORECASE)
_TRUE = re.compile(r"ON|YES|TRUE|Y|[0-9]*[1-9][0-9]*", re.IGNORECASE)
_UNARY = ("DEFINED", "EXISTS", "COMMAND", "TARGET", "POLICY", "TEST", "IS_ABSOLUTE", "IS_DIRECTORY")
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUAL": operator.eq,
    "LESS": operator.lt,
    "GREATER": operator.gt,
    "LESS_EQUAL": operator.le,
    "GREATER_EQUAL": operator.ge,
}


def definitions(words: Sequence[str]) -> dict[str, str]:
    """The variables that a command line of CMake defines with -D."""
    joined = (f"-D{w}" if before == "-D" else w for before, w in pairwise(["", *words]))
    found = (re.fullmatch(r"-D([^:=]+)(?::\w+)?=(.*)", word, re.DOTALL) for word in joined)
    return {match[1]: match[2] for match in found if match}


@dataclass
class Scope:
    """A variable that was never set may yet be set from outside, so it is unknown, not empty.

    The environment is the build's own, so all of it is known, unless it is None.
    """

    variables: dict[str, str]
    env: Mapping[str, str] | None

    def copy(self) -> "Scope":
        return Scope(dict(self.variables), self.env)

    def join(self, branches: list["Scope"]) -> None:
        """Become what is left after one of some branches. A default set by only one stands."""
        for name in {name for branch in branches for name in branch.variables}:
            values = {b.variables[name] for b in branches if name in b.variables}
            self.variables[name] = values.pop() if len(values) == 1 else UNKNOWN

    def expand(self, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            if reference[1] == "ENV":
                return UNKNOWN if self.env is None else self.env.get(reference[2], "")
            return self.variables.get(reference[2], UNKNOWN)

        for _ in range(16):  # One round for each level of ${outer_${inner}}.
            text, count = _REFERENCE.subn(value, text)
            if len(text) > MAX_VALUE:
                break
            if not count:
                return re.sub(r"\\(.)", r"\1", text)
        return UNKNOWN

    def arguments(self, written: list[Argument]) -> list[Argument]:
        expanded = []
        for text, quoted in written:
            value = self.expand(text)
            items = [value] if quoted else filter(None, value.split(";"))
            expanded += [Argument(item, quoted) for item in items]
        return expanded

    def holds(self, condition: list[Argument]) -> Truth:
        # Each open parenthesis has a list. A closed one becomes a constant in the outer list.
        groups: list[list[Argument]] = [[]]
        for argument in self.arguments(condition):
            if argument == ("(", False):
                groups.append([])
            elif argument == (")", False) and len(groups) > 1:
                constant = {True: "1", False: "0", None: UNKNOWN}[self._logic(groups.pop())]
                groups[-1].append(Argument(constant))
            else:
                groups[-1].append(argument)
        return self._logic(groups[0])

    def _logic(self, words: list[Argument]) -> Truth:
        """CMake takes AND and OR from left to right, with equal rank."""
        truth: Truth = True
        joint = "AND"
        term: list[Argument] = []
        for word in [*words, Argument("AND")]:
            if word.quoted or word.text not in ("AND", "OR"):
                term.append(word)
                continue
            pair, decisive = (truth, self._term(term)), joint == "OR"
            truth = decisive if decisive in pair else None if None in pair else not decisive
            joint, term = word.text, []
        return truth

    def _term(self, words: list[Argument]) -> Truth:
        negated = words[:1] == [("NOT", False)]
        truth = self._test(words[negated:])
        return truth if truth is None else truth != negated

    def _test(self, words: list[Argument]) -> Truth:
        match words:
            case [word]:
                value = self._value(word)
                if UNKNOWN in value:
                    return None
                if word.quoted:
                    return bool(_TRUE.fullmatch(value))
                return not _FALSE.fullmatch(value)
            case [("DEFINED", False), (name, _)] if name.startswith("ENV{"):
                return None if self.env is None else name[4:-1] in self.env
            case [("DEFINED", False), (name, _)]:
                return True if UNKNOWN not in self.variables.get(name, UNKNOWN) else None
            case [left, (test, False), right] if left.text not in _UNARY:
                return _compare(self._value(left), test, self._value(right, literal=True))
        return None

    def _value(self, word: Argument, *, literal: bool = False) -> str:
        """A bare word names a variable, though on the right of a test it is mostly plain text."""
        if word.quoted or _TRUE.fullmatch(word.text) or _FALSE.fullmatch(word.text):
            return word.text
        is_text = literal or not word.text.replace("-", "_").isidentifier()
        return self.variables.get(word.text, word.text if is_text else UNKNOWN)


def _compare(left: str, test: str, right: str) -> Truth:
    if UNKNOWN in left + right:
        return None
    if test == "IN_LIST":
        return left in right.split(";")
    if test == "MATCHES" and re.fullmatch(r"[\w^$|.-]*", right):  # Too plain to run for long.
        return bool(re.search(right, left))
    if order := _ORDERS.get(test.removeprefix("STR").removeprefix("VERSION_")):
        if test.startswith("STR"):
            return order(left, right)
        return order(_number(left), _number(right))
    return None


def _number(text: str) -> list[int]:
    return ([int(part) for part in re.findall(r"[0-9]{1,9}", text)] + [0] * 4)[:4]
