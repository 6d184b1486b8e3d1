"""Doubts: cases where imgbuild cannot tell whether the image will be what the release says.

Each is an error, until the release names that one case under `accept`.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

Accepted = Mapping[str, Collection[str]]
"""A release's `accept`: the cases of each kind."""


class Doubt(NamedTuple):
    kind: str
    case: str
    """What tells this case from others of its kind, such as a path or a package."""

    def is_in(self, accepted: Accepted) -> bool:
        return self.case in accepted.get(self.kind, ())

    @property
    def advice(self) -> str:
        return f"If it is right as it is, add '{self.case}' to the list 'accept.{self.kind}'."
