"""The layers of a locked base. The lock of a registry's image has only its digest."""

from imgbuild.engine import bases, registry
from imgbuild.engine.client import Engine
from imgbuild.recipe.lock import Lock
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_BASE_LAYERS = Memo("base-layers", list[str])


def base_layers(lock: Lock, engine: Engine, store: Store, *, offline: bool) -> tuple[str, ...]:
    """From the lock, the store's note of an earlier answer, the engine, or else the registry."""

    def ask() -> list[str]:
        image = bases.find(engine, lock.base, lock.platform)
        if image and image.layers:
            return list(image.layers)
        return list(registry.layers(engine, lock.base.reference, lock.platform, offline=offline))

    return lock.base.layers or tuple(store.memo(_BASE_LAYERS, [lock.base.key, lock.platform], ask))
