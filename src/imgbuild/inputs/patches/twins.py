"""Finds the twins of a place in a file: similar text, which a patch could be mistaken to mean."""

import re
from collections import Counter
from collections.abc import Iterator

DEFINITION = re.compile(rb"(class|struct|def|async def) \w|[\w:<>*& ]+ [*&]?[\w:]+\(")
"""Matches a line that starts a class or function."""
_WORD = re.compile(rb"\w+")
_NAME = re.compile(rb"[^(:=]*[(:=]?")
_OPENING = re.compile(rb"[ \t]*(?=[A-Za-z_$])")
_STATEMENT = re.compile(rb"(return|raise|assert|await|yield|if|elif|else|while|for|with)\b")
_SLACK = 2
"""How many lines upstream may have put into a place that is still recognised."""
_DISTINCTIVE = 8
"""Text with this many different words is not in a file by chance."""


def is_under(lines: list[bytes], start: int, heading: bytes) -> bool:
    """Return whether a line is in the function or class that a hunk's `@@` line names.

    Only the name counts, since arguments change. Git leaves out a heading's indent.
    """
    name = _NAME.findall(heading)[0]
    return bool(name) and any(line.startswith(name) for line in _enclosing(lines, start))


def scope_of(lines: list[bytes], start: int) -> tuple[bytes, ...]:
    """Return the names of the functions and classes that a line is in."""
    return tuple(
        _NAME.findall(line)[0]
        for line in _enclosing(lines, start)
        if DEFINITION.match(line) and not _STATEMENT.match(line)
    )


def _enclosing(lines: list[bytes], start: int) -> Iterator[bytes]:
    """Yield the lines above one that are each indented less than the last, without their indent."""
    depth = None
    for line in reversed(lines[:start]):
        if (opening := _OPENING.match(line)) and (depth is None or opening.end() < depth):
            depth = opening.end()
            yield line[depth:]
            if not depth:
                return


def near_twins(lines: list[bytes], wanted: list[bytes]) -> list[int]:
    """Return the places where most of the `wanted` lines occur together.

    That means all but one, or all but a quarter.
    """
    needed = Counter(line.strip() for line in wanted if _WORD.search(line))
    total = needed.total()
    enough = max(total - max(total // 4, 1), 1)
    hits = [(at, text) for at, text in enumerate(map(bytes.strip, lines)) if text in needed]
    height = len(wanted) + _SLACK
    starts = []
    for index, (start, _) in enumerate(hits):
        near = [text for at, text in hits[index : index + height] if at < start + height]
        if len(near) >= enough and (Counter(near) & needed).total() >= enough:
            starts.append(start)
    return starts


def reworded(lines: list[bytes], text: bytes) -> list[int]:
    """Return the lines at which a text may occur in other words.

    That means half of its words together for a short text, and two thirds for a long one.
    """
    wanted = _WORD.findall(text)
    needed = set(wanted)
    enough = max(len(needed) - max(len(needed) // 3, 2), (len(needed) + 1) // 2)
    words = [(at, word) for at, line in enumerate(lines) for word in _WORD.findall(line)]
    width = len(wanted) + _SLACK
    return [
        at
        for index, (at, word) in enumerate(words)
        if word in needed
        and len(needed.intersection(near for _, near in words[index : index + width])) >= enough
    ]


def weak_evidence(old: bytes, new: bytes) -> str:
    """Return why finding `new` with no context would not prove that `old` was replaced, or ""."""
    if new.strip() in old:
        return "that is only a part of the old text, and the rest may have been reworded"
    words = set(_WORD.findall(new))
    if len(words) < _DISTINCTIVE and words.isdisjoint(_WORD.findall(old)):
        return "that is too short to show that it is the same place"
    return ""
