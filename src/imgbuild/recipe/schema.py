"""The release's JSON schema, as it applies to one file that may extend another."""

from typing import Any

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
    """Any key may be inherited, so none is required, and any may be removed with `null`."""
    schema = Release.model_json_schema()
    models = schema["$defs"]
    for model in (schema, *models.values()):
        model.pop("required", None)
        for name, field in model.get("properties", {}).items():
            about = {"description": field.pop("description", "")}
            if isinstance(field.get("additionalProperties"), dict):
                field["additionalProperties"] = {"anyOf": [field["additionalProperties"], _NULL]}
            if "items" in field:
                field["items"] = {"anyOf": [field["items"], _EDIT]}
            model["properties"][name] = about | {"anyOf": [field, _NULL]}
    # A single value may stand for a list.
    for short in ("Patch", "Build", "File", "Download", "PythonFrom"):
        models[short] = {"anyOf": [models[short], {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
