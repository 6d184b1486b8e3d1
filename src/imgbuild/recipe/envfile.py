"""Converts a `versions.env` of shell variables into a release. The file is never run."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from imgbuild.core.errors import BadInput
from imgbuild.recipe import envindexes, envsettings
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
    """The result of converting a `versions.env`."""

    release: dict[str, Any] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    """The variables that could not be converted, and why."""
    new_sources: list[str] = field(default_factory=list)
    """The sources that the extended image does not define. They have no builder yet."""


def read_variables(text: str, file: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the values of the variables, and the reason for each line that is skipped.

    A line is skipped if it is no assignment, or if only a shell could evaluate it.
    """
    values: dict[str, str] = {}
    line_numbers: dict[str, int] = {}
    skipped = {}

    def expand(reference: re.Match[str]) -> str:
        return values.get(reference[1] or reference[2]) or reference[3] or reference[0]

    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        assignment = _ASSIGNMENT.fullmatch(line)
        if not assignment:
            skipped[f"line {number}"] = "not an assignment"
            continue
        name, raw_value = assignment.groups()
        raw_value = _without_comment(raw_value, f"{file}:{number}")
        value = " ".join(shlex.split(raw_value))
        if not raw_value.startswith("'"):
            value = _REFERENCE.sub(expand, value)
        is_plain = not (_needs_shell(raw_value, value) or name in skipped)
        # A shell would use the last assignment, so an earlier one must not be used alone.
        if name in values and values[name] != value.strip():
            message = f"{file}:{number}: {name} is given another value on line {line_numbers[name]}"
            raise BadInput(message, "Keep one of them.")
        line_numbers[name] = number
        if is_plain:
            values[name] = value.strip()
        else:
            skipped[name] = "its value needs a shell"
    return values, skipped


def _needs_shell(raw_value: str, value: str) -> bool:
    """Return whether a value has more than one word, has an expansion left, or is too long."""
    has_more_words = re.search(r"[\s;&|<>()]", re.sub(_QUOTED, "", raw_value))
    return bool(has_more_words or re.search(r"[$`]", value)) or len(value) > _MAX_VALUE


def _without_comment(raw_value: str, where: str) -> str:
    """Return a value without its comment, which starts at a `#` that begins a word."""
    # An atomic group, since Python 3.11.2 gets `*+` wrong around a lookbehind.
    match = re.fullmatch(rf"((?>(?:{_QUOTED}|(?<=\S)#|[^#'\"\\])*))(#.*)?", raw_value)
    if not match:
        raise BadInput(f"{where}: a quote is never closed, or the line ends in a backslash")
    return match[1].strip()


def source_names(variables: dict[str, str]) -> list[str]:
    """Return the prefixes of the variables that pin a repository, such as VLLM of VLLM_REPO."""
    parts = (name.rpartition("_") for name in variables)
    return [*dict.fromkeys(start for start, _, end in parts if start and end in _SOURCE_KEYS)]


def carry_over(variables: dict[str, str], image: Node | None) -> Conversion:
    """Convert variables into the keys of a release.

    `image` is the definition that the release will extend, if there is one. A prefix that names one
    of its sources or dependencies pins that. Any other prefix becomes a new source.
    """
    image_sources = image.nearest("sources").fields if image else {}
    places: dict[str, tuple[str, ...]] = {
        _normalized(dep): ("sources", name, "deps", dep)
        for name, source in image_sources.items()
        for dep in (source.fields["deps"].fields if "deps" in source.fields else ())
    }
    places |= {_normalized(name): ("sources", name) for name in image_sources}
    conversion = Conversion()
    unused = dict(variables)
    prefixes: dict[str, str] = {}
    for prefix in source_names(variables):
        names = [f"{prefix}_{end}" for end in _SOURCE_KEYS if f"{prefix}_{end}" in variables]
        values = {name: unused.pop(name) for name in names}
        conversion.left |= {name: "it is empty" for name, value in values.items() if not value}
        variable_of = _variables_by_key(values)
        pin = {key: _pin_value(key, values[name]) for key, name in variable_of.items()}
        place = places.get(_normalized(prefix))
        if (other := prefixes.setdefault(_normalized(prefix), prefix)) != prefix:
            raise BadInput(f"{other}_* and {prefix}_* name the same source", "Keep one spelling.")
        if place and "deps" in place[2:]:
            if pin.pop("ref", None):
                conversion.left[variable_of["ref"]] = "the tree's CMake gives the ref"
            is_complete = "commit" in pin
            reason = "the tree's CMake pins it; only a commit can be expected"
        else:
            is_complete = "url" in pin and bool({"commit", "ref"} & pin.keys())
            reason = f"it needs both {prefix}_REPO and {prefix}_PIN"
        if not is_complete:
            conversion.left |= dict.fromkeys(names, reason)
        elif place:
            _put(conversion.release, place, pin)
        else:
            name = prefix.lower().replace("_", "-")
            _put(conversion.release, ("sources", name), pin)
            conversion.new_sources.append(name)
    pinned = [prefix for prefix in prefixes.values() if f"{prefix}_REPO" in variables]
    of_indexes = {name: unused.pop(name) for name in [*unused] if envindexes.is_index(name)}
    if indexes := envindexes.indexes(of_indexes, conversion.left):
        has_own = image and "indexes" in image.nearest("python").fields
        kept = [{"keep": "all"}] if has_own else []
        _put(conversion.release, ("python", "indexes"), [*kept, *indexes])
    packages = []
    for path, value in envsettings.settings(unused, pinned, conversion.left):
        if path == envsettings.PACKAGES:
            packages.append(value)
        else:
            _put(conversion.release, path, value)
    if packages:
        inherited = [{"keep": "all"}] if image else []
        _put(conversion.release, envsettings.PACKAGES, [*inherited, *packages])
    return conversion


def _variables_by_key(variables: dict[str, str]) -> dict[str, str]:
    """Map each key of a source to the variable that gives it. Raise if two disagree."""
    variable_of: dict[str, str] = {}
    for name, value in variables.items():
        key = _SOURCE_KEYS[name.rpartition("_")[2]]
        if key == "pin":
            key = "commit" if re.fullmatch(r"[0-9a-fA-F]{7,40}", value) else "ref"
        first = variable_of.setdefault(key, name) if value else name
        if _pin_value(key, variables[first]) != _pin_value(key, value):
            raise BadInput(f"{first} and {name} give different values of '{key}'", "Keep one.")
    return variable_of


def _pin_value(key: str, value: str) -> str:
    return value.lower() if key in ("commit", "tree") else value


def _normalized(name: str) -> str:
    """Return a name in a form that ignores case and punctuation."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _put(mapping: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    """Set the value at a path. A mapping only adds the keys that are not there yet."""
    for key in path[:-1]:
        mapping = mapping.setdefault(key, {})
    mapping[path[-1]] = value | mapping.get(path[-1], {}) if isinstance(value, dict) else value
