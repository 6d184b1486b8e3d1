"""How a file is laid over the one that it extends."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imgbuild.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node
from imgbuild.recipe.workspace import beside

_PATCH_LISTS = ("sources.*.patches", "sources.*.deps.*.patches", "overlay.packages.*.patches")
_PINS = ("sources.*", "sources.*.deps.*")
_URLS = ("sources.*.url", "sources.*.merge.*.url", "sources.*.deps.*.url")


def is_local(url: str) -> bool:
    """Whether git takes a URL for a path: it has no colon before its first slash."""
    return not re.match(r"[^/]*:", url)


def anchor_paths(root: Node) -> Node:
    """Turn each path that is relative to this file into a name in the workspace."""
    for pattern in _PATCH_LISTS:
        root = at(root, f"{pattern}.*", _patch_entry)
    for pattern in _URLS:
        root = at(root, pattern, lambda url: _anchor(url) if is_local(str(url.value)) else url)
    return at(root, "apt.key", _anchor)


def merge(below: Node | None, above: Node, path: tuple[str, ...] = ()) -> Node:
    """Mappings merge by key, patches add up, and all else is replaced."""
    if above.value is None:
        removed = below.removes if below and below.value is None else below
        return replace(above, removes=above.removes or removed)
    if isinstance(above.value, dict):
        inherited = _inherited(below, above, path) if below else {}
        own = {k: merge(inherited.get(k), node, (*path, k)) for k, node in above.value.items()}
        return replace(above, value=inherited | own, blanks=_blanks(below, above))
    if isinstance(above.value, list) and any(_fits(path, pattern) for pattern in _PATCH_LISTS):
        patches = below.value if below and isinstance(below.value, list) else []
        for entry in above.value:
            patches = _drop(patches, entry) if list(entry.fields) == ["drop"] else [*patches, entry]
        return replace(above, value=patches, blanks=_blanks(below, above))
    return above


def _blanks(below: Node | None, above: Node) -> tuple[Node, ...]:
    return (*below.blanks, *above.blanks) if below else above.blanks


def _inherited(below: Node, above: Node, path: tuple[str, ...]) -> dict[str, Node]:
    if isinstance(below.value, str) and _fits(path, "sources.*.build"):
        return {"with": below}
    outdated = _outdated(below, above) if any(_fits(path, pin) for pin in _PINS) else ()
    null = Node(None, above.file, above.line)
    return {k: merge(node, null) if k in outdated else node for k, node in below.fields.items()}


def _outdated(below: Node, above: Node) -> tuple[str, ...]:
    """A commit stands for the ref that it was given with, and a tree for its commit."""
    old = {key: node.value for key, node in below.fields.items()}
    new = {key: node.value for key, node in above.fields.items()}
    moved = {key for key in new if old.get(key) not in (None, new[key])}
    if "commit" in new:
        return ("tree",) if moved & {"commit", "ref"} else ()
    if new.get("ref") and (new["ref"] != old.get("ref") or "url" in moved):
        return ("commit", "tree") if old.get("commit") or old.get("ref") else ()
    return ()


def _drop(patches: list[Node], entry: Node) -> list[Node]:
    name = entry.fields["drop"].value
    if not isinstance(name, str):
        raise BadInput(f"{entry.where}: 'drop' takes the name or path of one patch")
    files = [patch.nearest("file") for patch in patches]
    named = _named(files, name, entry.file)
    if not named:
        advice = did_you_mean(name, {PurePosixPath(str(file.value)).stem for file in files})
        raise BadInput(f"{entry.where}: there is no patch '{name}' to drop", advice)
    if len(named) > 1:
        message = f"{entry.where}: '{name}' could be {' or '.join(sorted(named))}"
        raise BadInput(message, "Give the path of the one to drop.")
    return [
        patch for patch, file in zip(patches, files, strict=True) if str(file.value) not in named
    ]


def _named(files: list[Node], name: str, dropping: str) -> set[str]:
    """The patches that `drop` names: by a path from either file, or else by the end of one."""
    paths = {str(file.value) for file in files}
    as_added = {beside(file.file, name) for file in files if beside(file.file, name) == file.value}
    ends = {
        path
        for path in paths
        if any(f"/{whole}".endswith(f"/{name}") for whole in (path, path.rpartition(".")[0]))
    }
    return paths & {beside(dropping, name)} or as_added or ends


def _patch_entry(entry: Node) -> Node:
    if isinstance(entry.value, str):
        entry = replace(entry, value={"file": entry})
    return at(entry, "file", _anchor)


def _anchor(node: Node) -> Node:
    if not isinstance(node.value, str) or not node.value or node.value.startswith("-"):
        return node
    path = str(Path.home() / node.value[2:]) if node.value.startswith("~/") else node.value
    return replace(node, value=beside(node.file, path))


def _fits(path: tuple[str, ...], pattern: str) -> bool:
    keys = pattern.split(".")
    return len(keys) == len(path) and all(k in ("*", p) for k, p in zip(keys, path, strict=True))


def at(node: Node, pattern: str, change: Callable[[Node], Node]) -> Node:
    """Change each node that a dotted pattern leads to."""
    if not pattern:
        return change(node)
    key, _, rest = pattern.partition(".")
    if isinstance(node.value, list) and key == "*":
        return replace(node, value=[at(item, rest, change) for item in node.value])
    if isinstance(node.value, dict):
        changed = {k: at(v, rest, change) for k, v in node.value.items() if key in ("*", k)}
        return replace(node, value=node.value | changed)
    return node
