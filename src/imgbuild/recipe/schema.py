"""The release's JSON schema, as it applies to one file that may extend another."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from imgbuild.recipe.model import Model
from imgbuild.recipe.release import Release

_NULL = {"type": "null"}
_EDIT = {
    "type": "object",
    "properties": {
        "drop": {"description": "An inherited entry to take out."},
        "keep": {"const": "all", "description": "Add to the inherited list."},
    },
    "additionalProperties": False,
}


def editor_schema() -> dict[str, Any]:
    """Return the JSON schema for an editor.

    Any key may be inherited, so none is required, and any may be removed with `null`.
    """
    schema = Release.model_json_schema()
    models = schema["$defs"]
    classes = {model.__name__: model for model in _subclasses(Model)}
    for model in (schema, *models.values()):
        model.pop("required", None)
        texts = descriptions(classes[model["title"]]) if "properties" in model else {}
        for name, field in model.get("properties", {}).items():
            about = {"description": texts.get(name, "")}
            if isinstance(field.get("additionalProperties"), dict):
                field["additionalProperties"] = {"anyOf": [field["additionalProperties"], _NULL]}
            if "items" in field:
                field["items"] = {"anyOf": [field["items"], _EDIT]}
            model["properties"][name] = about | {"anyOf": [field, _NULL]}
    # A single string may stand for each of these mappings.
    for short in ("Patch", "Build", "File", "Download", "PythonFrom"):
        models[short] = {"anyOf": [models[short], {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def descriptions(model: type[Model]) -> dict[str, str]:
    """Return the docstring of each of a model's keys.

    pydantic could do this as it defines a model, but that would slow the start of every command.
    """
    texts = {}
    for owner in reversed([base for base in model.__mro__ if issubclass(base, Model)]):
        [definition] = ast.parse(inspect.getsource(owner)).body
        for statement, following in pairwise(ast.iter_child_nodes(definition)):
            match statement, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    texts[name] = inspect.cleandoc(text)
    return {field.alias or name: texts.get(name, "") for name, field in model.model_fields.items()}


def _subclasses(model: type[Model]) -> Iterator[type[Model]]:
    for subclass in model.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
