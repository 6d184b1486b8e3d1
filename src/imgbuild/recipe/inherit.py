"""How a file is laid over the one that it extends."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imgbuild.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node
from imgbuild.recipe.workspace import beside

_PATCH_LISTS = ("sources.*.patches", "sources.*.deps.*.patches", "overlay.packages.*.patches")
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
    if isinstance(above.value, dict):
        inherited = below.fields if below else {}
        own = {k: merge(inherited.get(k), node, (*path, k)) for k, node in above.value.items()}
        return replace(above, value=inherited | own)
    if isinstance(above.value, list) and any(_fits(path, pattern) for pattern in _PATCH_LISTS):
        patches = below.value if below and isinstance(below.value, list) else []
        for entry in above.value:
            patches = _drop(patches, entry) if list(entry.fields) == ["drop"] else [*patches, entry]
        return replace(above, value=patches)
    return above


def _drop(patches: list[Node], entry: Node) -> list[Node]:
    name = str(entry.fields["drop"].value)
    stems = [PurePosixPath(str(patch.nearest("file").value)).stem for patch in patches]
    wanted = name if name in stems else PurePosixPath(name).stem
    if wanted not in stems:
        advice = did_you_mean(name, stems)
        raise BadInput(f"{entry.where}: there is no patch '{name}' to drop", advice)
    return [patch for patch, stem in zip(patches, stems, strict=True) if stem != wanted]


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
