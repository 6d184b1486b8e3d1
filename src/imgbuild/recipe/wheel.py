"""A wheel that a release gives by URL or path, written in any of the ways that pip takes."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

# [NAME[EXTRAS] @] URL-OR-PATH[EXTRAS][#HASH][; MARKER]
WHEEL_REFERENCE = re.compile(
    r"(?:(?P<name>[\w.-]+) *(?P<extras>\[[^\]]*\])? *@ *)?"
    r"(?P<place>\w+://[^\s#]+?\.whl(?:\?[^\s#]*)?|[^:#]+\.whl)"
    r"(?P<more>\[[^\]]*\])?(?:#(?P<hash>\S*))?(?P<marker> *;.*)?"
)


class DirectWheel(NamedTuple):
    """A wheel that is given by URL or path, and not looked up in an index."""

    place: str
    """Its URL, or its name in the workspace."""
    sha256: str | None
    file: str
    name: str
    requirement: str
    """The requirement NAME==VERSION, with extras and marker, that the resolver gets instead."""

    @property
    def is_url(self) -> bool:
        return "://" in self.place


def direct_wheel(text: str) -> DirectWheel | None:
    """Parse a wheel's URL or path. Return None for other text, and raise ValueError if invalid."""
    if not (match := WHEEL_REFERENCE.fullmatch(text)):
        return None
    place = match["place"]
    if "://" in place and not re.match("(https?|file)://", place):
        raise ValueError(f"{place} is not an http, https or file URL")
    file = (unquote(urlsplit(place).path) if "://" in place else place).rpartition("/")[2]
    name, version, _, _ = parse_wheel_filename(file)
    if match["name"] and canonicalize_name(match["name"]) != name:
        raise ValueError(f"{file} is a wheel of {name}, not of {match['name']}")
    if match["hash"] is not None and not re.fullmatch("sha256=[0-9a-fA-F]{64}", match["hash"]):
        raise ValueError(f"after the # of {file}, expected sha256= and 64 digits")
    extras = match["extras"] or match["more"] or ""
    requirement = Requirement(f"{name}{extras}=={version} {match['marker'] or ''}")
    sha256 = match["hash"] and match["hash"].removeprefix("sha256=").lower()
    return DirectWheel(place, sha256, file, name, str(requirement))
