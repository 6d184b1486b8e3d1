"""What the last build of a release was made from, so that the next can do and say the least."""

from dataclasses import dataclass

import imgbuild
from imgbuild import events
from imgbuild.context import Context
from imgbuild.engine.image import Image
from imgbuild.errors import Error
from imgbuild.hashing import digest, sha256
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.reports.changes import compare_locks, release_facts
from imgbuild.stages.labels import compile_keys
from imgbuild.store.files import Store
from imgbuild.verify.tags import immutable

_MOST_CHANGES = 12


@dataclass(frozen=True)
class LastBuild:
    fingerprint: str | None
    identity: str
    lock: Lock
    facts: dict[str, str]
    compiled: dict[str, str]


@dataclass(frozen=True)
class Forecast:
    """The costly things that a build will do."""

    compiles: bool
    installs: bool


def recall(context: Context) -> LastBuild | None:
    record = context.store.recall("builds", context.recipe.tag)
    return LastBuild(**record | {"lock": Lock.model_validate(record["lock"])}) if record else None


def built_locks(store: Store) -> list[Lock]:
    """The lock of each release's last build."""
    return [Lock.model_validate(record["lock"]) for record in store.records("builds")]


def remember(context: Context, lock: Lock, fingerprint: str | None, image: Image) -> None:
    record = {"fingerprint": fingerprint, "identity": image.identity, "lock": lock.plain()}
    record |= {"facts": _facts(context), "compiled": _compile_keys(context, lock)}
    context.store.remember("builds", context.recipe.tag, record)


def fingerprint(context: Context) -> str | None:
    """A digest of every file that decides the image, but for the lock.

    A patch script may read anything, so a release that has one has no fingerprint.
    """
    try:
        patches = [
            read_patch(context.recipe.workspace, patch) for patch in context.recipe.patches()
        ]
    except Error:
        return None
    if any(file.patch.kind == "script" for file in patches):
        return None
    workspace, key = context.recipe.workspace, context.release.apt.key
    return digest(
        imgbuild.__version__,
        context.release.model_dump(mode="json", exclude={"gates"}),
        [file.sha256 for file in patches],
        [_folder_digest(workspace, folder) for folder in context.recipe.stage_folders],
        sha256(path.read_bytes()) if key and (path := workspace.find(key)) else None,
    )


def unchanged_image(
    context: Context, lock: Lock | None, last: LastBuild | None, now: str | None
) -> Image | None:
    """The last build's image, if it is here and nothing that decides it has changed."""
    if not (last and now and last.fingerprint == now and last.lock == lock):
        return None
    found = context.engine.inspect(
        [immutable(context.recipe.tag, last.identity), context.candidate]
    )
    return next((image for image in found if image.identity == last.identity), None)


def announce(context: Context, lock: Lock, last: LastBuild | None) -> Forecast:
    """Say which inputs differ from the last build's, and what no release has compiled yet."""
    keys = _compile_keys(context, lock)
    built = {
        key for record in context.store.records("builds") for key in record["compiled"].values()
    }
    to_compile = [name for name, key in keys.items() if key not in built]
    changes = compare_locks(last.lock, lock, (last.facts, _facts(context))) if last else []
    for change in changes[:_MOST_CHANGES]:
        events.note(f"changed {change}")
    if len(changes) > _MOST_CHANGES:
        events.note(f"and {len(changes) - _MOST_CHANGES} more changes")
    events.note(f"to compile: {', '.join(to_compile)}" if to_compile else "nothing to compile")
    return Forecast(bool(to_compile), installs=not last or last.lock.files() != lock.files())


def _facts(context: Context) -> dict[str, str]:
    scripts = _folder_digest(context.recipe.workspace, "build")
    return release_facts(context.release) | {"build scripts": scripts[:8]}


def _compile_keys(context: Context, lock: Lock) -> dict[str, str]:
    scripts = _folder_digest(context.recipe.workspace, "build")
    return {
        name: digest(name, key, scripts)
        for name, key in compile_keys(context.release, lock).items()
    }


def _folder_digest(workspace: Workspace, folder: str) -> str:
    paths = {name: workspace.path(name) for name in workspace.files(folder)}
    return digest({name: sha256(path.read_bytes()) for name, path in paths.items()})
