"""`{drop: X}` and `{keep: all}`, which make a list edit the inherited one and not replace it."""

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
    entries = node.value if isinstance(node.value, list) else []
    return any(is_drop(entry) or entry.plain() == _KEEP for entry in entries)


def edit_list(below: Node | None, entries: list[Node], *, can_wait: bool) -> list[Node]:
    """The inherited list, with the drops in `entries` removed and the other entries added.

    With `can_wait`, a `drop` or `keep` is left in place until the builder's default is merged.
    """
    result = list(below.value) if below and isinstance(below.value, list) else []
    can_wait = can_wait and (below is None or is_edit(below))
    for entry in entries:
        if entry.plain() == _KEEP and not can_wait:
            continue
        kept = _without(result, entry) if is_drop(entry) else None
        if kept is not None and len(kept) < len(result):
            result = kept
        elif kept is None or can_wait:
            result.append(entry)
        else:
            raise _nothing_to_drop(result, entry)
    return result


def _without(entries: list[Node], drop: Node) -> list[Node]:
    wanted = drop.fields["drop"].plain()
    if not wanted or isinstance(wanted, list):
        raise BadInput(f"{drop.where}: 'drop' takes one entry of the inherited list")

    def is_named(entry: Node) -> bool:
        if isinstance(wanted, dict):
            return bool(entry.fields) and wanted.items() <= entry.plain().items()
        return wanted in _names(entry)

    named = [entry for entry in entries if entry.plain() == wanted]
    named = named or [e for e in entries if not is_drop(e) and e.plain() != _KEEP and is_named(e)]
    if any(entry.plain() != named[0].plain() for entry in named):
        places = " or ".join(entry.where for entry in named)
        message = f"{drop.where}: '{wanted}' could be the entry at {places}"
        raise BadInput(message, "Write out the whole of the one to drop.")
    return [entry for entry in entries if entry not in named]


def _names(entry: Node) -> Iterator[str]:
    """A mapping matches any of its values, and a requirement matches its package name."""
    if isinstance(entry.value, str):
        yield entry.value
        if package := _PACKAGE.match(entry.value):
            yield package[0]
    yield from (node.value for node in entry.fields.values() if isinstance(node.value, str))


def _nothing_to_drop(entries: list[Node], drop: Node) -> BadInput:
    wanted = drop.fields["drop"].plain()
    advice = did_you_mean(str(wanted), {name for entry in entries for name in _names(entry)})
    return BadInput(f"{drop.where}: the inherited list has no '{wanted}' to drop", advice)


def drop_patch(patches: list[Node], entry: Node) -> list[Node]:
    name = entry.fields["drop"].value
    if not isinstance(name, str):
        raise BadInput(f"{entry.where}: 'drop' takes the name or path of one patch")
    files = [patch.nearest("file") for patch in patches]
    named = _patches_named(files, name, entry.file)
    if not named:
        advice = did_you_mean(name, {PurePosixPath(str(file.value)).stem for file in files})
        raise BadInput(f"{entry.where}: there is no patch '{name}' to drop", advice)
    if len(named) > 1:
        message = f"{entry.where}: '{name}' could be {' or '.join(sorted(named))}"
        raise BadInput(message, "Give the path of the one to drop.")
    return [
        patch for patch, file in zip(patches, files, strict=True) if str(file.value) not in named
    ]


def _patches_named(files: list[Node], name: str, dropping: str) -> set[str]:
    """The patches that `drop` names: by a path from either file, or else by the end of one."""
    paths = {str(file.value) for file in files}
    as_added = {beside(file.file, name) for file in files if beside(file.file, name) == file.value}
    ends = {
        path
        for path in paths
        if any(f"/{whole}".endswith(f"/{name}") for whole in (path, path.rpartition(".")[0]))
    }
    return paths & {beside(dropping, name)} or as_added or ends
