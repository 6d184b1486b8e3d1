"""Validates a gate's arguments against its probe's signature. The probe is only parsed here."""

import ast
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from imgbuild.core import python_source
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe.gate import Gate, Limit
from imgbuild.recipe.load import Recipe, read

SERVING = "serving"

# YAML is read as text, so an argument becomes a number only where its parameter is one.
_TYPES: dict[str, Any] = {
    "bool": bool,
    "dict[str, str]": dict[str, str],
    "float": float,
    "int": int,
    "list[float]": list[float],
    "list[int]": list[int],
    "list[str]": list[str],
    "str": str,
}


def arguments(recipe: Recipe, name: str, gate: Gate, *, has_server: bool = False) -> dict[str, Any]:
    """Return a gate's arguments, converted to the types of its probe's parameters.

    Raise if one is unknown, missing or of the wrong type. `has_server` says that a server is
    running already, so the serving probe needs no command to start one.
    """
    written, gate = gate, with_all_limits(recipe, name, gate)
    parameters = _parameters(recipe, name, gate.probe or name)
    for key in gate.args.keys() - parameters.keys():
        where = recipe.where("gates", name, "args", key)
        raise BadInput(f"{where}: the probe takes no '{key}'", did_you_mean(key, parameters))
    if (gate.probe or name) == SERVING:
        _check_serving(recipe, name, written, has_server=has_server)
    elif gate.on_host:
        where = recipe.where("gates", name, "on_host")
        raise BadInput(f"{where}: only the evaluation of the probe '{SERVING}' can run on the host")
    elif "PYTHONOPTIMIZE" in gate.env:
        where = recipe.where("gates", name, "env", "PYTHONOPTIMIZE")
        advice = "Remove it, or set it in the one command that needs it."
        raise BadInput(f"{where}: this would turn off every assert of the gate", advice)
    values = {}
    for key, (annotation, required) in parameters.items():
        where = recipe.where("gates", name, "args", key)
        if key not in gate.args:
            if required:
                raise BadInput(f"{where}: the probe needs 'args.{key}'")
            continue
        value = gate.args[key]
        if annotation.startswith("list") and isinstance(value, str):
            value = [value]
        try:
            values[key] = TypeAdapter(_TYPES.get(annotation, Any)).validate_python(value)
        except ValidationError:
            raise BadInput(f"{where}: '{key}' must be of the type {annotation}") from None
    return values


def with_all_limits(recipe: Recipe, name: str, gate: Gate) -> Gate:
    """Return a gate with the serving probe's `at_least` among its `scores`, since it is a limit."""
    is_built_in = (gate.probe or name) == SERVING and _is_serving_built_in(recipe)
    if not (is_built_in and "at_least" in gate.args):
        return gate
    args = dict(gate.args)
    try:
        lowest = TypeAdapter(FiniteFloat).validate_python(args.pop("at_least"))
    except ValidationError:
        where = recipe.where("gates", name, "args", "at_least")
        raise BadInput(f"{where}: 'at_least' must be of the type float") from None
    limit = gate.scores.get("score", Limit(at_least=lowest))
    lowest = lowest if limit.at_least is None else max(lowest, limit.at_least)
    scores = gate.scores | {"score": limit.model_copy(update={"at_least": lowest})}
    return gate.model_copy(update={"args": args, "scores": scores})


def _is_serving_built_in(recipe: Recipe) -> bool:
    return recipe.workspace.is_as_shipped(f"gates/{SERVING}.py")


def _check_serving(recipe: Recipe, name: str, gate: Gate, *, has_server: bool) -> None:
    """Check the serving probe's arguments now. It would fail only after a model has loaded."""
    where = recipe.where("gates", name)
    args = gate.args
    if not (gate.cluster or has_server or "command" in args):
        raise BadInput(f"{where}: the probe needs 'args.command'")
    if gate.on_host and not (args.get("evaluation") and _is_serving_built_in(recipe)):
        raise BadInput(f"{where}: 'on_host' needs 'args.evaluation', and the built-in probe")
    if gate.on_host and not (gate.cluster or has_server or gate.network == "host"):
        message = f"{where}: an evaluation on the host cannot reach a server with no network"
        raise BadInput(message, "Give the gate 'network: host'.")
    if not _is_serving_built_in(recipe):
        return  # The user's own probe may have other rules.
    if args.get("answers") == {}:
        raise BadInput(f"{where}: 'args.answers' cannot be empty")
    need_evaluation = [f"args.{key}" for key in ("score", "at_least", "numbers") if args.get(key)]
    need_evaluation += ["scores"] if gate.scores else []
    if need_evaluation and not args.get("evaluation"):
        raise BadInput(f"{where}: '{need_evaluation[0]}' needs 'args.evaluation'")
    numbers = patterns if isinstance(patterns := args.get("numbers"), dict) else {}
    if "score" in numbers and "score" in args:
        raise BadInput(f"{where}: 'args.score' is given in 'args.numbers' too", "Keep one of them.")
    for number in gate.scores.keys() - {"score", *numbers}:
        message = f"{where}: '{number}' has a limit, and no pattern in 'args.numbers'"
        raise BadInput(message, did_you_mean(number, ["score", *numbers]))


def _parameters(recipe: Recipe, gate: str, probe: str) -> dict[str, tuple[str, bool]]:
    """Map each parameter of a probe, after `image`, to its type and whether it is required."""
    file = f"gates/{probe}.py"
    if not recipe.workspace.find(file) or "." in probe:
        advice = did_you_mean(probe, recipe.workspace.stems("gates", (".py",)))
        raise BadInput(f"{recipe.where('gates', gate, 'probe')}: there is no {file}", advice)
    try:
        module = python_source.parse(read(recipe.workspace, file))
    except SyntaxError as error:
        raise BadInput(f"{file}:{error.lineno}: {error.msg}") from None
    checks = [n.args for n in module.body if isinstance(n, ast.FunctionDef) and n.name == "check"]
    if not checks or not checks[-1].args:
        raise BadInput(f"{file} has no function check(image)", "See docs/reference/gates.md.")
    signature = checks[-1]
    defaults = [*[None] * (len(signature.args) - len(signature.defaults)), *signature.defaults]
    parameters = signature.args + signature.kwonlyargs
    pairs = list(zip(parameters, defaults + signature.kw_defaults, strict=True))
    return {parameter.arg: (_type(parameter), not default) for parameter, default in pairs[1:]}


def _type(parameter: ast.arg) -> str:
    return ast.unparse(parameter.annotation).removesuffix(" | None") if parameter.annotation else ""
