"""Remembers the GPU that an image was given, so that reusing its passes starts no container.

The note holds only for an engine on this machine, until it restarts or loads another driver.
"""

from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating.gpu.access import Access
from imgbuild.gating.gpu.host import driver_instance, is_local
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_LAST_SEEN = Memo("last-seen-gpu", Access)


def recall(store: Store, engine: Engine, image: Image) -> Access | None:
    key = _key(engine, image)
    return store.recall(_LAST_SEEN, key) if key else None


def remember(store: Store, engine: Engine, image: Image, access: Access) -> None:
    if not (key := _key(engine, image)):
        return
    if access.gpu:
        store.remember(_LAST_SEEN, key, access)
    else:
        store.forget(_LAST_SEEN, key)


def _key(engine: Engine, image: Image) -> list[str] | None:
    if (driver := driver_instance()) and is_local(engine):
        return [driver, engine.info["ID"], image.identity]
    return None
