"""Checks that a lock does what the options in a tree's requirements files ask."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.inputs.python.project.requirement import Option, Requirement
from imgbuild.inputs.python.solving.request import Request
from imgbuild.inputs.python.solving.settings import comparable_url, index_urls
from imgbuild.recipe.lock import FilePin, in_group

# The resolver is told of --pre. Every lock prefers wheels, and holds a hash for each file.
# The last two only say how pip itself works.
_HONOURED = ("--pre", "--prefer-binary", "--require-hashes", "--trusted-host", "--use-feature")
_ADD_INDEX = "If packages should come from there, add it to 'python.indexes'."
_OVERRIDE = "Patch that line, or replace it in 'python.overrides'."


class Unmet(NamedTuple):
    """An option that the lock does not honour."""

    option: Option
    detail: str
    advice: str
    doubt: Doubt | None = None
    """Set if the lock may be right without the option. Otherwise it is an error."""


def unmet_options(request: Request, packages: Mapping[str, FilePin]) -> Iterator[Unmet]:
    """Yield each option that the locked packages do not honour."""
    hashes: dict[Requirement, list[Option]] = {}
    for option in request.options:
        if option.of is None:
            yield from _unmet_general(option, request, in_group(dict(packages), "run"))
        elif not request.stands(option.of):
            continue
        elif option.name == "--hash":
            hashes.setdefault(option.of, []).append(option)
        else:
            yield Unmet(option, f"{option} is not supported, on {option.of.name}", _OVERRIDE)
    for requirement, listed in hashes.items():
        if requirement.name in packages:
            yield from _unmet_hashes(listed, packages[requirement.name])


def _unmet_general(
    option: Option, request: Request, pins: Mapping[str, FilePin]
) -> Iterator[Unmet]:
    """Yield the problem, if any, of an option that applies to all requirements."""
    if option.name in ("--index-url", "--extra-index-url"):
        indexes = [*(index.url for index in request.python.indexes), *index_urls()]
        if comparable_url(option.value) not in map(comparable_url, indexes):
            if option.name == "--extra-index-url" and _serves_what_is_left_out(option, request):
                return
            advice = f"{_ADD_INDEX} If not, patch that line out."
            doubt = Doubt("unused-index", comparable_url(option.value))
            yield Unmet(option, f"{option} is not an index of the release", advice, doubt)
    elif option.name == "--find-links":
        detail = f"{option} is not used: only the release and your uv or pip settings name indexes"
        doubt = Doubt("unused-index", comparable_url(option.value))
        yield Unmet(option, detail, "Patch that line out.", doubt)
    elif option.name in ("--no-binary", "--only-binary"):
        yield from _unmet_binaries(option, request, pins)
    elif option.name in ("--editable", "--requirement", "--constraint"):
        advice = "Patch that line out, and name what it brings in 'sources' or 'python.packages'."
        yield Unmet(option, f"{option} is a URL or a path, which no hash pins", advice)
    elif option.name not in _HONOURED:
        yield Unmet(option, f"{option} is not supported", "Patch that line out.")


def _serves_what_is_left_out(index: Option, request: Request) -> bool:
    """Return whether an extra index seems to be there for an excluded package.

    That is so if a later line of its file requires one. All other packages were found without it.
    """
    file, _, line = index.origin.rpartition(":")
    left_out = (need for need in request.wanted["run"] if need.name in request.python.exclude)
    places = (need.origin.rpartition(":") for need in left_out)
    return any(other == file and int(number) > int(line) for other, _, number in places)


def _unmet_binaries(
    option: Option, request: Request, pins: Mapping[str, FilePin]
) -> Iterator[Unmet]:
    """Yield the problem, if any, of a --no-binary or --only-binary option."""
    names: set[str] = set(map(canonicalize_name, option.value.split(",")))
    if ":all:" in names:  # As in pip, a name under the opposite option is an exception.
        others = (o.value for o in request.options if o.name.endswith("-binary") and o != option)
        names = pins.keys() - set(map(canonicalize_name, ",".join(others).split(",")))
    named = {name: pin for name, pin in pins.items() if name in names}
    if option.name == "--no-binary":
        if wheels := [name for name, pin in named.items() if not pin.is_sdist]:
            detail = f"{option}, but a wheel is locked for {some(wheels)}"
            yield Unmet(option, detail, "Add each to 'python.from_source', or patch that line out.")
    elif sdists := [n for n in named if named[n].is_sdist and n not in request.python.from_source]:
        detail = f"{option}, but no wheel fits for {some(sdists)}"
        yield Unmet(option, detail, "Add each to 'python.from_source', or choose another version.")


def _unmet_hashes(listed: list[Option], pin: FilePin) -> Iterator[Unmet]:
    """Yield the problem, if any, of a requirement's --hash options."""
    hashes = {o.value.lower() for o in listed if re.fullmatch(r"(?i)sha256:[0-9a-f]{64}", o.value)}
    first = listed[0]
    if not hashes:
        detail = f"{first} is not a SHA-256, so it was not compared with the lock's"
        yield Unmet(first, detail, _OVERRIDE)
    elif f"sha256:{pin.sha256}" not in hashes:
        detail = f"{first.origin}: SHA-256 mismatch: no --hash is {pin.sha256}, that of {pin.file}"
        yield Unmet(first, detail, _OVERRIDE)
