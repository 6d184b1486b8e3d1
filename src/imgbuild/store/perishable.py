"""The stored files that their servers may no longer have. `gc` keeps them, unless it is asked."""

from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_PERISHABLE = Durable("perishable", list[str])


def mark(store: Store, hashes: set[str]) -> None:
    listed = sorted(hashes)
    if listed and not store.recall(_PERISHABLE, listed):
        store.remember(_PERISHABLE, listed, listed)


def marked(store: Store) -> set[str]:
    return {sha256 for listed in store.records(_PERISHABLE) for sha256 in listed}
