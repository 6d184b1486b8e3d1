"""A release, with the store and the engine that every step uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine import bases
from imgbuild.engine.client import Engine
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import BasePin, Lock, read_lock
from imgbuild.recipe.release import Release
from imgbuild.store.files import Store


@dataclass(frozen=True)
class Context:
    recipe: Recipe
    store: Store
    engine: Engine
    offline: bool = False

    @property
    def release(self) -> Release:
        return self.recipe.release

    @property
    def lock_path(self) -> Path:
        return self.recipe.workspace.lock(self.recipe.name)

    @cached_property
    def candidate(self) -> str:
        """The tag of an image that has not passed its gates."""
        return self.scratch_tag(self.recipe.trial.purpose if self.recipe.trial else "candidate")

    def scratch_tag(self, purpose: str) -> str:
        """A temporary tag that does not collide with any release's tag."""
        trial = self.recipe.trial
        if trial and purpose != trial.purpose:  # A build of the release may be running too.
            purpose = f"{trial.purpose}-{purpose}"
        usual = f"{self.recipe.tag}-{purpose}"
        releases = self.recipe.workspace.releases(built_in=True)
        tag = self.engine.scratch_tag(self.recipe.tag, purpose, releases)
        if tag != usual:
            events.warn(
                Warn.TAGS, f"{usual} is the tag of another release, so {tag} is used in its place"
            )
        return tag

    def read_lock(self) -> Lock | None:
        """The workspace's lock, or else the one that a built-in release ships with."""
        shipped = self.recipe.workspace.find(f"versions/{self.lock_path.name}")
        return read_lock(shipped or self.lock_path)

    def base(self, pin: BasePin) -> str:
        """Make sure that the engine has the pinned base, and return its name there."""
        return bases.provide(self.engine, pin, self.release.platform, offline=self.offline)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock the release, so that one run at a time writes its lock and tags. `gc` waits too."""
        tag = self.recipe.record
        waiting = f"waiting for another run on {tag}"
        with self.store.in_use(), self.store.locked(tag, waiting=waiting):
            self.store.add_workspace(self.recipe.workspace.root)
            yield

    def not_built(self, what: str) -> CheckFailed:
        return CheckFailed(what, f"Run: imgbuild build {self.recipe.name}")

    def require_lock(self) -> Lock:
        if not (lock := self.read_lock()):
            name = self.recipe.name
            raise BadInput(f"{name} has no lock", f"Run: imgbuild lock {name}")
        return lock
