"""pip's requirements files. Every line becomes a requirement, a constraint or an option."""

import getopt
import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.requirement import (
    Needs,
    Option,
    Read,
    Requirement,
    parse_requirement,
    text_of,
)

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
}
_WITH_VALUE = (
    *_SHORT.values(),
    "--extra-index-url",
    "--global-option",
    "--hash",
    "--install-option",
    "--no-binary",
    "--only-binary",
    "--trusted-host",
    "--use-feature",
)
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_LOCATION = re.compile(r"[./~]|[\w+.-]+:|[^@;\s]*(/|\.(whl|zip|tgz|tar(\.\w+)?)([\[;\s]|$))")


class _File(NamedTuple):
    path: str
    is_constraints: bool


def read_requirements(read: Read, path: str, owner: str, named_at: str) -> Needs:
    """Return the requirements of a file and of those that it includes.

    Each file is read once, so circular includes lose nothing. `named_at` is where the first is
    named.
    """
    first = _File(posixpath.normpath(path), is_constraints=False)
    files = [first]
    origins = {first: named_at}
    needs = Needs()
    for file in files:  # The list grows as includes are found.
        content = read(file.path)
        if content is None:
            message = f"{origins[file]}: {owner} has no file {file.path}"
            raise CheckFailed(message, "Correct the path. It must name a file of the tree.")
        for number, line in logical_lines(text_of(content)):
            requires, options = _parse(line, f"{owner}:{file.path}:{number}")
            needs += Needs(constraints=requires) if file.is_constraints else Needs(requires)
            for option in options:
                if not (included := _included(option, file)):
                    needs += Needs(options=(option,))
                elif included not in origins:
                    origins[included] = option.origin
                    files.append(included)
    for constraint in needs.constraints:
        if constraint.extras:
            message = f"{constraint.origin}: a constraint cannot have extras"
            raise CheckFailed(message, "Patch that line.")
    return needs


def logical_lines(content: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, without comments and with continuations joined."""
    pending = ""
    start = 0
    for number, line in enumerate([*content.splitlines(), ""], 1):
        start = start if pending else number
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        if pending.strip():
            yield start, pending.strip()
        pending = ""


def _included(option: Option, parent: _File) -> _File | None:
    """Return the file of the tree that a -r or -c option includes, or None."""
    if option.name not in ("--requirement", "--constraint") or option.of:
        return None
    _refuse_variables(option.value, option.origin)
    if "://" in option.value:
        return None
    path = posixpath.normpath(posixpath.join(posixpath.dirname(parent.path), option.value))
    return _File(path, is_constraints=option.name == "--constraint")


def _parse(line: str, origin: str) -> tuple[tuple[Requirement, ...], list[Option]]:
    """Return a line's requirement, if it has one, and its options."""
    text, *rest = re.split(r"(?:^|\s+)(?=--?[A-Za-z])", line, maxsplit=1)
    options = _options("".join(rest), origin)
    if is_editable := not text and options[0].name == "--editable":
        text = options.pop(0).value
    if text in ("", ".", "./"):  # The folder is the project itself, which is installed anyway.
        return (), options
    if is_editable and _LOCATION.match(text) and "egg=" not in text:
        return (), [Option("--editable", text, origin), *options]
    requirement = _requirement(text, origin)
    return (requirement,), [option._replace(of=requirement) for option in options]


def _options(text: str, origin: str) -> list[Option]:
    short = "".join(f"{name[1]}:" for name in _SHORT)
    long = [*(f"{name[2:]}=" for name in _WITH_VALUE), *(name[2:] for name in _FLAGS)]
    try:
        pairs, rest = getopt.getopt(shlex.split(text), short, long)
    except (getopt.GetoptError, ValueError) as error:
        raise CheckFailed(f"{origin}: {error}", "Patch that line.") from None
    if rest:
        message = f"{origin}: unexpected {shlex.join(rest)!r} after an option"
        raise CheckFailed(message, "Patch that line.")
    return [Option(_SHORT.get(name, name), value, origin) for name, value in pairs]


def _requirement(text: str, origin: str) -> Requirement:
    """Parse a requirement. A URL is accepted only if it names its project."""
    if not _LOCATION.match(text):
        _refuse_variables(text.partition("@")[0], origin)
        return parse_requirement(text, origin)
    # With a name, the release can build the project itself, override it or exclude it.
    if "://" in text and (egg := re.search(r"[#&]egg=([\w.-]*\w(\[[\w.,-]*\])?)", text)):
        return parse_requirement(f"{egg[1]} @ {text}", origin)
    raise CheckFailed(
        f"{origin}: {text} is a URL or a path, which no hash pins",
        "Patch that line out, and name the package in 'sources' or 'python.packages'.",
    )


def _refuse_variables(text: str, origin: str) -> None:
    if variable := re.search(r"\$\{\w+\}", text):
        message = f"{origin}: {variable[0]} is an environment variable, which no lock can pin"
        raise CheckFailed(message, "Patch that line.")
