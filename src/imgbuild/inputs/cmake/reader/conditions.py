"""The conditions of `if()`, which are true, false or not known."""

import operator
import re
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from imgbuild.inputs.cmake.reader.scope import Scope
from imgbuild.inputs.cmake.reader.syntax import Argument
from imgbuild.inputs.cmake.reader.values import UNKNOWN, UNSET, alternatives

Truth = bool | None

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


def holds(condition: list[Argument], scope: Scope) -> Truth:
    """Return whether a condition is true, or None if that is not known."""
    # Each open parenthesis has a list. A closed one becomes a constant in the outer list.
    groups: list[list[Argument]] = [[]]
    for argument in scope.arguments(condition):
        if argument == ("(", False):
            groups.append([])
        elif argument == (")", False) and len(groups) > 1:
            constant = {True: "1", False: "0", None: UNKNOWN}[_logic(groups.pop(), scope)]
            groups[-1].append(Argument(constant))
        else:
            groups[-1].append(argument)
    return _logic(groups[0], scope)


def is_false(constant: str) -> bool:
    return bool(_FALSE.fullmatch(constant))


def version(text: str) -> list[int]:
    """Return a version as four numbers, for comparing."""
    return ([int(part) for part in re.findall(r"[0-9]{1,9}", text)] + [0] * 4)[:4]


def _logic(words: list[Argument], scope: Scope) -> Truth:
    """Evaluate terms that are joined by AND and OR.

    CMake takes them from left to right, with equal precedence.
    """
    truth: Truth = True
    connective = "AND"
    term: list[Argument] = []
    for word in [*words, Argument("AND")]:
        if word.quoted or word.text not in ("AND", "OR"):
            term.append(word)
            continue
        pair = (truth, _term(term, scope))
        decisive = connective == "OR"
        # One true side decides an OR, and one false side an AND, even if the other is unknown.
        truth = decisive if decisive in pair else None if None in pair else not decisive
        connective = word.text
        term = []
    return truth


def _term(words: list[Argument], scope: Scope) -> Truth:
    """Evaluate a test that may start with NOT."""
    if words[:1] != [("NOT", False)]:
        return _test(words, scope)
    truth = _test(words[1:], scope)
    return None if truth is None else not truth


def _test(words: list[Argument], scope: Scope) -> Truth:
    """Evaluate a single value, or a unary or binary test."""
    match words:
        case [word]:
            return _agreed(_truth(value, quoted=word.quoted) for value in _values(word, scope))
        case [("DEFINED", False), (name, _)]:
            value = scope.get(name)
            if value is None:
                return False if name.startswith("ENV{") and scope.knows_env else None
            return None if UNKNOWN in value else True
        case [("EXISTS", False), (path, _)] if scope.exists and UNKNOWN not in path:
            return scope.exists(path)
        case [left, (test, False), right] if left.text not in _UNARY:
            pairs = product(_values(left, scope), _values(right, scope, literal=test != "IN_LIST"))
            return _agreed(_compare(first, test, second) for first, second in pairs)
    return None


def _agreed(truths: Iterable[Truth]) -> Truth:
    """Return the result that all the alternatives share, or None if they differ."""
    distinct = set(truths)
    return distinct.pop() if len(distinct) == 1 else None


def _truth(value: str, *, quoted: bool) -> Truth:
    if UNKNOWN in value:
        return None
    return bool(_TRUE.fullmatch(value)) if quoted else not is_false(value)


def _values(word: Argument, scope: Scope, *, literal: bool = False) -> list[str]:
    """Return the values that a word may stand for.

    A bare word names a variable, which is unknown if it was never set. With `literal`, such a word
    is plain text instead, as it mostly is on the right of a test.
    """
    value = None
    if not (word.quoted or _TRUE.fullmatch(word.text) or is_false(word.text)):
        value = scope.get(word.text)
        literal = literal or word.text == scope.get("CMAKE_PROJECT_NAME")
        if value is None and not literal and word.text.replace("-", "_").isidentifier():
            value = UNKNOWN
    return [text.replace(UNSET, "") for text in alternatives(word.text if value is None else value)]


def _compare(left: str, test: str, right: str) -> Truth:
    if UNKNOWN in left + right:
        return None
    if test == "IN_LIST":
        return left in right.split(";")
    # Only a pattern that is too simple to backtrack for long is evaluated.
    if test == "MATCHES" and re.fullmatch(r"[\w^$|.-]*", right):
        return bool(re.search(right, left))
    if order := _ORDERS.get(test.removeprefix("STR").removeprefix("VERSION_")):
        if test.startswith("STR"):
            return order(left, right)
        return order(version(left), version(right))
    return None
