"""Values that are not wholly known without configuring.

The marks are control characters inside the text, so they survive `set()` and concatenation.
"""

import re
from collections.abc import Iterable

UNKNOWN = "\0"
"""Stands for a part of a value that is not known. The encoding of a choice also contains it."""
UNSET = "\5"
"""The alternative of a choice in which the variable was never set."""
MAX_ALTERNATIVES = 8

# A choice between values is written as UNKNOWN, \1, the alternatives joined by _OR, and \2.
_CHOICE = re.compile("\0\1([^\0\2]*)\2")
_OR = "\3"
_SEMICOLON = "\4"  # So that a choice stays one item of a list.


def either(values: Iterable[str]) -> str:
    """Return a value that stands for any one of several. It is UNKNOWN if there are too many."""
    distinct = set(values)
    if len(distinct) == 1:
        return distinct.pop()
    choices = {choice for value in distinct for choice in alternatives(value)}
    if len(choices) > MAX_ALTERNATIVES or any(UNKNOWN in choice for choice in choices):
        return UNKNOWN
    return "\0\1" + _OR.join(sorted(choices)).replace(";", _SEMICOLON) + "\2"


def alternatives(value: str) -> list[str]:
    """Return all that a value may be. Each alternative may still hold UNKNOWN."""
    if UNKNOWN not in value:
        return [value]
    texts = [""]
    for index, part in enumerate(_CHOICE.split(value)):
        choices = part.replace(_SEMICOLON, ";").split(_OR) if index % 2 else [part]
        texts = [text + choice for text in texts for choice in choices]
        if len(texts) > MAX_ALTERNATIVES:
            return [UNKNOWN]
    return texts


def if_set(value: str) -> str | None:
    """Return the only value that an argument can have when it is set, or None if unknown."""
    choices = set(alternatives(value)) - {UNSET}
    text = choices.pop() if len(choices) == 1 else UNKNOWN
    return None if UNKNOWN in text or UNSET in text else text


def with_gaps(value: str) -> str:
    """Return a value with UNKNOWN for each part that may differ, and with no other mark."""
    return _CHOICE.sub(lambda choice: if_set(choice[0]) or UNKNOWN, value).replace(UNSET, "")


def shown(value: str) -> str:
    """Return a value for a message, with `?` for an unknown part and `{a|b}` for a choice."""
    text = _CHOICE.sub(lambda choice: "{" + choice[1].replace(_OR, "|") + "}", value)
    return text.replace(UNKNOWN, "?").replace(UNSET, "").replace(_SEMICOLON, ";")
