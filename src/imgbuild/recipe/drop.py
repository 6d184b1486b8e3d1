"""`{drop: X}` and `{keep: all}`: list entries that edit the inherited list, not replace it."""

import re
from collections.abc import Iterator

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node

_KEEP = {"keep": "all"}
# The name of a package that has a version or extras after it.
_PACKAGE = re.compile(r"[\w.+-]+?(?=\s*[=<>~!\[;@]|$)")


def is_drop(entry: Node) -> bool:
    return list(entry.fields) == ["drop"]


def is_edit(node: Node) -> bool:
    """Return whether a node is a list with a `drop` or `keep` entry."""
    entries = node.value if isinstance(node.value, list) else []
    return any(is_drop(entry) or entry.plain() == _KEEP for entry in entries)


def edit_list(inherited: Node | None, entries: list[Node], *, may_defer: bool) -> list[Node]:
    """Return the inherited list, with the drops in `entries` removed and the other entries added.

    With `may_defer`, a `keep`, or a `drop` that matches nothing, stays in the result. It is applied
    later, when the list is merged over the builder's default.
    """
    result = list(inherited.value) if inherited and isinstance(inherited.value, list) else []
    # An inherited list with no edits replaces the builder's default, so nothing is left to wait
    # for.
    may_defer = may_defer and (inherited is None or is_edit(inherited))
    for entry in entries:
        if entry.plain() == _KEEP and not may_defer:
            continue
        remaining = _without(result, entry) if is_drop(entry) else None
        if remaining is not None and len(remaining) < len(result):
            result = remaining
        elif remaining is None or may_defer:
            result.append(entry)
        else:
            raise _nothing_to_drop(result, entry)
    return result


def _without(entries: list[Node], drop: Node) -> list[Node]:
    """Return the entries that a `drop` does not match. An exact match wins over a partial one."""
    target = drop.fields["drop"].plain()
    if not target or isinstance(target, list):
        raise BadInput(f"{drop.where}: 'drop' takes one entry of the inherited list")

    def matches_partly(entry: Node) -> bool:
        if isinstance(target, dict):
            return bool(entry.fields) and target.items() <= entry.plain().items()
        return target in _names(entry)

    matches = [entry for entry in entries if entry.plain() == target]
    ordinary = (entry for entry in entries if not is_drop(entry) and entry.plain() != _KEEP)
    matches = matches or [entry for entry in ordinary if matches_partly(entry)]
    if any(entry.plain() != matches[0].plain() for entry in matches):
        places = " or ".join(entry.where for entry in matches)
        message = f"{drop.where}: '{target}' could be the entry at {places}"
        raise BadInput(message, "Write out the whole of the one to drop.")
    return [entry for entry in entries if entry not in matches]


def _names(entry: Node) -> Iterator[str]:
    """Yield the names by which `drop` finds an entry: its text, package name or mapping values."""
    if isinstance(entry.value, str):
        yield entry.value
        if package := _PACKAGE.match(entry.value):
            yield package[0]
    yield from (node.value for node in entry.fields.values() if isinstance(node.value, str))


def _nothing_to_drop(entries: list[Node], drop: Node) -> BadInput:
    target = drop.fields["drop"].plain()
    advice = did_you_mean(str(target), {name for entry in entries for name in _names(entry)})
    return BadInput(f"{drop.where}: the inherited list has no '{target}' to drop", advice)
