"""Merges a file with the one that it extends."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from imgbuild.recipe.document import Node
from imgbuild.recipe.drop import drop_patch, edit_list, is_drop, is_edit
from imgbuild.recipe.wheel import WRITTEN
from imgbuild.recipe.workspace import beside

PATCH_LISTS = (
    "sources.*.patches",
    "sources.*.deps.*.patches",
    "overlay.packages.*.patches",
    "python.patches.*",
)
_PINS = ("sources.*", "sources.*.deps.*")
_DOWNLOADS = ("files.*", "sources.*.build.downloads.*", "downloads.*")
_FREE_FORM = ("gates.*.args", "sources.*.build.options", "options")
_URLS = ("sources.*.url", "sources.*.merge.*.url", "sources.*.deps.*.url")


def is_local(url: str) -> bool:
    """Whether git takes a URL for a path: it has no colon before its first slash."""
    return not re.match(r"[^/]*:", url)


def anchor_paths(root: Node) -> Node:
    """Turn each path that is relative to this file into a name in the workspace."""
    for pattern in PATCH_LISTS:
        root = at(root, f"{pattern}.*", _patch_entry)
    for pattern in _URLS:
        root = at(root, pattern, lambda url: _anchor(url) if is_local(str(url.value)) else url)
    for key in ("packages", "build_packages"):
        root = at(at(root, f"python.{key}.*", _wheel), f"python.{key}.*.drop", _wheel)
    root = at(root, "overlay.packages.*.files.*", _overlay_file)
    root = at(at(root, "files.*", _file_entry), "files.*.path", _anchor)
    return at(root, "apt.key", _anchor)


def merge(below: Node | None, above: Node, path: tuple[str, ...] = ()) -> Node:
    """Mappings merge by key, patches, doubts and edited lists add up, and all else is replaced."""
    if above.value is None:
        removed = below.removes if below and below.value is None else below
        return replace(above, removes=above.removes or removed)
    if isinstance(above.value, dict):
        inherited = _inherited(below, above, path) if below else {}
        own = {k: merge(inherited.get(k), node, (*path, k)) for k, node in above.value.items()}
        return replace(above, value=inherited | own, blanks=_blanks(below, above))
    if isinstance(above.value, list) and any(_fits(path, pattern) for pattern in PATCH_LISTS):
        patches = below.value if below and isinstance(below.value, list) else []
        for entry in above.value:
            patches = drop_patch(patches, entry) if is_drop(entry) else [*patches, entry]
        return replace(above, value=patches, blanks=_blanks(below, above))
    # In a probe's arguments or a builder's options, with nothing inherited, it is plain data.
    is_data = below is None and any(_fits(path[: key.count(".") + 1], key) for key in _FREE_FORM)
    # An error asks for one more case, and what the parent accepts may decide a variable's value.
    adds = is_edit(above) or (_fits(path, "accept.*") and bool(above.value))
    if isinstance(above.value, list) and adds and not is_data:
        entries = edit_list(below, above.value, can_wait=_fits(path[:3], "sources.*.build"))
        return replace(above, value=entries, blanks=_blanks(below, above))
    return above


def _blanks(below: Node | None, above: Node) -> tuple[Node, ...]:
    return (*below.blanks, *above.blanks) if below else above.blanks


def _inherited(below: Node, above: Node, path: tuple[str, ...]) -> dict[str, Node]:
    if isinstance(below.value, str) and _fits(path, "sources.*.build"):
        return {"with": below}
    if any(_fits(path, one) for one in _DOWNLOADS) and {"url", "path"} & above.fields.keys():
        return {}  # An inherited hash belongs to the old file.
    outdated = _outdated(below, above) if any(_fits(path, pin) for pin in _PINS) else ()
    null = Node(None, above.file, above.line)
    return {k: merge(node, null) if k in outdated else node for k, node in below.fields.items()}


def _outdated(below: Node, above: Node) -> tuple[str, ...]:
    """A new ref invalidates the inherited commit, and a new commit the inherited tree."""
    old = {key: node.value for key, node in below.fields.items()}
    new = {key: node.value for key, node in above.fields.items()}
    moved = {key for key in new if old.get(key) not in (None, new[key])}
    if "commit" in new:
        return ("tree",) if moved & {"commit", "ref"} else ()
    if new.get("ref") and (new["ref"] != old.get("ref") or "url" in moved):
        return ("commit", "tree") if old.get("commit") or old.get("ref") else ()
    return ()


def _patch_entry(entry: Node) -> Node:
    if isinstance(entry.value, str):
        entry = replace(entry, value={"file": entry})
    return at(entry, "file", _anchor)


def _file_entry(entry: Node) -> Node:
    if isinstance(entry.value, str):
        return replace(entry, value={"url" if "://" in entry.value else "path": entry})
    return entry


def _overlay_file(entry: Node) -> Node:
    return entry if "source" in entry.fields else at(entry, "from", _anchor)


def _wheel(node: Node) -> Node:
    found = isinstance(node.value, str) and WRITTEN.fullmatch(node.value)
    if not found or "://" in found["place"]:
        return node
    start, end = found.span("place")
    path = _anchor(replace(node, value=found["place"])).value
    return replace(node, value=f"{found.string[:start]}{path}{found.string[end:]}")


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
