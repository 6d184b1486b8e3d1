"""What a tag has stood for on the nodes."""

from typing import NamedTuple

from imgbuild.store.files import Store


class Deployment(NamedTuple):
    """The nodes that a tag was sent to, and the identities that it has had there, oldest first."""

    nodes: list[str]
    identities: list[str]


def deployment(store: Store, tag: str) -> Deployment:
    return Deployment(**store.recall("deployments", tag) or {"nodes": [], "identities": []})


def record_deployment(store: Store, tag: str, deployed: Deployment) -> None:
    store.remember("deployments", tag, deployed._asdict())
