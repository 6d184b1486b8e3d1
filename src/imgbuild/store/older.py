"""Opens the records that released versions of imgbuild wrote in another form.

A field that was only added needs nothing here, since the record's model gives it a default.
Results and history were once kept in the store alone. They are read from here, and never written.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from imgbuild.store.records import Durable
from imgbuild.store.store import Store

RELEASED_PROBES = {
    "serving": (
        "4a134e4819f5fe3ade579356a728bd98cae789105ed43ed090499b1d7459ab80",
        "2df1daff4e67a0a996c9f862f073fe561ff2e299e3b86bf0a75aa22f84872c37",
    ),
    "command": (
        "d207feddd2a040022478a79c96496ecbd0930dbd827265f1f26053e70b40460a",
        "2b6f1500a614b300c64539e0cc016b2b8e29c93cdcf863503f3935fdf74e5999",
    ),
}
"""The digests of the earlier built-in probes that read numbers. They are in the keys of SCORES."""


class Verdict(NamedTuple):
    """A gate's last result on an image."""

    state: Literal["pass", "fail", "error", "not-run"]
    check: dict[str, Any]
    """The gate's probe, arguments and limits."""
    setup: str | None = None
    """A digest of its container's settings and its own files. The second release lacks it."""
    failures: int = 0


@dataclass(frozen=True)
class _TagHistory:
    tag: str
    identities: list[str]
    serials: list[int] | None = None
    """The first release had none."""


@dataclass(frozen=True)
class _Deployments:
    """The first release kept one history of a tag for all nodes, and not one for each."""

    nodes: tuple[str, ...] = ()
    identities: tuple[str, ...] = ()


VERDICTS = Durable("verdicts", dict[str, Verdict])
LATEST_SCORES = Durable("latest-scores", dict[str, dict[str, float]])
SCORES = Durable("passed-scores", dict[str, float]), Durable("scores", dict[str, float])
"""By identity and method. The second kind also holds the numbers of gates that failed."""
_TAGS = Durable("tags", _TagHistory)
_NODES = Durable("node-histories", list[tuple[str, list[tuple[int, str]]]])
_DEPLOYMENTS = Durable("deployments", _Deployments)


def recorded_tags(store: Store) -> list[str]:
    return [saved.tag for saved in store.records(_TAGS)]


def moves(store: Store, tag: str) -> list[dict[str, Any]]:
    """Return the history that only the store kept of a tag, as the fields of each `Move`."""
    if not (saved := store.recall(_TAGS, tag)):
        return []
    built = list(zip(saved.serials or range(len(saved.identities)), saved.identities, strict=False))
    if (by_node := store.recall(_NODES, tag)) is None:
        shared = store.recall(_DEPLOYMENTS, tag) or _Deployments()
        sent = [one for one in built if one[1] in shared.identities]
        by_node = [(name, sent) for name in shared.nodes]
    moves = []
    for serial, identity in sorted({*built, *(one for _, own in by_node for one in own)}):
        image = {"identity": identity, "release": tag.rpartition(":")[2]}
        if (serial, identity) in built:
            moves.append({"at": 2 * serial + 1, "action": "set", **image})
        if nodes := [name for name, own in by_node if (serial, identity) in own]:
            moves.append({"at": 2 * serial + 2, "action": "sync", "nodes": nodes, **image})
    return moves


def last_build(record: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings of a record with no build key, since they have other names."""
    return record if record.get("key") else record | {"key": None, "facts": {}}


def jit_key(label: str, identity: str, length: int) -> str:
    """Return the JIT key of an image with this label.

    A released version's label is shorter and left out most sources, so its image shares no cache.
    """
    return label if len(label) == length else identity[:length]
