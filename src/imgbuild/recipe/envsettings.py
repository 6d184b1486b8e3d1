"""The variables of a `versions.env` that pin no repository: the base, packages and settings."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml
from packaging.utils import canonicalize_name
from packaging.version import Version

import imgbuild
from imgbuild.core.errors import BadInput
from imgbuild.cuda.arch import Arch
from imgbuild.recipe.values import matching

_NAMES = Path(imgbuild.__file__).parent / "starter/version-variables.yaml"
_BASE = re.compile(r"(\w+_)?BASE_IMAGE|CUDA_IMAGE")
_SETTINGS: dict[str, tuple[tuple[str, ...], Callable[[str], str]]] = {
    "TORCH_CUDA_ARCH_LIST": (("cuda_arch",), lambda text: str(Arch.parse(text))),
    "MAX_JOBS": (("jobs", "max"), matching(r"[1-9][0-9]*", "a number of jobs")),
    "PYTHON_VERSION": (
        ("python", "version"),
        lambda text: "{0.major}.{0.minor}".format(Version(text)),
    ),
}
PACKAGES = ("python", "packages")


class Setting(NamedTuple):
    """A value, and the path of its key in the release."""

    path: tuple[str, ...]
    value: str


def settings(
    variables: Mapping[str, str], sources: Collection[str], left: dict[str, str]
) -> Iterator[Setting]:
    """Yield the release's settings that the variables give.

    `sources` are the prefixes of the repositories. Each variable that cannot be converted is added
    to `left`, with the reason.
    """
    base, used = _base(variables, left)
    if base:
        yield Setting(("base",), base)
    for name, value in variables.items():
        if name in used:
            continue
        try:
            if name in _SETTINGS:
                path, convert = _SETTINGS[name]
                yield Setting(path, convert(value))
            elif name.endswith("_VERSION"):
                yield Setting(PACKAGES, _package(name.removesuffix("_VERSION"), value, sources))
            else:
                left.setdefault(name, "no key of a release is known for it")
        except ValueError as error:
            left[name] = str(error)


def _base(variables: Mapping[str, str], left: dict[str, str]) -> tuple[str | None, list[str]]:
    """Return the base image with any digest, and the names of the variables that gave it."""
    names = [name for name, value in variables.items() if value and _BASE.fullmatch(name)]
    if "BASE_IMAGE" in names:
        names = ["BASE_IMAGE"]
    if len({variables[name] for name in names}) != 1:
        left |= dict.fromkeys(names, "there are several bases; choose one with --base")
        return None, []
    image, _, inline_digest = variables[names[0]].partition("@")
    stems = [stem for name in names for stem in (name, name.removesuffix("_IMAGE"))]
    digest_names = [f"{stem}_DIGEST" for stem in stems if variables.get(f"{stem}_DIGEST")]
    values = filter(None, [inline_digest, *(variables[name] for name in digest_names)])
    digests = {value.lower().rpartition(":")[2] for value in values}
    if len(digests) > 1:
        message = f"{' and '.join([names[0], *digest_names])} give different digests"
        raise BadInput(message, "Keep one.")
    return image + "".join(f"@sha256:{digest}" for digest in digests), [*names, *digest_names]


def _package(prefix: str, version: str, sources: Collection[str]) -> str:
    """Return the requirement for PREFIX_VERSION. Raise ValueError if it is no Python package."""
    names = yaml.safe_load(_NAMES.read_text())
    if prefix in sources:
        raise ValueError(f"the pin of the source decides it; give a tag as {prefix}_REF")
    for reason, prefixes in names["others"].items():
        if prefix in prefixes:
            raise ValueError(reason)
    return f"{names['packages'].get(prefix) or canonicalize_name(prefix)}=={Version(version)}"
