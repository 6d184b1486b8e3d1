"""Where a release's inputs come from: the store, and unless it is offline, their servers."""

from dataclasses import dataclass
from functools import cached_property

from imgbuild.engine.client import Engine
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import BasePin
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Origins:
    """The store, the engine and the git servers that one release's inputs are read from."""

    recipe: Recipe
    store: Store
    engine: Engine
    offline: bool = False

    @cached_property
    def remotes(self) -> Remotes:
        return Remotes(Objects(self.store), self.recipe.workspace.root, offline=self.offline)

    def base(self, pin: BasePin) -> BaseImage:
        """Return the pinned base image, for the release's platform on this engine."""
        return BaseImage(pin, self.recipe.release.platform, self.engine, self.store, self.offline)
