"""Poetry's own tables of requirements, in the standard form."""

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
    """What is always required, or else what one extra adds."""
    named = {canonicalize_name(name) for name in table.get("extras", {}).get(extra, ())}
    needs = Needs()
    for name, given in table.get("dependencies", {}).items():
        for choice in given if isinstance(given, list) else [given]:
            settings = {"version": choice} if isinstance(choice, str) else choice
            wanted = canonicalize_name(name) in named if extra else not settings.get("optional")
            if wanted and name != "python":
                needs += _dependency(name, settings, origin(name))
    return needs.as_implied()


def bounds(constraint: str) -> list[tuple[str, str]] | None:
    """Operators and versions that must all hold; None for alternatives, as in `^1 || ^2`."""
    if _BOUND.sub("", constraint).strip(" ,*"):
        return None
    found = []
    for operator, version in _BOUND.findall(constraint):
        if operator in ("^", "~"):
            version = version.removesuffix(".*")
            found += [(">=", version), ("<", _next_breaking(operator, Version(version).release))]
        else:
            found.append(("==" if operator in ("", "=") else operator, version))
    return found


def specifier(constraint: str) -> str:
    return ",".join(operator + version for operator, version in bounds(constraint) or ())


def _next_breaking(operator: str, release: tuple[int, ...]) -> str:
    last = len(release) - 1
    first_nonzero = next((place for place, number in enumerate(release) if number), last)
    place = first_nonzero if operator == "^" else min(1, last)
    return ".".join(map(str, [*release[:place], release[place] + 1]))


def _dependency(name: str, settings: dict[str, Any], origin: str) -> Needs:
    line = f"{name}[{','.join(settings.get('extras', ()))}]"
    if location := next((settings[key] for key in _LOCATIONS if key in settings), None):
        line += f" @ {location if '://' in location else 'file:///' + location} "
    else:
        line += specifier(settings.get("version", "*"))
    if markers := _markers(settings):
        line += f"; {' and '.join(markers)}"
    one = parse_requirement(line, origin)
    unread = [key for key in ("version", "python") if bounds(settings.get(key, "*")) is None]
    unread += sorted(settings.keys() - _UNDERSTOOD - {"allow-prereleases"})
    options = (Option(f"{key} =", repr(settings[key]), origin, one) for key in unread)
    return Needs((one,), options=() if location else tuple(options))


def _markers(settings: dict[str, Any]) -> list[str]:
    markers = [
        f"python_{'full_' if version.count('.') > 1 else ''}version {operator} '{version}'"
        for operator, version in bounds(settings.get("python", "*")) or ()
    ]
    if platform := settings.get("platform"):
        markers.append(f"sys_platform == '{platform}'")
    if given := settings.get("markers"):
        markers.append(f"({given})")
    return markers
