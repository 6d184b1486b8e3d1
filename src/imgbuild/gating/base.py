"""The layers of a locked base. The lock of a registry's image has only its digest."""

from imgbuild.engine import bases, registry
from imgbuild.engine.client import Engine
from imgbuild.recipe.lock import Lock
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_BASE_LAYERS = Memo("base-layers", list[str])


def base_layers(lock: Lock, engine: Engine, store: Store, *, offline: bool) -> tuple[str, ...]:
    """Return the base's diff IDs, from the lock, the store, the engine or else the registry."""

    def look_up() -> list[str]:
        image = bases.find(engine, lock.base, lock.platform)
        if image and image.layers:
            return list(image.layers)
        return list(registry.layers(engine, lock.base.reference, lock.platform, offline=offline))

    key = [lock.base.key, lock.platform]
    return lock.base.layers or tuple(store.memo(_BASE_LAYERS, key, look_up))
