"""Finds blank values and nulls that have no effect, which the models never see."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from imgbuild.recipe.document import Node
from imgbuild.recipe.model import Model

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Empty:
    """A blank value or a null that has no effect, with the message to report."""

    path: Path
    message: str
    advice: str = ""
    is_null: bool = False


def empty_values(value: Any, node: Node, path: Path = ()) -> Iterator[Empty]:
    """Yield each blank or null below a node that has no effect.

    `value` is the validated form of `node`: a model, or one of its values.
    """
    if isinstance(node.value, list):
        for blank in node.blanks:
            message = f"{blank.where}: this list item is blank"
            yield Empty(path, message, "Fill it in, or remove it.")
        for index, (item, child) in enumerate(zip(value, node.value, strict=False)):
            yield from empty_values(item, child, (*path, index))
    elif isinstance(node.value, dict):
        values = _by_key(value)
        yield from _blank_keys(values, node, path)
        yield from _useless_nulls(values, node, path)
        for key, child in node.value.items():
            if key in values:
                yield from empty_values(values[key], child, (*path, key))


def _by_key(value: Any) -> dict[str, Any]:
    """Return the values of a model or a dict, by their keys in YAML."""
    if isinstance(value, Model):
        fields = type(value).model_fields
        return {field.alias or name: getattr(value, name) for name, field in fields.items()}
    return value if isinstance(value, dict) else {}


def _blank_keys(values: dict[str, Any], node: Node, path: Path) -> Iterator[Empty]:
    """Yield the keys with nothing after them.

    A key that takes a list or mapping is allowed, since all its entries may be commented out.
    """
    for blank in node.blanks:
        key = str(blank.value)
        override = node.fields.get(key)
        is_removed = override is not None and override.value is None
        if not (is_removed or isinstance(values.get(key), Model | dict | list | tuple)):
            message = f"{blank.where}: '{key}' has no value, so this line has no effect"
            advice = (
                'Give it one: "" is empty text, and {} is an empty mapping. Or remove the line.'
            )
            yield Empty((*path, key), message, advice)


def _useless_nulls(values: dict[str, Any], node: Node, path: Path) -> Iterator[Empty]:
    """Yield the nulls that remove no inherited value."""
    for key, child in node.fields.items():
        if child.value is None and not child.removes and key not in values:
            inherited_keys = (
                k for k, v in node.fields.items() if v.value is not None and v.file != child.file
            )
            near = next(iter(get_close_matches(key, list(inherited_keys), n=1, cutoff=0.8)), None)
            message = f"{child.where}: no '{key}' is inherited, so this null removes nothing"
            advice = f"Did you mean '{near}'?" if near else "Remove the line."
            yield Empty((*path, key), message, advice, is_null=True)
