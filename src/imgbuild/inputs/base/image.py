"""The pinned base image on an engine, for the inputs that are resolved inside it."""

from contextlib import suppress
from dataclasses import dataclass

from imgbuild.core.errors import MissingResource
from imgbuild.engine import bases, registry
from imgbuild.engine.client import Engine
from imgbuild.recipe.lock import BasePin
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_LAYERS = Memo("layers-of-base", tuple[str, ...])


@dataclass(frozen=True)
class BaseImage:
    """The pinned base image, for one platform on one engine."""

    pin: BasePin
    platform: str
    engine: Engine
    store: Store
    offline: bool

    @property
    def key(self) -> tuple[str, str]:
        """Identifies the image's files. The platform is needed, as one digest can cover several."""
        return self.pin.key, self.platform

    def provide(self) -> str:
        """Make sure that the engine has the base, and return its name there."""
        return bases.provide(self.engine, self.pin, self.platform, offline=self.offline)

    def layers(self) -> tuple[str, ...]:
        """Return the diff IDs of the base's layers.

        The lock holds them only for a local image. For any other, the engine or the registry is
        asked.
        """

        def look_up() -> tuple[str, ...]:
            with suppress(MissingResource):
                if (image := bases.find(self.engine, self.pin, self.platform)) and image.layers:
                    return image.layers
            reference = self.pin.reference
            return registry.layers(self.engine, reference, self.platform, offline=self.offline)

        return self.pin.layers or self.store.memo(_LAYERS, self.key, look_up)
