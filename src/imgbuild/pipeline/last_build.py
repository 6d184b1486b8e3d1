"""The inputs of a release's last build, to skip work and to report what has changed."""

from collections.abc import Sequence
from dataclasses import dataclass

from imgbuild.core import events
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.client import Engine
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image
from imgbuild.image.tags import immutable
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.store import older
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_MAX_CHANGES_SHOWN = 12


@dataclass(frozen=True)
class LastBuild:
    """The record of a release's last image, whether or not it passed its gates."""

    key: str | None
    """The build key. An older record has none."""
    identity: str
    lock: Lock
    facts: dict[str, str]
    """Its settings, as `Rendering.settings` has them."""


_BUILDS = Durable("builds", LastBuild, older.last_build)
_IDENTITIES = Durable("identities", str)


def recall(recipe: Recipe, store: Store) -> LastBuild | None:
    """Return the last build. For a release's first trial, that is the release's own last build."""
    return store.recall(_BUILDS, recipe.record) or store.recall(_BUILDS, recipe.tag)


def built_locks(store: Store) -> list[Lock]:
    """Return the lock of each release's last build."""
    return [build.lock for build in store.records(_BUILDS)]


def locks_built_on(engine: Engine, store: Store) -> list[Lock]:
    """Return the `built_locks` whose image an engine has. Its cache may have their packages."""
    return [
        lock for lock in built_locks(store) if engine.images(f"label={LOCK_LABEL}={lock.sha256}")
    ]


def remember(store: Store, rendering: Rendering, image: Image) -> None:
    """Record a build as its release's last, and its identity by build key and by lock."""
    plan = rendering.plan
    build = LastBuild(rendering.key, image.identity, plan.lock, dict(rendering.settings))
    store.remember(_BUILDS, plan.recipe.record, build)
    for key in (rendering.key, plan.lock.sha256):
        store.remember(_IDENTITIES, key, image.identity)


def last_identity(store: Store, key: str) -> str | None:
    """Return the identity of the image last built with a build key, or from a lock's hash."""
    return store.recall(_IDENTITIES, key)


def find_image(engine: Engine, last: LastBuild, tag: str, candidate: str) -> Image | None:
    """Return the image of a build, if it still has its immutable tag or is the candidate."""
    for image in engine.inspect([immutable(tag, last.identity), candidate]):
        if image.identity == last.identity and image.labels.get(KEY_LABEL) == last.key:
            return image
    return None


def announce(rendering: Rendering, last: LastBuild | None, to_compile: Sequence[str]) -> None:
    """Say which inputs differ from the last build's, and what will be compiled."""
    changes = []
    if last:
        settings = (last.facts, rendering.settings) if last.facts else ({}, {})
        changes = compare_locks(last.lock, rendering.plan.lock, settings)
    for change in changes[:_MAX_CHANGES_SHOWN]:
        events.note(f"changed {change}")
    if len(changes) > _MAX_CHANGES_SHOWN:
        events.note(f"and {len(changes) - _MAX_CHANGES_SHOWN} more changes")
    reusing = rendering.plan.lock.reuses
    names = [f"{n} (only what its wheel cannot give)" if n in reusing else n for n in to_compile]
    events.note(f"to compile: {', '.join(names)}" if names else "nothing to compile")
