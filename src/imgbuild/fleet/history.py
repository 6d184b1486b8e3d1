"""The images that a tag has pointed to on each node. An entry is written before the tag moves."""

from collections.abc import Iterable

from imgbuild.image import tags
from imgbuild.image.tags import Tagging
from imgbuild.store import older
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

History = dict[str, list[Tagging]]
"""By node, oldest first."""

_HISTORIES = Durable("node-histories", list[tuple[str, list[Tagging]]])


def of_nodes(store: Store, tag: str) -> History:
    if (saved := store.recall(_HISTORIES, tag)) is not None:
        return dict(saved)
    shared = store.recall(older.DEPLOYMENTS, tag) or older.Deployments()
    taggings = [one for one in tags.history(store, tag) if one.identity in shared.identities]
    return {name: list(taggings) for name in shared.nodes}


def record(store: Store, tag: str, history: History) -> None:
    store.remember(_HISTORIES, tag, list(history.items()))


def add(store: Store, tag: str, nodes: Iterable[str], tagging: Tagging) -> None:
    history = of_nodes(store, tag)
    record(
        store, tag, history | {name: sorted({*history.get(name, ()), tagging}) for name in nodes}
    )


def sent(history: History) -> list[Tagging]:
    """Return the identities that were sent to any node, oldest first."""
    return sorted({one for taggings in history.values() for one in taggings})
