"""The stored files that their servers may no longer have. `gc` keeps them, unless it is asked."""

from imgbuild.store.files import Store

_KIND = "perishable"


def mark(store: Store, hashes: set[str]) -> None:
    listed = sorted(hashes)
    if listed and not store.recall(_KIND, listed):
        store.remember(_KIND, listed, listed)


def marked(store: Store) -> set[str]:
    return {sha256 for listed in store.records(_KIND) for sha256 in listed}
