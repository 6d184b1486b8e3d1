"""What the last build of a release was made from, so that the next can do and say the least."""

from dataclasses import dataclass

import imgbuild
from imgbuild import events
from imgbuild.context import Job
from imgbuild.engine.image import Image
from imgbuild.errors import Error
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.reports.changes import compare_locks, release_facts
from imgbuild.stages.labels import compile_keys
from imgbuild.store.files import Store
from imgbuild.text import digest, sha256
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


def recall(job: Job) -> LastBuild | None:
    record = job.store.recall("builds", job.recipe.tag)
    return LastBuild(**record | {"lock": Lock.model_validate(record["lock"])}) if record else None


def built_locks(store: Store) -> list[Lock]:
    """The lock of each release's last build."""
    return [Lock.model_validate(record["lock"]) for record in store.records("builds")]


def remember(job: Job, lock: Lock, fingerprint: str | None, image: Image) -> None:
    record = {"fingerprint": fingerprint, "identity": image.identity, "lock": lock.plain()}
    record |= {"facts": _facts(job), "compiled": _compile_keys(job, lock)}
    job.store.remember("builds", job.recipe.tag, record)


def fingerprint(job: Job) -> str | None:
    """A digest of every file that decides the image, but for the lock.

    A patch script may read anything, so a release that has one has no fingerprint.
    """
    try:
        patches = [read_patch(job.recipe.workspace, patch) for patch in job.recipe.patches()]
    except Error:
        return None
    if any(file.patch.kind == "script" for file in patches):
        return None
    workspace, key = job.recipe.workspace, job.release.apt.key
    return digest(
        imgbuild.__version__,
        job.release.model_dump(mode="json", exclude={"gates"}),
        [file.sha256 for file in patches],
        [_folder_digest(workspace, folder) for folder in job.recipe.stage_folders],
        sha256(path.read_bytes()) if key and (path := workspace.find(key)) else None,
    )


def unchanged_image(job: Job, last: LastBuild | None, now: str | None) -> Image | None:
    """The last build's image, if it is here and nothing that decides it has changed."""
    if not (last and now and last.fingerprint == now and last.lock == job.locked):
        return None
    found = job.engine.inspect([immutable(job.recipe.tag, last.identity), job.recipe.candidate])
    return next((image for image in found if image.identity == last.identity), None)


def announce(job: Job, lock: Lock, last: LastBuild | None) -> Forecast:
    """Say which inputs differ from the last build's, and what no release has compiled yet."""
    keys = _compile_keys(job, lock)
    built = {key for record in job.store.records("builds") for key in record["compiled"].values()}
    to_compile = [name for name, key in keys.items() if key not in built]
    changes = compare_locks(last.lock, lock, (last.facts, _facts(job))) if last else []
    for change in changes[:_MOST_CHANGES]:
        events.note(f"changed {change}")
    if len(changes) > _MOST_CHANGES:
        events.note(f"and {len(changes) - _MOST_CHANGES} more changes")
    events.note(f"to compile: {', '.join(to_compile)}" if to_compile else "nothing to compile")
    return Forecast(bool(to_compile), installs=not last or last.lock.files() != lock.files())


def _facts(job: Job) -> dict[str, str]:
    scripts = _folder_digest(job.recipe.workspace, "build")
    return release_facts(job.release) | {"build scripts": scripts[:8]}


def _compile_keys(job: Job, lock: Lock) -> dict[str, str]:
    scripts = _folder_digest(job.recipe.workspace, "build")
    return {
        name: digest(name, key, scripts) for name, key in compile_keys(job.release, lock).items()
    }


def _folder_digest(workspace: Workspace, folder: str) -> str:
    paths = {name: workspace.path(name) for name in workspace.files(folder)}
    return digest({name: sha256(path.read_bytes()) for name, path in paths.items()})
