"""The commands that set variables. Each result is computed, or marked as unknown."""

import posixpath
import re
from collections.abc import Callable, Collection
from itertools import pairwise

from imgbuild.inputs.cmake.reader.conditions import version
from imgbuild.inputs.cmake.reader.scope import MAX_VALUE, Scope, items, key
from imgbuild.inputs.cmake.reader.syntax import by_keyword
from imgbuild.inputs.cmake.reader.values import UNKNOWN, UNSET, either

Read = Callable[[str], str | None]
"""The text of a file, by its absolute path."""

# Commands whose first argument is the variable that they set.
_WRITES_FIRST = re.compile(
    r"get_\w+|find_(program|path|file|library)|unset|separate_arguments|try_(compile|run)"
)
# Commands that may set any variable that they name.
_WRITES_NAMED = ("string", "list", "file", "math", "execute_process", "cmake_path")
_POLICY_VERSION = "CMAKE_MINIMUM_REQUIRED_VERSION"


def assign(name: str, words: list[str], scope: Scope, read: Read, defines: Collection[str]) -> None:
    """Carry out a command that may set variables.

    A variable in `defines`, which the release sets, keeps its value if the new one is unknown.
    """
    match [name, *words]:
        case ["set", variable, *values]:
            _set(variable, values, scope)
        case ["option", variable, *rest]:
            _set_cache_default(variable, rest[1] if len(rest) > 1 else "OFF", scope)
        case ["cmake_minimum_required", "VERSION", versions, *_]:
            scope.variables[_POLICY_VERSION] = versions.rpartition("...")[2]
        case ["cmake_parse_arguments", "PARSE_ARGV", skipped, prefix, flags, single, multi]:
            passed = items(scope.get("ARGV") or "")[version(skipped)[0] :]
            _parse_arguments(prefix, flags, f"{single};{multi}", passed, scope)
        case ["cmake_parse_arguments", prefix, flags, single, multi, *passed]:
            _parse_arguments(prefix, flags, f"{single};{multi}", passed, scope)
        case _ if _WRITES_FIRST.fullmatch(name) or name in _WRITES_NAMED:
            if computed := _computed([name, *words], scope, read):
                variable, value = computed
                if len(value) <= MAX_VALUE and (UNKNOWN not in value or name == "list"):
                    scope.variables[variable] = value
                    return
            outputs = _outputs([name, *words])
            scope.variables |= {output: UNKNOWN for output in outputs if output not in defines}
            forget(words if name in _WRITES_NAMED else [], scope, defines)


def forget(words: list[str], scope: Scope, defines: Collection[str]) -> None:
    """Mark as unknown every variable that an unsupported command names, since it may set them."""
    for word in words:
        if word not in defines and scope.get(word) is not None:
            scope.variables[word] = UNKNOWN


def _set(name: str, values: list[str], scope: Scope) -> None:
    """Carry out `set()`."""
    if values[-1:] == ["PARENT_SCOPE"]:
        scope.variables[key("PARENT", name)] = ";".join(values[:-1])
    elif "CACHE" in values:
        value = ";".join(values[: values.index("CACHE")])
        forced = values[-1] == "FORCE" or values[values.index("CACHE") + 1 :][:1] == ["INTERNAL"]
        is_new = key("CACHE", name) not in scope.variables
        # Before policy CMP0126, writing the cache removed a plain variable of that name.
        if (forced or is_new) and version(scope.get(_POLICY_VERSION) or "3.21") < version("3.21"):
            scope.variables.pop(name, None)
        if forced:
            scope.variables[key("CACHE", name)] = value
        else:
            _set_cache_default(name, value, scope)
    else:
        scope.variables[name] = ";".join(values)


def _set_cache_default(name: str, default: str, scope: Scope) -> None:
    """Give a cache variable a default, which applies only where it is not set yet."""
    cached = scope.variables.setdefault(key("CACHE", name), default)
    if UNSET in cached:
        scope.variables[key("CACHE", name)] = either([cached.replace(UNSET, default), default])


