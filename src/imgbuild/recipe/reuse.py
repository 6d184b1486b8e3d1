"""The key `build.reuse`: a published wheel whose libraries a build may take."""

from typing import Annotated

from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator

from imgbuild.recipe.model import Model
from imgbuild.recipe.values import PythonPackage, Ref, Text, Url, Variable, as_enabled
from imgbuild.recipe.wheel import direct_wheel


def _one_wheel(text: str) -> str:
    if not direct_wheel(text):
        specifiers = [*Requirement(text).specifier]
        if [one.operator for one in specifiers] != ["=="] or "*" in specifiers[0].version:
            raise ValueError("give NAME==VERSION, or a wheel's URL or path")
    return text


class Reuse(Model):
    """A published wheel. Each library whose inputs are unchanged is taken from it."""

    enabled: bool = True
    """`reuse: true` and `reuse: false` are short for this key."""
    wheel: Annotated[PythonPackage, AfterValidator(_one_wheel)] | None = None
    """`NAME==VERSION`, a URL or a path. Default: the index's wheel of `built_from`'s version."""
    built_from: Ref | None = None
    """The tag or full commit that it was built from. Default: the source's `ref`."""
    url: Url | None = None
    """The repository that has `built_from`, if the source's does not."""
    env: dict[Variable, Text] = {}
    """The variables that it was built with, besides those of built-in files."""


OptionalReuse = Annotated[
    Reuse | None,
    BeforeValidator(as_enabled, json_schema_input_type=bool | Reuse),
    AfterValidator(lambda reuse: reuse if reuse and reuse.enabled else None),
]
