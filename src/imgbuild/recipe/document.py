"""Reads YAML with every scalar as text, so `12.10` stays `12.10`, and keeps each value's line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from imgbuild.core.errors import BadInput

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # With every alias written out.

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_HASH_KEYS = ("commit", "tree")
_NULLS = ("null", "Null", "NULL", "~")
_STANDARD = "tag:yaml.org,2002:"
# These tags only name a type, which the schema decides anyway.
_TYPE_TAGS = {_STANDARD + name for name in ("str", "int", "float", "bool", "seq", "map")}


@dataclass(frozen=True)
class Node:
    """A YAML value, with its file and line. The value None is an unquoted `null`."""

    value: "str | list[Node] | dict[str, Node] | None"
    file: str
    line: int
    weight: int = 1
    """How many values it holds, itself included, with every alias written out."""
    depth: int = 0
    """How many levels of lists and mappings it has. A scalar has none."""
    blanks: "tuple[Node, ...]" = ()
    """The keys of a mapping, or the items of a list, that have nothing after them."""
    removes: "Node | None" = None
    """The inherited value that a `null` has replaced."""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def fields(self) -> "dict[str, Node]":
        """The entries of a mapping. Empty for any other value."""
        return self.value if isinstance(self.value, dict) else {}

    def nearest(self, *path: str | int) -> "Node":
        """Return the node at a path, or else the last node on that path that exists."""
        node = self
        for key in path:
            if isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
            elif key in node.fields:
                node = node.fields[str(key)]
            else:
                break
        return node

    def plain(self) -> Any:
        """Return the value as plain dicts, lists and strings, without the keys that are null."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items() if node.value is not None}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


def parse(text: str, file: str) -> Node:
    """Parse the text of a file that holds one mapping. `file` is its name in messages."""
    try:
        root = _Reader(text, file).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.YAMLError as error:
        position = getattr(error, "position", 0)
        line = text.encode()[:position].count(b"\n") + 1
        raise BadInput(f"{file}:{line}: a control character is not allowed in YAML") from None
    if not isinstance(root.value, dict):
        raise BadInput(f"{root.where}: expected lines of the form 'key: value'")
    return root


class _Reader:
    """Builds nodes from PyYAML's events, and enforces the limits on depth and size."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.events: Iterator[Any] = yaml.parse(text, _LOADER)
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        roots = [
            self.node(next(self.events), 0)
            for event in self.events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [root for root in roots if root is not None]
        if len(documents) > 1:
            message = f"{documents[1].where}: a second YAML document"
            raise BadInput(message, "Remove the '---' line.")
        return documents[0] if documents else Node({}, self.file, 1)

    def node(self, event: Any, depth: int) -> Node | None:
        """Read the value that starts with an event. Return None if it was left blank."""
        line = event.start_mark.line + 1
        where = f"{self.file}:{line}"
        if (tag := getattr(event, "tag", None)) and tag not in _TYPE_TAGS:
            message = f"{where}: YAML takes '{tag.replace(_STANDARD, '!!')}' for a tag"
            raise BadInput(message, "Tags are not supported. If it is text, put it in quotes.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise BadInput(f"{where}: *{event.anchor} names no anchor above it")
            node = self.anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            if not event.style and not event.value:
                return None
            is_null = not (event.style or tag) and event.value in _NULLS
            node = Node(None if is_null else event.value, self.file, line)
        elif depth < MAX_DEPTH:
            node = self.collection(event, line, depth + 1)
        else:
            # Too deep. Read no further, and let the check below raise.
            node = Node([], self.file, line, depth=1)
        if depth + node.depth > MAX_DEPTH:
            raise BadInput(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels")
        if node.weight > MAX_VALUES:
            raise BadInput(f"{where}: with its aliases, over the limit of {MAX_VALUES:,} values")
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def collection(self, start: Any, line: int, depth: int) -> Node:
        """Read a list or mapping up to its end event, and note its blank entries."""
        items: list[Node | None] = []
        is_list = isinstance(start, yaml.SequenceStartEvent)
        blanks = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self.node(event, depth))
            if items[-1] is None and is_list:
                blanks.append(Node(None, self.file, event.start_mark.line + 1))
            # In a mapping, keys and values alternate. This is a key with a blank value.
            elif items[-1] is None and len(items) % 2 == 0 and (key := items[-2]):
                blanks.append(key)
        written = [item for item in items if item is not None]
        value = written if is_list else self.mapping(items, line)
        weight = 1 + sum(item.weight for item in written)
        height = 1 + max((item.depth for item in written), default=0)
        return Node(value, self.file, line, weight, height, tuple(blanks))

    def mapping(self, items: list[Node | None], line: int) -> dict[str, Node]:
        """Pair up alternating keys and values, and merge in the mappings that `<<` names.

        A key with no value is ignored, so that commenting out a list removes nothing. But a blank
        hash is an error: a failed script leaves one, and another pin must not take its place.
        """
        keys: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key is None or not isinstance(key.value, str):
                raise BadInput(f"{self.file}:{key.line if key else line}: a key must be a word")
            if first := keys.get(key.value):
                message = f"{key.where}: '{key.value}' is given twice, first on line {first.line}"
                raise BadInput(message, "Keep one of them.")
            if value is None and key.value in _HASH_KEYS:
                raise BadInput(f"{key.where}: '{key.value}' is blank", "Give it, or leave it out.")
            keys[key.value] = key
            if value is not None and key.value == "<<":
                for other in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(other.value, dict):
                        message = f"{key.where}: '<<' takes a mapping, or a list of mappings"
                        raise BadInput(message, "Write an alias with its star, as in '<<: *name'.")
                    inherited = other.fields | inherited
            elif value is not None:
                own[key.value] = replace(value, line=key.line)
        return inherited | own


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> BadInput:
    """Return the error to show for invalid YAML. It names a tab or no-break space as the cause."""
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    where = f"{file}:{index + 1}"
    line = lines[index]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return BadInput(f"{where}: this line is indented with a tab", "Indent with spaces.")
    # A no-break space joins a key to its value, and the parser fails only on the next line.
    for number in range(max(index, 1), index + 2):
        if "\xa0" in lines[number - 1]:
            return BadInput(f"{file}:{number}: this line has a no-break space", "Type a plain one.")
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    return BadInput(f"{where}: not valid YAML: {error.problem}{context}")
