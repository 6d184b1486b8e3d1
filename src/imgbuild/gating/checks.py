"""The checks that a gate made when it last passed. gates/lib/reuse.py is the probe's side."""

import os
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from imgbuild.engine.image import Image
from imgbuild.gating.layers import Layers, Listings
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

PROBES = ("identity", "symbols")
"""Those that divide their work into checks."""

_PASSED = Memo("passed-checks", list[str])
_EPOCH = Memo("passed-checks-epoch", str)


class PassedChecks:
    def __init__(self, image: Image, store: Store, top_layers: Callable[[], Listings]) -> None:
        self._image = image
        self._store = store
        self._top_layers = top_layers
        self._guard = threading.Lock()
        self._layers: Layers | None = None

    def layers(self) -> dict[str, Any] | None:
        """The layer listings for a probe. If none is listed, no check can be reused."""
        layers = self._listed()
        return asdict(layers) if layers.top else None

    def recall(self, definition: str) -> list[str]:
        return list(self._store.recall(_PASSED, self._key(definition)) or ())

    def remember(self, definition: str, checks: list[str]) -> None:
        self._store.remember(_PASSED, self._key(definition), checks)

    def _listed(self) -> Layers:
        with self._guard:
            self._layers = self._layers or Layers.of(self._image, self._top_layers())
            return self._layers

    def _key(self, definition: str) -> object:
        image = self._image
        settings = (image.platform, image.env, image.user)
        return [definition, self._listed().lower, settings, self._store.recall(_EPOCH, ())]


def forget_all(store: Store) -> None:
    """Called after a full run fails, since it may have found damage in a layer that once passed."""
    store.remember(_EPOCH, (), os.urandom(8).hex())
