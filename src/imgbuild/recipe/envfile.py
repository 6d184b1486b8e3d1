"""Converts a `versions.env` of shell variables into a release. The file is never run."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from imgbuild.core.errors import BadInput
from imgbuild.recipe import envsettings
from imgbuild.recipe.document import Node

_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(.*)")
_REFERENCE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}")
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'|\\."""
_SOURCE_KEYS = {
    "REPO": "url",
    "PIN": "pin",
    "COMMIT": "pin",
    "TREE": "tree",
    "REF": "ref",
    "BRANCH": "ref",
}
_MAX_VALUE = 4096


@dataclass
class Conversion:
    release: dict[str, Any] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    """The variables that could not be converted, and why."""
    new_sources: list[str] = field(default_factory=list)
    """Those that the image does not have, and so have no builder yet."""


def read_variables(text: str, file: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables, and the lines that would need a shell to evaluate."""
    values: dict[str, str] = {}
    lines: dict[str, int] = {}
    left = {}

    def expand(reference: re.Match[str]) -> str:
        return values.get(reference[1] or reference[2]) or reference[3] or reference[0]

    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        found = _ASSIGNMENT.fullmatch(line)
        if not found:
            left[f"line {number}"] = "not an assignment"
            continue
        name, written = found.groups()
        written = _without_comment(written, f"{file}:{number}")
        value = " ".join(shlex.split(written))
        if not written.startswith("'"):
            value = _REFERENCE.sub(expand, value)
        is_plain = not (_needs_shell(written, value) or name in left)
        # A shell would use the last assignment, so an earlier one must not be used alone.
        if name in values and values[name] != value.strip():
            message = f"{file}:{number}: {name} is given another value on line {lines[name]}"
            raise BadInput(message, "Keep one of them.")
        lines[name] = number
        if is_plain:
            values[name] = value.strip()
        else:
            left[name] = "its value needs a shell"
    return values, left


def _needs_shell(written: str, value: str) -> bool:
    has_more_words = re.search(r"[\s;&|<>()]", re.sub(_QUOTED, "", written))
    return bool(has_more_words or re.search(r"[$`]", value)) or len(value) > _MAX_VALUE


def _without_comment(written: str, where: str) -> str:
    """A comment starts at a `#` that begins a word."""
    # An atomic group, since Python 3.11.2 gets `*+` wrong around a lookbehind.
    found = re.fullmatch(rf"((?>(?:{_QUOTED}|(?<=\S)#|[^#'\"\\])*))(#.*)?", written)
    if not found:
        raise BadInput(f"{where}: a quote is never closed, or the line ends in a backslash")
    return found[1].strip()


def source_names(variables: dict[str, str]) -> list[str]:
    parts = (name.rpartition("_") for name in variables)
    return [*dict.fromkeys(start for start, _, end in parts if start and end in _SOURCE_KEYS)]


def carry_over(variables: dict[str, str], image: Node | None) -> Conversion:
    """`image` is the definition that the release will extend, if there is one."""
    known = image.nearest("sources").fields if image else {}
    places: dict[str, tuple[str, ...]] = {
        _key(dep): ("sources", name, "deps", dep)
        for name, source in known.items()
        for dep in (source.fields["deps"].fields if "deps" in source.fields else ())
    }
    places |= {_key(name): ("sources", name) for name in known}
    carried = Conversion()
    unused = dict(variables)
    prefixes: dict[str, str] = {}
    for prefix in source_names(variables):
        names = [f"{prefix}_{end}" for end in _SOURCE_KEYS if f"{prefix}_{end}" in variables]
        given = {name: unused.pop(name) for name in names}
        carried.left |= {name: "it is empty" for name, value in given.items() if not value}
        origins = _origins(given)
        pin = {key: _pin_value(key, given[name]) for key, name in origins.items()}
        place = places.get(_key(prefix))
        if (other := prefixes.setdefault(_key(prefix), prefix)) != prefix:
            raise BadInput(f"{other}_* and {prefix}_* name the same source", "Keep one spelling.")
        if place and "deps" in place[2:]:
            if pin.pop("ref", None):
                carried.left[origins["ref"]] = "the tree's CMake gives the ref"
            whole = "commit" in pin
            need = "the tree's CMake pins it; only a commit can be expected"
        else:
            whole = "url" in pin and bool({"commit", "ref"} & pin.keys())
            need = f"it needs both {prefix}_REPO and {prefix}_PIN"
        if not whole:
            carried.left |= dict.fromkeys(names, need)
        elif place:
            _put(carried.release, place, pin)
        else:
            name = prefix.lower().replace("_", "-")
            _put(carried.release, ("sources", name), pin)
            carried.new_sources.append(name)
    pinned = [prefix for prefix in prefixes.values() if f"{prefix}_REPO" in variables]
    packages = []
    for path, value in envsettings.settings(unused, pinned, carried.left):
        if path == envsettings.PACKAGES:
            packages.append(value)
        else:
            _put(carried.release, path, value)
    if packages:
        inherited = [{"keep": "all"}] if image else []
        _put(carried.release, envsettings.PACKAGES, [*inherited, *packages])
    return carried


def _origins(variables: dict[str, str]) -> dict[str, str]:
    """For each key of a source, the variable that gives it."""
    origins: dict[str, str] = {}
    for name, value in variables.items():
        key = _SOURCE_KEYS[name.rpartition("_")[2]]
        if key == "pin":
            key = "commit" if re.fullmatch(r"[0-9a-fA-F]{7,40}", value) else "ref"
        first = origins.setdefault(key, name) if value else name
        if _pin_value(key, variables[first]) != _pin_value(key, value):
            raise BadInput(f"{first} and {name} give different values of '{key}'", "Keep one.")
    return origins


def _pin_value(key: str, value: str) -> str:
    return value.lower() if key in ("commit", "tree") else value


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _put(mapping: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        mapping = mapping.setdefault(key, {})
    mapping[path[-1]] = value | mapping.get(path[-1], {}) if isinstance(value, dict) else value
