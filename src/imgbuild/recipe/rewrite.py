"""Changes to a YAML file that leave its comments and layout alone."""

import json
import re
from typing import Any

import yaml

from imgbuild.core.errors import BadInput

Path = tuple[str | int, ...]


def scalar(value: str) -> str:
    plain = re.fullmatch(r"[\w./][\w./@+-]*(:[\w./@+-]+)*", value) and value.lower() != "null"
    return value if plain else json.dumps(value, ensure_ascii=False)


def mapping(fields: dict[str, object]) -> str:
    return "{" + ", ".join(f"{key}: {_flow(value)}" for key, value in fields.items()) + "}"


def _flow(value: object) -> str:
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else scalar(str(value))


def put(text: str, path: Path, written: str) -> str:
    """Set the value at a path to some one-line YAML, adding the keys that are missing."""
    node, rest = _descend(text, path)
    if not rest:
        is_quoted = getattr(node, "style", None) in ("'", '"')
        quote = node.style if is_quoted and not written.startswith('"') else ""
        return _splice(text, node.start_mark.index, _end(node), f"{quote}{written}{quote}")
    for key in reversed(rest[1:]):
        written = f"{{{scalar(str(key))}: {written}}}"
    entry = f"{scalar(str(rest[0]))}: {written}"
    if node is None:
        return f"{text.rstrip()}\n{entry}\n".lstrip()
    if isinstance(node, yaml.MappingNode):
        return _add(text, node, entry, "")
    space = "" if node.value else " "
    return _splice(text, node.start_mark.index, node.end_mark.index, f"{space}{{{entry}}}")


def append(text: str, path: Path, written: str, inherited: list[str]) -> str:
    """Add an item to the list at a path. A new list starts with the inherited items."""
    node, rest = _descend(text, path)
    if rest or not isinstance(node, yaml.SequenceNode):
        return put(text, path, f"[{', '.join([*inherited, written])}]")
    return _add(text, node, written, "- ")


def has(text: str, path: Path) -> bool:
    return not _descend(text, path)[1]


def _descend(text: str, path: Path) -> tuple[Any, Path]:
    """The last node on a path that the file has, and the keys that are left."""
    aliased = {token.value for token in yaml.scan(text) if isinstance(token, yaml.AliasToken)}
    node = yaml.compose(text, yaml.BaseLoader)
    for depth, key in enumerate(path):
        if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
            inner = node.value[key]
        else:
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            inner = next((value for name, value in pairs if name.value == key), None)
        if inner is None:
            return node, path[depth:]
        node = inner
        anchor = re.match(r"&([\w-]+)", text[node.start_mark.index :])
        if anchor and anchor[1] in aliased:
            line = node.start_mark.line + 1
            raise BadInput(
                f"line {line}: &{anchor[1]} is shared, so a change to it would reach further",
                "Edit the release by hand, and run: imgbuild lock RELEASE",
            )
    return node, ()


def _last(collection: Any) -> Any:
    item = collection.value[-1]
    return item[1] if isinstance(collection, yaml.MappingNode) else item


def _end(node: Any) -> int:
    """Where a node's own text ends. A block's end mark includes the comments after it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style or not node.value:
        return int(node.end_mark.index)
    return _end(_last(node))


def _add(text: str, node: Any, entry: str, bullet: str) -> str:
    last = node.value and _last(node)
    if node.flow_style:
        at = _end(last) if last else node.end_mark.index - 1
        return _splice(text, at, at, f", {entry}" if last else entry)
    line_end = f"{text}\n".index("\n", _end(last) - 1)
    return _splice(text, line_end, line_end, f"\n{' ' * node.start_mark.column}{bullet}{entry}")


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]
