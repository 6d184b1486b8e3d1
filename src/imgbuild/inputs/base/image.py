"""The pinned base image on an engine, for the inputs that are resolved inside it."""

from dataclasses import dataclass

from imgbuild.engine import bases
from imgbuild.engine.client import Engine
from imgbuild.recipe.lock import BasePin
from imgbuild.store.store import Store


@dataclass(frozen=True)
class BaseImage:
    pin: BasePin
    platform: str
    engine: Engine
    store: Store
    offline: bool

    @property
    def key(self) -> tuple[str, str]:
        """Identifies its files. One digest can cover several platforms."""
        return self.pin.key, self.platform

    def provide(self) -> str:
        """Make sure that the engine has the base, and return its name there."""
        return bases.provide(self.engine, self.pin, self.platform, offline=self.offline)
