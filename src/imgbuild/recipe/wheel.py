"""A wheel that a release gives by URL or path, written in any of the ways that pip takes."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

WRITTEN = re.compile(
    r"(?:(?P<name>[\w.-]+) *(?P<extras>\[[^\]]*\])? *@ *)?"
    r"(?P<place>\w+://[^\s#]+?\.whl(?:\?[^\s#]*)?|[^:#]+\.whl)"
    r"(?P<more>\[[^\]]*\])?(?:#(?P<hash>\S*))?(?P<marker> *;.*)?"
)


class DirectWheel(NamedTuple):
    place: str
    """Its URL, or its name in the workspace."""
    sha256: str | None
    file: str
    name: str
    requirement: str
    """What the resolver is asked for in its place."""

    @property
    def is_url(self) -> bool:
        return "://" in self.place


def direct_wheel(text: str) -> DirectWheel | None:
    """None if the text does not name a wheel. Raises ValueError if it names one wrongly."""
    if not (found := WRITTEN.fullmatch(text)):
        return None
    place = found["place"]
    if "://" in place and not re.match("(https?|file)://", place):
        raise ValueError(f"{place} is not an http, https or file URL")
    file = (unquote(urlsplit(place).path) if "://" in place else place).rpartition("/")[2]
    name, version, _, _ = parse_wheel_filename(file)
    if found["name"] and canonicalize_name(found["name"]) != name:
        raise ValueError(f"{file} is a wheel of {name}, not of {found['name']}")
    if found["hash"] is not None and not re.fullmatch("sha256=[0-9a-fA-F]{64}", found["hash"]):
        raise ValueError(f"after the # of {file}, expected sha256= and 64 digits")
    extras = found["extras"] or found["more"] or ""
    requirement = Requirement(f"{name}{extras}=={version} {found['marker'] or ''}")
    return DirectWheel(
        place, found["hash"] and found["hash"][7:].lower(), file, name, str(requirement)
    )
