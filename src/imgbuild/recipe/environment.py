"""Values of any `env` of a release that name other variables."""

import re
from collections.abc import Collection, Iterator, Mapping

from imgbuild.core.doubts import Accepted, Doubt
from imgbuild.recipe.values import split_on_own_name

AS_TEXT = "literal-variable"
# `$$NAME` is make's way to write a dollar sign.
_REFERENCE = re.compile(r"(?<!\$)\$(?:([A-Za-z_]\w*)|\{([A-Za-z_][^}]*)\})")
_FOR_THE_LOADER = ("ORIGIN", "LIB", "PLATFORM")


def as_text(key: str, name: str) -> Doubt:
    """Accepting this keeps the dollar signs of a variable under a key such as `toolchain.env`."""
    return Doubt(AS_TEXT, f"{key}.{name}")


def _references(value: str) -> list[str]:
    names = (plain or braced for plain, braced in _REFERENCE.findall(value))
    return [name for name in names if name not in _FOR_THE_LOADER]


def expanded(
    key: str, env: Mapping[str, str], outer: Mapping[str, str], accepted: Accepted
) -> dict[str, str]:
    """Fill in each variable whose whole value is in `env` or `outer`, in any order.

    A variable's own name stays, to be replaced with what it held before.
    """

    def value_of(name: str, pending: Collection[str]) -> str:
        def fill(match: re.Match[str]) -> str:
            other = match[1] or match[2]
            if other in pending:
                return match[0]
            value = value_of(other, [*pending, other]) if other in env else outer.get(other)
            return match[0] if value is None or _references(value) else value

        return env[name] if as_text(key, name).is_in(accepted) else _REFERENCE.sub(fill, env[name])

    return {name: value_of(name, [name]) for name in env}


def laid_over(env: Mapping[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Expanded variables, in which each one's own name is replaced with its earlier value."""
    return {name: earlier.get(name, "").join(split_on_own_name(name, env[name])) for name in env}


def ambiguous(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each expanded variable that still names another, with the first such name."""
    for name, value in env.items():
        if others := [other for other in _references(value) if other != name]:
            yield name, others[0]
