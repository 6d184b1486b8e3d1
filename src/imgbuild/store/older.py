"""Opens the records that released versions of imgbuild wrote in another form.

A field that was only added needs nothing here, since the record's model gives it a default.
The kind "scores" is not read: it holds the numbers of failed gates, which are no baselines.
"""

from dataclasses import dataclass
from typing import Any

from imgbuild.store.records import Durable


def tag_history(record: dict[str, Any]) -> dict[str, Any]:
    """Add the serial numbers, which the first release did not record."""
    count = len(record["identities"])
    return {"serials": list(range(count)), "latest": count - 1} | record


def last_build(record: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings of a record with no build key, since they have other names."""
    return record if record.get("key") else record | {"key": None, "facts": {}}


@dataclass(frozen=True)
class Deployments:
    """The first release kept one history of a tag for all nodes, and not one for each."""

    nodes: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()


DEPLOYMENTS = Durable("deployments", Deployments)
