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
    path: Path
    message: str
    advice: str = ""
    is_null: bool = False
    near: str | None = None
    """For a null, a similarly spelled key in the same mapping."""


def empty_values(value: Any, node: Node, path: Path = ()) -> Iterator[Empty]:
    """`value` is what `node` was read as."""
    if isinstance(node.value, list):
        for blank in node.blanks:
            yield Empty(
                path, f"{blank.where}: this list item is blank", "Fill it in, or remove it."
            )
        for index, (item, inner) in enumerate(zip(value, node.value, strict=False)):
            yield from empty_values(item, inner, (*path, index))
    elif isinstance(node.value, dict):
        held = _by_key(value)
        yield from _blank_keys(held, node, path)
        yield from _idle_nulls(held, node, path)
        for key, inner in node.value.items():
            if key in held:
                yield from empty_values(held[key], inner, (*path, key))


def _by_key(value: Any) -> dict[str, Any]:
    if isinstance(value, Model):
        fields = type(value).model_fields
        return {field.alias or name: getattr(value, name) for name, field in fields.items()}
    return value if isinstance(value, dict) else {}


def _blank_keys(held: dict[str, Any], node: Node, path: Path) -> Iterator[Empty]:
    """A list or mapping whose entries are all commented out is allowed."""
    for blank in node.blanks:
        key = str(blank.value)
        later = node.fields.get(key)
        is_removed = later is not None and later.value is None
        if not (is_removed or isinstance(held.get(key), Model | dict | list | tuple)):
            message = f"{blank.where}: '{key}' has no value, so this line has no effect"
            advice = (
                'Give it one: "" is empty text, and {} is an empty mapping. Or remove the line.'
            )
            yield Empty((*path, key), message, advice)


def _idle_nulls(held: dict[str, Any], node: Node, path: Path) -> Iterator[Empty]:
    for key, inner in node.fields.items():
        if inner.value is None and not inner.removes and key not in held:
            staying = (
                k for k, v in node.fields.items() if v.value is not None and v.file != inner.file
            )
            near = next(iter(get_close_matches(key, list(staying), n=1, cutoff=0.8)), None)
            message = f"{inner.where}: no '{key}' is inherited, so this null removes nothing"
            advice = f"Did you mean '{near}'?" if near else "Remove the line."
            yield Empty((*path, key), message, advice, is_null=True, near=near)
