"""Converts Poetry's own tables of requirements to the standard form."""

import re
from collections.abc import Callable
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from imgbuild.inputs.python.project.requirement import Needs, Option, parse_requirement

_BOUND = re.compile(r"(\^|~=?|[<>!=]=?=?|)\s*v?(\d[\w.*+!-]*)")
_UNDERSTOOD = {"version", "extras", "markers", "python", "platform", "optional", "develop"}
_LOCATIONS = ("git", "url", "path", "file")


def dependencies(
    table: dict[str, Any], origin: Callable[[str], str], extra: str | None = None
) -> Needs:
    """Return what is always required, or with `extra` what that extra adds."""
    in_extra = {canonicalize_name(name) for name in table.get("extras", {}).get(extra, ())}
    needs = Needs()
    for name, value in table.get("dependencies", {}).items():
        for choice in value if isinstance(value, list) else [value]:
            settings = {"version": choice} if isinstance(choice, str) else choice
            wanted = canonicalize_name(name) in in_extra if extra else not settings.get("optional")
            if wanted and name != "python":
                needs += _dependency(name, settings, origin(name))
    return needs.as_implied()


def bounds(constraint: str) -> list[tuple[str, str]] | None:
    """Return the operators and versions that must all hold, or None for one like `^1 || ^2`."""
    if _BOUND.sub("", constraint).strip(" ,*"):
        return None
    pairs = []
    for operator, version in _BOUND.findall(constraint):
        if operator in ("^", "~"):
            version = version.removesuffix(".*")
            pairs += [(">=", version), ("<", _next_breaking(operator, Version(version).release))]
        else:
            pairs.append(("==" if operator in ("", "=") else operator, version))
    return pairs


def specifier(constraint: str) -> str:
    return ",".join(operator + version for operator, version in bounds(constraint) or ())


def _next_breaking(operator: str, release: tuple[int, ...]) -> str:
    """Return the first version that `^` or `~` excludes."""
    last = len(release) - 1
    first_nonzero = next((place for place, number in enumerate(release) if number), last)
    place = first_nonzero if operator == "^" else min(1, last)
    return ".".join(map(str, [*release[:place], release[place] + 1]))


def _dependency(name: str, settings: dict[str, Any], origin: str) -> Needs:
    """Return a dependency as a requirement, with an option for each key that is not understood."""
    line = f"{name}[{','.join(settings.get('extras', ()))}]"
    if location := next((settings[key] for key in _LOCATIONS if key in settings), None):
        line += f" @ {location if '://' in location else 'file:///' + location} "
    else:
        line += specifier(settings.get("version", "*"))
    if markers := _markers(settings):
        line += f"; {' and '.join(markers)}"
    requirement = parse_requirement(line, origin)
    unread = [key for key in ("version", "python") if bounds(settings.get(key, "*")) is None]
    unread += sorted(settings.keys() - _UNDERSTOOD - {"allow-prereleases"})
    options = (Option(f"{key} =", repr(settings[key]), origin, requirement) for key in unread)
    return Needs((requirement,), options=() if location else tuple(options))


def _markers(settings: dict[str, Any]) -> list[str]:
    markers = [
        f"python_{'full_' if version.count('.') > 1 else ''}version {operator} '{version}'"
        for operator, version in bounds(settings.get("python", "*")) or ()
    ]
    if platform := settings.get("platform"):
        markers.append(f"sys_platform == '{platform}'")
    if explicit := settings.get("markers"):
        markers.append(f"({explicit})")
    return markers
