"""A release, and the things that every step works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from imgbuild.engine.client import Engine
from imgbuild.errors import BadInput, CheckFailed
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, read_lock
from imgbuild.recipe.release import Release
from imgbuild.store.files import Store


@dataclass(frozen=True)
class Context:
    recipe: Recipe
    store: Store
    engine: Engine

    @property
    def release(self) -> Release:
        return self.recipe.release

    @property
    def offline(self) -> bool:
        return self.engine.offline

    @property
    def lock_path(self) -> Path:
        return self.recipe.workspace.lock(self.recipe.name)

    @cached_property
    def locked(self) -> Lock | None:
        """The lock as it stood when it was first looked at."""
        shipped = self.recipe.workspace.find(f"versions/{self.lock_path.name}")
        return read_lock(shipped or self.lock_path)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One run at a time writes a release's lock and tags, and `gc` waits for them all."""
        tag = self.recipe.tag
        waiting = f"waiting for another run on {tag}"
        with self.store.in_use(), self.store.locked(tag, waiting=waiting):
            self.store.add_workspace(self.recipe.workspace.root)
            yield

    def not_built(self, what: str) -> CheckFailed:
        return CheckFailed(what, f"Run: imgbuild build {self.recipe.name}")

    def require_lock(self) -> Lock:
        if not self.locked:
            name = self.recipe.name
            raise BadInput(f"{name} has no lock", f"Run: imgbuild lock {name}")
        return self.locked
