"""`{drop: X}` and `{keep: all}`: list entries that edit the inherited list, not replace it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node
from imgbuild.recipe.workspace import beside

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


def drop_patch(patches: list[Node], entry: Node) -> list[Node]:
    """Return the patches without the one that a `drop` entry names."""
    name = entry.fields["drop"].value
    if not isinstance(name, str):
        raise BadInput(f"{entry.where}: 'drop' takes the name or path of one patch")
    files = [patch.nearest("file") for patch in patches]
    matches = _patches_named(files, name, entry.file)
    if not matches:
        advice = did_you_mean(name, {PurePosixPath(str(file.value)).stem for file in files})
        raise BadInput(f"{entry.where}: there is no patch '{name}' to drop", advice)
    if len(matches) > 1:
        message = f"{entry.where}: '{name}' could be {' or '.join(sorted(matches))}"
        raise BadInput(message, "Give the path of the one to drop.")
    return [
        patch for patch, file in zip(patches, files, strict=True) if str(file.value) not in matches
    ]


def _patches_named(files: list[Node], name: str, dropping_file: str) -> set[str]:
    """Return the paths of the patches that a `drop` names.

    The first of these readings that matches wins: a path from the file that has the `drop`, a path
    from the file that added the patch, or the end of a path, with or without its extension.
    """
    paths = {str(file.value) for file in files}
    as_added = {beside(file.file, name) for file in files if beside(file.file, name) == file.value}
    by_suffix = {
        path
        for path in paths
        if any(f"/{whole}".endswith(f"/{name}") for whole in (path, path.rpartition(".")[0]))
    }
    return paths & {beside(dropping_file, name)} or as_added or by_suffix
