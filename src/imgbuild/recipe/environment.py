"""Expands the references to other variables in the `env` mappings of a release."""

import re
from collections.abc import Collection, Iterator, Mapping

from imgbuild.core.doubts import Accepted, Doubt
from imgbuild.recipe.values import split_on_own_name

AS_TEXT = "literal-variable"
# `$$NAME` is make's way to write a dollar sign.
_REFERENCE = re.compile(r"(?<!\$)\$(?:([A-Za-z_]\w*)|\{([A-Za-z_][^}]*)\})")
# The dynamic loader expands these itself, in library search paths.
_LOADER_TOKENS = ("ORIGIN", "LIB", "PLATFORM")


def as_text(key: str, name: str) -> Doubt:
    """Return the doubt that, if accepted, leaves a variable's dollar signs as they are.

    `key` is the place of the variable in the release, such as `toolchain.env`.
    """
    return Doubt(AS_TEXT, f"{key}.{name}")


def _references(value: str) -> list[str]:
    names = (plain or braced for plain, braced in _REFERENCE.findall(value))
    return [name for name in names if name not in _LOADER_TOKENS]


def expanded(
    key: str, env: Mapping[str, str], outer: Mapping[str, str], accepted: Accepted
) -> dict[str, str]:
    """Return `env` with its references to the variables of `env` and `outer` filled in.

    The order of the variables does not matter. A reference stays if its value is not fully known.
    So does a variable's reference to itself, which later becomes its earlier value.
    """

    def value_of(name: str, in_progress: Collection[str]) -> str:
        def fill(match: re.Match[str]) -> str:
            other = match[1] or match[2]
            if other in in_progress:
                return match[0]
            value = value_of(other, [*in_progress, other]) if other in env else outer.get(other)
            return match[0] if value is None or _references(value) else value

        return env[name] if as_text(key, name).is_in(accepted) else _REFERENCE.sub(fill, env[name])

    return {name: value_of(name, [name]) for name in env}


def laid_over(env: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return expanded variables, with each one's own name replaced by its `earlier` value."""
    return {name: earlier.get(name, "").join(split_on_own_name(name, env[name])) for name in env}


def ambiguous(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each expanded variable that still refers to another, with the first such name."""
    for name, value in env.items():
        if others := [other for other in _references(value) if other != name]:
            yield name, others[0]
