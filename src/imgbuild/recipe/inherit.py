"""Merges a file with the one that it extends."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from imgbuild.recipe import patch_list
from imgbuild.recipe.document import Node
from imgbuild.recipe.drop import edit_list, is_edit
from imgbuild.recipe.wheel import WHEEL_REFERENCE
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
_URLS = (
    "sources.*.url",
    "sources.*.merge.*.url",
    "sources.*.deps.*.url",
    "sources.*.build.reuse.url",
)


def is_local(url: str) -> bool:
    """Return whether git takes a URL for a path: it has no colon before its first slash."""
    return not re.match(r"[^/]*:", url)


def anchor_paths(root: Node) -> Node:
    """Turn each path that is relative to its own file into a name in the workspace.

    This must happen before files are merged, since they may be in different folders.
    """
    for pattern in PATCH_LISTS:
        root = map_at(root, f"{pattern}.*", _patch_entry)
    for pattern in _URLS:
        root = map_at(root, pattern, lambda url: _anchor(url) if is_local(str(url.value)) else url)
    for key in ("packages", "build_packages"):
        root = map_at(root, f"python.{key}.*", _anchor_wheel)
        root = map_at(root, f"python.{key}.*.drop", _anchor_wheel)
    root = map_at(root, "sources.*.path", _anchor)
    root = map_at(root, "sources.*.build.reuse.wheel", _anchor_wheel)
    root = map_at(root, "overlay.packages.*.files.*", _overlay_file)
    root = map_at(root, "files.*", _file_entry)
    root = map_at(root, "files.*.path", _anchor)
    return map_at(root, "apt.key", _anchor)


def merge(below: Node | None, above: Node, path: tuple[str, ...] = ()) -> Node:
    """Return the node `above` merged over the inherited node `below`.

    Mappings merge by key. Lists of patches, accepted doubts and lists with `drop` or `keep` add to
    the inherited list. Anything else replaces the inherited value. `path` is the place of both
    nodes.
    """
    if above.value is None:
        # A null remembers the value that it removes, even through another null.
        removed = below.removes if below and below.value is None else below
        return replace(above, removes=above.removes or removed)
    if isinstance(above.value, dict):
        inherited = _inherited_fields(below, above, path) if below else {}
        own = {k: merge(inherited.get(k), node, (*path, k)) for k, node in above.value.items()}
        return replace(above, value=inherited | own, blanks=_blanks(below, above))
    if isinstance(above.value, list) and any(_matches(path, pattern) for pattern in PATCH_LISTS):
        patches = below.value if below and isinstance(below.value, list) else []
        patches = patch_list.extend(patches, above.value)
        return replace(above, value=patches, blanks=_blanks(below, above))
    # In a probe's arguments or a builder's options, `drop` and `keep` are plain data, unless there
    # is an inherited list to edit.
    is_data = below is None and any(_matches(path[: key.count(".") + 1], key) for key in _FREE_FORM)
    # `accept` adds up, since an error asks the user to add just one case, and a case that the
    # parent accepts may decide a variable's value.
    adds = is_edit(above) or (_matches(path, "accept.*") and bool(above.value))
    if isinstance(above.value, list) and adds and not is_data:
        entries = edit_list(below, above.value, may_defer=_matches(path[:3], "sources.*.build"))
        return replace(above, value=entries, blanks=_blanks(below, above))
    return above


def _blanks(below: Node | None, above: Node) -> tuple[Node, ...]:
    return (*below.blanks, *above.blanks) if below else above.blanks


def _inherited_fields(below: Node, above: Node, path: tuple[str, ...]) -> dict[str, Node]:
    """Return the entries of `below` that the mapping `above` inherits."""
    if isinstance(below.value, str) and _matches(path, "sources.*.build"):
        # `build: NAME` is short for `build: {with: NAME}`.
        return {"with": below}
    is_download = any(_matches(path, pattern) for pattern in _DOWNLOADS)
    if is_download and {"url", "path"} & above.fields.keys():
        return {}  # An inherited hash belongs to the old file.
    outdated = _outdated_keys(below, above) if any(_matches(path, pin) for pin in _PINS) else ()
    null = Node(None, above.file, above.line)
    return {k: merge(node, null) if k in outdated else node for k, node in below.fields.items()}


def _outdated_keys(below: Node, above: Node) -> tuple[str, ...]:
    """Return the inherited keys of a pin that `above` invalidates.

    A new ref invalidates the commit and the tree, and a new commit invalidates the tree. A folder
    and a repository replace each other.
    """
    old = {key: node.value for key, node in below.fields.items()}
    new = {key: node.value for key, node in above.fields.items()}
    changed = {key for key in new if old.get(key) not in (None, new[key])}
    if new.get("path") and new["path"] != old.get("path"):
        return ("url", "ref", "commit", "tree")
    if new.get("url") and old.get("path"):
        return ("path", "tree")
    if "commit" in new:
        return ("tree",) if changed & {"commit", "ref"} else ()
    if new.get("ref") and (new["ref"] != old.get("ref") or "url" in changed):
        return ("commit", "tree") if old.get("commit") or old.get("ref") else ()
    return ()


def _patch_entry(entry: Node) -> Node:
    """Write a path alone as `{file: PATH}`, and anchor the path."""
    if isinstance(entry.value, str):
        entry = replace(entry, value={"file": entry})
    return map_at(entry, "file", _anchor)


def _file_entry(entry: Node) -> Node:
    """Write a URL or path alone as a mapping."""
    if isinstance(entry.value, str):
        return replace(entry, value={"url" if "://" in entry.value else "path": entry})
    return entry


def _overlay_file(entry: Node) -> Node:
    """Anchor the path of an overlay's file, unless it is a path in a source."""
    return entry if "source" in entry.fields else map_at(entry, "from", _anchor)


def _anchor_wheel(node: Node) -> Node:
    """Anchor the path in a requirement that names a local wheel."""
    match = isinstance(node.value, str) and WHEEL_REFERENCE.fullmatch(node.value)
    if not match or "://" in match["place"]:
        return node
    start, end = match.span("place")
    path = _anchor(replace(node, value=match["place"])).value
    return replace(node, value=f"{match.string[:start]}{path}{match.string[end:]}")


def _anchor(node: Node) -> Node:
    """Turn a path from the node's own file into a name in the workspace, and expand `~/`."""
    # An invalid value stays as it is. With a folder before it, it could pass validation.
    if not isinstance(node.value, str) or not node.value or node.value.startswith("-"):
        return node
    path = str(Path.home() / node.value[2:]) if node.value.startswith("~/") else node.value
    return replace(node, value=beside(node.file, path))


def _matches(path: tuple[str, ...], pattern: str) -> bool:
    """Return whether a path fits a dotted pattern, in which `*` is any one key."""
    keys = pattern.split(".")
    return len(keys) == len(path) and all(k in ("*", p) for k, p in zip(keys, path, strict=True))


def map_at(node: Node, pattern: str, change: Callable[[Node], Node]) -> Node:
    """Return a copy of a node, with `change` applied at each path that fits a dotted pattern."""
    if not pattern:
        return change(node)
    key, _, rest = pattern.partition(".")
    if isinstance(node.value, list) and key == "*":
        return replace(node, value=[map_at(item, rest, change) for item in node.value])
    if isinstance(node.value, dict):
        changed = {k: map_at(v, rest, change) for k, v in node.value.items() if key in ("*", k)}
        return replace(node, value=node.value | changed)
    return node
