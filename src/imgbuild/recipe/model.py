"""Frozen models that refuse unknown keys, and report every problem with its line."""

from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "bool": "true or false",
    "date": "a date such as 2026-09-07",
    "dict": "a mapping of keys to values",
    "int": "a whole number",
    "model": "a mapping of keys to values",
    "string": "a single value",
    "tuple": "a list",
}


class Model(BaseModel):
    """The base of all models of releases and locks."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        serialize_by_alias=True,
    )

    def plain(self) -> dict[str, Any]:
        """Return the model as JSON data, without the values that equal their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)


def validate(model: type[M], root: Node) -> M:
    """Return a node as a model, or raise one error that lists every problem with its line."""
    try:
        return model.model_validate(root.plain())
    except ValidationError as error:
        problems = sorted(
            (
                (root.nearest(*_path(problem)), _explain(model, problem))
                for problem in error.errors()
            ),
            key=lambda pair: (pair[0].file, pair[0].line),
        )
        raise BadInput("\n".join(f"{node.where}: {text}" for node, text in problems)) from None


def _path(problem: ErrorDetails) -> list[str | int]:
    """Return the path of a problem, without the labels in brackets that pydantic adds to it."""
    return [key for key in problem["loc"] if not str(key).startswith("[")]


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    """Return one of pydantic's errors in plain words."""
    path = _path(problem)
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{path[-1]}'. {did_you_mean(str(path[-1]), _keys(model, path[:-1]))}"
    name = ".".join(key for key in path if isinstance(key, str))
    if problem["type"] == "missing":
        return f"'{name}' is missing"
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if expected := _EXPECTED.get(problem["type"].partition("_")[0]):
        cause = f"expected {expected}"
    return f"{name}: {cause}" if name else cause


def _keys(model: type[BaseModel], path: list[str | int]) -> list[str]:
    """Return the valid keys of the model that a path leads to."""
    for key in path:
        if field := _fields(model).get(str(key)):
            model = model_in(field.annotation) or model
    return list(_fields(model))


def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def model_in(annotation: Any) -> type[Model] | None:
    """Return the model that a field holds, alone or in a list or mapping."""
    if not get_origin(annotation) and isinstance(annotation, type):
        return annotation if issubclass(annotation, Model) else None
    return next(filter(None, map(model_in, get_args(annotation))), None)
