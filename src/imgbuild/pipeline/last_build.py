"""The inputs of a release's last build, to skip work and to report what has changed."""

from collections.abc import Collection
from dataclasses import dataclass

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.client import Engine
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image
from imgbuild.image.tags import immutable
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.lock import Lock
from imgbuild.store.files import Store

_MOST_CHANGES = 12


@dataclass(frozen=True)
class LastBuild:
    key: str | None
    identity: str
    lock: Lock
    settings: dict[str, str]


@dataclass(frozen=True)
class ExpectedWork:
    """The expensive steps that a build is expected to run."""

    compiles: tuple[str, ...]
    """The sources to compile."""
    installs: bool


def recall(context: Context) -> LastBuild | None:
    names = (context.recipe.record, context.recipe.tag)  # A first trial starts from its release.
    if not (record := next(filter(None, (context.store.recall("builds", n) for n in names)), None)):
        return None
    lock = Lock.model_validate(record["lock"])
    return LastBuild(record.get("key"), record["identity"], lock, record["facts"])


def built_locks(store: Store) -> list[Lock]:
    """The lock of each release's last build."""
    return [Lock.model_validate(record["lock"]) for record in store.records("builds")]


def locks_built_on(engine: Engine, store: Store) -> list[Lock]:
    """Those of `built_locks` whose image the engine has, so its cache probably has the packages."""
    return [
        lock for lock in built_locks(store) if engine.images(f"label={LOCK_LABEL}={lock.sha256}")
    ]


def remember(context: Context, rendering: Rendering, image: Image) -> None:
    record = {
        "key": rendering.key,
        "identity": image.identity,
        "lock": rendering.plan.lock.plain(),
        "facts": dict(rendering.settings),
        "compiled": rendering.compile_keys,
    }
    context.store.remember("builds", context.recipe.record, record)
    for key in (rendering.key, rendering.plan.lock.sha256):
        context.store.remember("identities", key, image.identity)


def last_identity(store: Store, key: str | None) -> str | None:
    """The identity of the image last built with a build key, or from the lock with this hash."""
    identity: str | None = store.recall("identities", key)
    return identity


def unchanged_image(context: Context, last: LastBuild | None, key: str) -> Image | None:
    """The last build's image, if it is here and was built from the same context."""
    if not last or last.key != key:
        return None
    names = [immutable(context.recipe.tag, last.identity), context.candidate]
    for image in context.engine.inspect(names):
        if image.identity == last.identity and image.labels.get(KEY_LABEL) == key:
            return image
    return None


def announce(
    context: Context, rendering: Rendering, last: LastBuild | None, compiled: Collection[str]
) -> ExpectedWork:
    """Say which inputs differ from the last build's, and what no release has compiled yet.
    `compiled` names the sources that have an artifact."""
    lock = rendering.plan.lock
    records = context.store.records("builds")
    built = {key for record in records for key in record["compiled"].values()}
    to_compile = [
        name
        for name, key in rendering.compile_keys.items()
        if key not in built and name not in compiled
    ]
    changes = []
    if last:
        # A record with no key names its settings in another way.
        settings = (last.settings, rendering.settings) if last.key else ({}, {})
        changes = compare_locks(last.lock, lock, settings)
    for change in changes[:_MOST_CHANGES]:
        events.note(f"changed {change}")
    if len(changes) > _MOST_CHANGES:
        events.note(f"and {len(changes) - _MOST_CHANGES} more changes")
    events.note(f"to compile: {', '.join(to_compile)}" if to_compile else "nothing to compile")
    return ExpectedWork(tuple(to_compile), installs=not last or last.lock.stored() != lock.stored())
