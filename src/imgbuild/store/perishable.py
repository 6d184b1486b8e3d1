"""Marks the stored files that their servers may delete. Only `gc --downloads` removes them."""

from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_PERISHABLE = Durable("perishable", list[str])


def mark(store: Store, hashes: set[str]) -> None:
    """Record some files as perishable. Each set is a record of its own, so no lock is needed."""
    listed = sorted(hashes)
    if listed and not store.recall(_PERISHABLE, listed):
        store.remember(_PERISHABLE, listed, listed)


def marked(store: Store) -> set[str]:
    """Return the hashes of all perishable files."""
    return {sha256 for listed in store.records(_PERISHABLE) for sha256 in listed}