def _parse_arguments(prefix: str, flags: str, valued: str, passed: list[str], scope: Scope) -> None:
    """Carry out `cmake_parse_arguments()`. `valued` lists the keywords that take values."""
    groups = by_keyword(passed, items(f"{flags};{valued}"))
    # An argument that is wholly unknown may be any keyword.
    absent = UNKNOWN if UNKNOWN in passed else None
    for keyword in items(flags):
        scope.variables[f"{prefix}_{keyword}"] = "TRUE" if keyword in groups else absent or "FALSE"
    groups["UNPARSED_ARGUMENTS"] = groups[""]
    for keyword in [*items(valued), "UNPARSED_ARGUMENTS"]:
        value = ";".join(groups.get(keyword, ()))
        scope.variables[f"{prefix}_{keyword}"] = value or absent or either([UNSET, ""])


def _computed(words: list[str], scope: Scope, read: Read) -> tuple[str, str] | None:
    """Return the variable that a command sets and its value, or None if that is not supported.

    Only the commands that projects use to put pins together are supported.
    """
    here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
    match words:
        case ["list", "APPEND", name, *values]:
            return name, ";".join([*items(scope.get(name) or ""), *values])
        case ["list", "PREPEND", name, *values] | ["list", "INSERT", name, "0", *values]:
            return name, ";".join([*values, *items(scope.get(name) or "")])
        case _ if any(UNKNOWN in word for word in words):
            return None
        case ["string", "APPEND", name, *values]:
            return name, "".join([scope.get(name) or "", *values])
        case ["string", "CONCAT", name, *values]:
            return name, "".join(values)
        case ["string", "STRIP", text, name]:
            return name, text.strip()
        case ["string", "TOLOWER" | "TOUPPER" as case, text, name]:
            return name, text.lower() if case == "TOLOWER" else text.upper()
        case ["string", "REPLACE", old, new, name, *values] if old and len(new) < 256:
            return name, "".join(values).replace(old, new)
        case ["string", "REGEX", "REPLACE", pattern, new, name, *values]:
            return name, _substituted(pattern, new, "".join(values))
        case ["get_filename_component", name, path, "ABSOLUTE" | "REALPATH"]:
            return name, posixpath.normpath(posixpath.join(here, path))
        case ["get_filename_component", name, path, "DIRECTORY" | "PATH"]:
            return name, posixpath.dirname(path)
        case ["file", "READ" | "STRINGS" as how, path, name]:
            content = read(posixpath.normpath(posixpath.join(here, path))) or UNKNOWN
            return name, content if how == "READ" else ";".join(content.splitlines())
    return None


def _substituted(pattern: str, new: str, text: str) -> str:
    """Return the result of `string(REGEX REPLACE)`, or UNKNOWN.

    It is computed only for patterns that Python reads as CMake does, and that cannot run for long.
    """
    differs = re.search(r"\\\w|[{}]|\[\[|\(\?|[)*+?][*+?]|\||\[[^\]]*\\", pattern)
    if differs or len(re.findall(r"[*+?]", pattern)) > 3 or max(len(text), len(new)) > 256:
        return UNKNOWN
    try:
        result = re.sub(pattern, new.replace("\\0", r"\g<0>"), text)
        # Versions of CMake differ on a pattern that matches nothing, or again after its `^`.
        again = pattern.startswith("^") and re.match(pattern, re.sub(pattern, "", text))
        return UNKNOWN if again or re.fullmatch(pattern, "") else result
    except re.error:
        return UNKNOWN


def _outputs(words: list[str]) -> list[str]:
    """Return the variables that a command sets, which need not have been set before."""
    match words:
        case ["execute_process" | "cmake_path", *rest] if rest[:1] != ["GET"]:
            return [word for before, word in pairwise(rest) if before.endswith("_VARIABLE")]
        case ["string", "REGEX", "REPLACE", _, _, name, *_] | ["string", "REPLACE", _, _, name, *_]:
            return [name]
        case ["string", "REGEX", _, _, name, *_] | ["string", "JOIN", _, name, *_]:
            return [name]
        case ["file", "READ" | "STRINGS", _, name, *_]:
            return [name]
        case ["string", "JSON" | "APPEND" | "PREPEND" | "CONCAT" | "TIMESTAMP", name, *_]:
            return [name]
        case ["math" | "file", "EXPR" | "GLOB" | "GLOB_RECURSE" | "RELATIVE_PATH", name, *_]:
            return [name]
        case ["string" | "cmake_path", *_, name] | ["list", "GET" | "JOIN" | "POP_FRONT", *_, name]:
            return [name]
    return words[1:2] if _WRITES_FIRST.fullmatch(words[0]) else []
