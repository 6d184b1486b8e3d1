"""Installs stored JIT caches on engines."""

from imgbuild.core import events
from imgbuild.core.errors import Error
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating.gpu.access import find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.image import jit
from imgbuild.recipe.load import Recipe
from imgbuild.store.store import Store


def install_cache(recipe: Recipe, store: Store, name: str, engine: Engine, image: Image) -> bool:
    """Install the stored caches, and return whether the node is warm. A failure is a warning."""
    if not jit.folders_of(image):
        return False
    volume = jit.Volume.of(engine, image)
    try:
        if not jit.stored_caches(store, image):
            volume.install(store, None)
            return is_warm(recipe, engine, image)
        access = find_gpu(recipe, image, engine)
        if shortage := shortage_hiding(engine, access):
            raise shortage
        gpu = access.gpu
        entry = jit.stored_cache(store, image, gpu)
        with events.step(f"install the JIT caches on {name}"):
            users = volume.install(store, entry)
        if not entry:
            machine = f"{gpu.name} with the driver {gpu.driver}" if gpu else "a machine with no GPU"
            events.warn(
                Warn.NO_JIT_CACHE, f"{name} gets no JIT caches: none were made on {machine}"
            )
        elif users:
            events.warn(
                Warn.NO_JIT_CACHE,
                f"the JIT caches on {name} stay as they are, since {users[0]} is using them",
            )
        held = volume.holds()
    except Error as error:
        events.warn(
            Warn.NO_JIT_CACHE, f"the JIT caches were not installed on {name}: {error.message}"
        )
        return False
    return held is not None and held[0] == jit.cache_key(image, gpu)


def is_warm(recipe: Recipe, engine: Engine, image: Image) -> bool:
    """Return whether an engine has caches for the image, and for its present GPU and driver."""
    if not (jit.folders_of(image) and (held := jit.Volume.of(engine, image).holds())):
        return False
    return held[0] == jit.cache_key(image, find_gpu(recipe, image, engine).gpu)
