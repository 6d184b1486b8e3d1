"""Changes to a YAML file that leave its comments and layout alone."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from imgbuild.core.errors import BadInput

Path = tuple[str | int, ...]


def scalar(value: str) -> str:
    """Return a string as YAML, in quotes only if it needs them."""
    plain = re.fullmatch(r"[\w./][\w./@+-]*(:[\w./@+-]+)*", value) and value.lower() != "null"
    return value if plain else json.dumps(value, ensure_ascii=False)


def mapping(fields: Mapping[str, object]) -> str:
    """Return a mapping as one line of YAML."""
    return "{" + ", ".join(f"{key}: {_flow(value)}" for key, value in fields.items()) + "}"


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return mapping(value)
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else scalar(str(value))


def put(text: str, path: Path, value_text: str) -> str:
    """Return the text with one line of YAML set at a path. Missing keys are added."""
    node, missing = _descend(text, path)
    if not missing:
        is_quoted = getattr(node, "style", None) in ("'", '"')
        quote = node.style if is_quoted and not value_text.startswith('"') else ""
        # A block list may stand at the column of its key, and a value in its place may not.
        indent = "  " if isinstance(node, yaml.SequenceNode) and not node.flow_style else ""
        new = f"{indent}{quote}{value_text}{quote}"
        return _splice(text, node.start_mark.index, _end(node), new)
    entry = _nested_entry(node, [scalar(str(key)) for key in missing], value_text)
    if node is None:
        return f"{text.rstrip()}\n{entry}\n".lstrip()
    if isinstance(node, yaml.MappingNode):
        return _add_entry(text, node, entry, "")
    # The path ends at a scalar or a blank, which the new mapping replaces.
    space = "" if node.value else " "
    return _splice(text, node.start_mark.index, node.end_mark.index, f"{space}{{{entry}}}")


def _nested_entry(parent: Any, keys: list[str], value_text: str) -> str:
    """Return a value under some keys, one inside the other, in the style of their parent."""
    is_block = parent is None or (isinstance(parent, yaml.MappingNode) and not parent.flow_style)
    margin = " " * parent.start_mark.column if parent else ""
    text = f"{keys[-1]}: {value_text}"
    for depth, key in reversed([*enumerate(keys[:-1], 1)]):
        text = f"{key}:\n{margin}{'  ' * depth}{text}" if is_block else f"{key}: {{{text}}}"
    return text


def append(text: str, path: Path, item: str, inherited: list[str]) -> str:
    """Return the text with an item added to a list. A new list starts with the inherited items."""
    node, missing = _descend(text, path)
    if missing or not isinstance(node, yaml.SequenceNode):
        return put(text, path, f"[{', '.join([*inherited, item])}]")
    return _add_entry(text, node, item, "- ")


def remove(text: str, path: Path) -> str:
    """Return the text without one item of a list. The last one leaves `[]`, and not a blank."""
    _descend(text, path)  # Raises if the item is shared.
    items = _descend(text, path[:-1])[0]
    index = int(path[-1])
    item = items.value[index]
    start, end = item.start_mark.index, _end(item)
    if shared := _aliased(text) & {*re.findall(r"&([\w-]+)", text[start:end])}:
        raise _shared(item, min(shared))
    if items.flow_style:
        return _without_flow_item(text, start, end)
    # From the start of the line of its dash to the end of its last line.
    dash = [*re.finditer(r"^ *-(?=\s)", text[: start + 1], re.MULTILINE)][-1].start()
    text = _splice(text, dash, f"{text}\n".index("\n", end - 1) + 1, "")
    return text if len(items.value) > 1 else put(text, path[:-1], " []")


def _without_flow_item(text: str, start: int, end: int) -> str:
    """Return the text without an item in brackets, its comma, and a line that it fills."""
    before, after = text[:start], text[end:]
    if comma := re.match(r"\s*, *", after):
        after = after[comma.end() :]
    else:
        before = re.sub(r", *\Z", "", before)
    indent, rest = re.search(r"\n *\Z", before), re.match(r" *(#.*)?(?=\n)", after)
    return before[: indent.start()] + after[rest.end() :] if indent and rest else before + after


def has_path(text: str, path: Path) -> bool:
    return not _descend(text, path)[1]


def _descend(text: str, path: Path) -> tuple[Any, Path]:
    """Return the last node on a path that the file has, and the keys that are missing.

    Raise if a node on the path has an alias, since a change would apply there too.
    """
    aliased = _aliased(text)
    node = yaml.compose(text, yaml.BaseLoader)
    for depth, key in enumerate(path):
        if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
            child = node.value[key]
        else:
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            child = next((value for name, value in pairs if name.value == key), None)
        if child is None:
            return node, path[depth:]
        node = child
        anchor = re.match(r"&([\w-]+)", text[node.start_mark.index :])
        if anchor and anchor[1] in aliased:
            raise _shared(node, anchor[1])
    return node, ()


def _aliased(text: str) -> set[str]:
    return {token.value for token in yaml.scan(text) if isinstance(token, yaml.AliasToken)}


def _shared(node: Any, anchor: str) -> BadInput:
    line = node.start_mark.line + 1
    return BadInput(
        f"line {line}: &{anchor} is shared, so a change to it would reach further",
        "Edit the release by hand, and run: imgbuild lock RELEASE",
    )


def _last_value(collection: Any) -> Any:
    item = collection.value[-1]
    return item[1] if isinstance(collection, yaml.MappingNode) else item


def _end(node: Any) -> int:
    """Return the index where a node's own text ends.

    PyYAML's end mark of a block includes the comments after it.
    """
    if isinstance(node, yaml.ScalarNode) or node.flow_style or not node.value:
        return int(node.end_mark.index)
    return _end(_last_value(node))


def _add_entry(text: str, node: Any, entry: str, bullet: str) -> str:
    """Return the text with an entry added to a list or mapping, in that collection's style."""
    last = node.value and _last_value(node)
    if node.flow_style:
        index = _end(last) if last else node.end_mark.index - 1
        return _splice(text, index, index, f", {entry}" if last else entry)
    line_end = f"{text}\n".index("\n", _end(last) - 1)
    return _splice(text, line_end, line_end, f"\n{' ' * node.start_mark.column}{bullet}{entry}")


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]
