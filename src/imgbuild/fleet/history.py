"""The images that a tag has pointed to on each node. An entry is written before the tag moves."""

from collections.abc import Iterable

from imgbuild.image import tags
from imgbuild.image.tags import Tagging
from imgbuild.store.files import Store

History = dict[str, list[Tagging]]
"""By node, oldest first."""

_KIND = "node-histories"


def of_nodes(store: Store, tag: str) -> History:
    if (saved := store.recall(_KIND, tag)) is not None:
        return {name: [Tagging(*one) for one in taggings] for name, taggings in saved}
    # A store of the first release has one list for all its nodes.
    shared = store.recall("deployments", tag) or {"nodes": [], "identities": []}
    taggings = [one for one in tags.history(store, tag) if one.identity in shared["identities"]]
    return {name: list(taggings) for name in shared["nodes"]}


def record(store: Store, tag: str, history: History) -> None:
    store.remember(_KIND, tag, list(history.items()))


def add(store: Store, tag: str, nodes: Iterable[str], tagging: Tagging) -> None:
    history = of_nodes(store, tag)
    record(
        store, tag, history | {name: sorted({*history.get(name, ()), tagging}) for name in nodes}
    )


def sent(history: History) -> list[Tagging]:
    """The identities that were sent to any node, oldest first."""
    return sorted({one for taggings in history.values() for one in taggings})
