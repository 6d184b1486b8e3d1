"""Release tags, and what they have stood for."""

from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.errors import CheckFailed
from imgbuild.store.files import Store
from imgbuild.verify.receipt import Receipt


def immutable(tag: str, identity: str) -> str:
    return f"{tag}-{identity[:12]}"


def ending_in(identities: list[str], latest: str) -> list[str]:
    return identities if identities[-1:] == [latest] else [*identities, latest]


def history(store: Store, tag: str) -> list[str]:
    """The identities that a moving tag has stood for, oldest first."""
    record = store.recall("tags", tag)
    return list(record["identities"]) if record else []


def record(store: Store, tag: str, identities: list[str]) -> None:
    store.remember("tags", tag, {"tag": tag, "identities": identities})


def has_passed(image: Image, tag: str) -> bool:
    """Only an image that has passed its gates is given the immutable tag."""
    name = immutable(tag, image.identity).rpartition("/")[2]
    return any(other.rpartition("/")[2] == name for other in image.tags)


def promote(engine: Engine, store: Store, tag: str, image: Image, receipt: Receipt) -> list[str]:
    """Give an image its immutable tag and then the moving one, which it has earned."""
    if receipt.exit_code or receipt.identity != image.identity:
        raise CheckFailed(f"the image has not passed the gates of {tag}")
    tags = [immutable(tag, image.identity), tag]
    for name in tags:
        if name not in image.tags:
            engine.tag(image, name)
    record(store, tag, ending_in(history(store, tag), image.identity))
    return tags
