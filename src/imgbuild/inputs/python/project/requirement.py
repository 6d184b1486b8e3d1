"""A project's requirements, each with the file and line that it comes from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from packaging import requirements as pep508
from packaging.utils import canonicalize_name

from imgbuild.core.errors import CheckFailed
from imgbuild.core.textfile import as_utf8

Read = Callable[[str], bytes | None]


class Requirement(NamedTuple):
    """A requirement and its origin."""

    requirement: pep508.Requirement
    origin: str
    implied: bool = False
    """Whether it comes from setup.py, `setup_requires`, a backend's own tables or an extra.

    A lock's `inputs` leave those out.
    """

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def extras(self) -> set[str]:
        return {canonicalize_name(extra) for extra in self.requirement.extras}

    def allows(self, version: str) -> bool:
        return self.requirement.specifier.contains(version, prereleases=True)

    def __str__(self) -> str:
        return f"{self.requirement} ({self.origin})"


class Option(NamedTuple):
    """A setting beside the requirements, such as `--pre`."""

    name: str
    value: str
    origin: str
    of: Requirement | None = None
    """The requirement that it belongs to, if it does not apply to all."""

    def __str__(self) -> str:
        return f"{self.origin}: {self.name} {self.value}".rstrip()


@dataclass(frozen=True)
class Needs:
    """The requirements, constraints and options of a project or a requirements file."""

    requires: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    """Bounds on packages that are installed only if something else requires them."""
    options: tuple[Option, ...] = ()

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(
            self.requires + other.requires,
            self.constraints + other.constraints,
            self.options + other.options,
        )

    def as_implied(self) -> "Needs":
        requires = tuple(need._replace(implied=True) for need in self.requires)
        return Needs(requires, self.constraints, self.options)


def parse_requirement(line: str, origin: str) -> Requirement:
    if "\N{REPLACEMENT CHARACTER}" in line:
        raise CheckFailed(f"{origin}: this is not UTF-8 text", "Patch that line.")
    try:
        return Requirement(pep508.Requirement(line), origin)
    except pep508.InvalidRequirement:
        raise CheckFailed(f"{origin}: {line!r} is not a requirement", "Patch that line.") from None


def text_of(content: bytes | None) -> str:
    """Decode a file, replacing any bad bytes.

    They are harmless in a comment. In a requirement, `parse_requirement` refuses them.
    """
    return as_utf8(content or b"").decode(errors="replace")


def with_marker(line: str, marker: str) -> str:
    """Return a requirement's line with one more condition."""
    if not marker:
        return line
    requirement, _, old = line.partition(";")
    return f"{requirement} ; ({old}) and ({marker})" if old else f"{requirement} ; {marker}"


def line_of(text: str, pattern: str, file: str) -> str:
    """Return FILE:LINE of a pattern, for the formats whose parsers keep no line numbers."""
    numbers = (n for n, line in enumerate(text.split("\n"), 1) if re.search(pattern, line))
    return next((f"{file}:{number}" for number in numbers), file)
