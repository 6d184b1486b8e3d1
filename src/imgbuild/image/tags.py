"""Release tags and their history."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import TRIAL_LABEL, Image, full_name
from imgbuild.image.receipt import Receipt
from imgbuild.recipe.load import Recipe
from imgbuild.store import older
from imgbuild.store.records import Durable
from imgbuild.store.store import Store


def immutable(tag: str, identity: str) -> str:
    return f"{tag}-{identity[:12]}"


def scratch_tag(recipe: Recipe, engine: Engine, purpose: str) -> str:
    """Return a temporary tag that does not collide with any release's tag."""
    trial = recipe.trial
    if trial and purpose != trial.purpose:  # A build of the release may be running too.
        purpose = f"{trial.purpose}-{purpose}"
    usual = f"{recipe.tag}-{purpose}"
    tag = engine.scratch_tag(recipe.tag, purpose, recipe.workspace.releases(built_in=True))
    if tag != usual:
        message = f"{usual} is the tag of another release, so {tag} is used in its place"
        events.warn(Warn.TAGS, message)
    return tag


class Tagging(NamedTuple):
    """One time that a moving tag was given to an image."""

    serial: int
    """Increases with each tagging, and is never reused after a rollback."""
    identity: str


@dataclass(frozen=True)
class _History:
    tag: str
    identities: list[str]
    serials: list[int]
    latest: int
    """The highest serial that was ever used."""


_HISTORIES = Durable("tags", _History, older.tag_history)
_BY_WORKSPACE = Durable("tag-workspaces", dict[str, str])


def recorded_tags(store: Store) -> list[str]:
    """Return every moving tag that has a history."""
    return [saved.tag for saved in store.records(_HISTORIES)]


def history(store: Store, tag: str) -> list[Tagging]:
    """Return the images that a moving tag has pointed to, oldest first, less those rolled back."""
    saved = store.recall(_HISTORIES, tag)
    return list(map(Tagging, saved.serials, saved.identities)) if saved else []


def record(store: Store, tag: str, taggings: list[Tagging]) -> None:
    """Replace a tag's history. The caller holds `Task.writing_tags`."""
    identities = [one.identity for one in taggings]
    serials = [one.serial for one in taggings]
    latest = max([_latest_serial(store, tag), *serials])
    if (changed := _History(tag, identities, serials, latest)) != store.recall(_HISTORIES, tag):
        store.remember(_HISTORIES, tag, changed)


def _latest_serial(store: Store, tag: str) -> int:
    saved = store.recall(_HISTORIES, tag)
    return saved.latest if saved else -1


def up_to(store: Store, tag: str, image: Image) -> list[Tagging]:
    """Return the history up to the image that has the tag.

    After a killed command, the history may be ahead of the tag, or the tag ahead of the history.
    """
    taggings = history(store, tag)
    for index in reversed(range(len(taggings))):
        if taggings[index].identity == image.identity:
            return taggings[: index + 1]
    return _extended(store, tag, taggings, image)


def _extended(store: Store, tag: str, taggings: list[Tagging], image: Image) -> list[Tagging]:
    serial = max([_latest_serial(store, tag), *(one.serial for one in taggings)]) + 1
    return [*taggings, Tagging(serial, image.identity)]


def has_passed(image: Image, tag: str) -> bool:
    """Return whether an image has its immutable tag, which only passing the gates gives it."""
    name = immutable(tag, image.identity).rpartition("/")[2]
    return any(other.rpartition("/")[2] == name for other in image.tags)


def is_release_tag(image: Image, tag: str) -> bool:
    """Return whether a tag is the moving or the immutable one of the image's own release."""
    name = tag.rpartition(":")[2]
    return bool(image.release) and name in (
        image.release,
        immutable(str(image.release), image.identity),
    )


def latest_by_workspace(store: Store, tag: str) -> dict[str, str]:
    """Map each workspace that still exists to the identity that it last gave a tag to."""
    latest = store.recall(_BY_WORKSPACE, tag) or {}
    return {root: identity for root, identity in latest.items() if Path(root).is_dir()}


def require_unclaimed(engine: Engine, tag: str, image: Image) -> None:
    """Refuse if either tag of an image belongs to another release.

    The moving tag of a release named like `r1-0123456789ab` is also an immutable tag of `r1`.
    """
    repository, _, release = tag.rpartition(":")
    wanted = {full_name(tag), full_name(immutable(tag, image.identity))}
    for holder in engine.inspect(sorted(wanted)):
        moving = full_name(f"{repository}:{holder.release}")
        earned = {moving, immutable(moving, holder.identity)} & {*map(full_name, holder.tags)}
        if holder.release not in (None, release) and (taken := earned & wanted):
            message = f"{min(taken)} on {engine} is a tag of the release {holder.release}"
            raise CheckFailed(message, "Rename one of the two releases.")


def refuse_trial(image: Image) -> None:
    if trial := image.labels.get(TRIAL_LABEL):
        advice = "Put the change into the release, and run: imgbuild build RELEASE"
        raise CheckFailed(f"this image is a trial ({trial}), and can never be promoted", advice)


def promote(
    recipe: Recipe, engine: Engine, store: Store, image: Image, receipt: Receipt
) -> list[str]:
    """Give an image that has passed its gates its immutable tag, and then the moving one."""
    tag = recipe.tag
    if receipt.exit_code or receipt.identity != image.identity:
        raise CheckFailed(f"the image has not passed the gates of {tag}")
    refuse_trial(image)
    tags = [immutable(tag, image.identity), tag]
    if missing := [name for name in tags if name not in image.tags]:
        require_unclaimed(engine, tag, image)
        _warn_of_takeover(recipe, engine, store, image)
    holder = engine.image(tag) if missing else image
    earlier = (
        up_to(store, tag, holder) if holder and has_passed(holder, tag) else history(store, tag)
    )
    if not earlier or earlier[-1].identity != image.identity:
        earlier = _extended(store, tag, earlier, image)
    # Record first, so that the tag never points to an image missing from the history.
    record(store, tag, earlier)
    for name in missing:
        engine.tag(image, name)
    ours = {str(recipe.workspace.root.resolve()): image.identity}
    if not ours.items() <= (latest := latest_by_workspace(store, tag)).items():
        store.remember(_BY_WORKSPACE, tag, latest | ours)
    return tags


def _warn_of_takeover(recipe: Recipe, engine: Engine, store: Store, image: Image) -> None:
    """Warn if the moving tag is taken from an image that another workspace tagged."""
    tag = recipe.tag
    holder = engine.image(tag)
    if not holder or holder.identity == image.identity:
        return
    latest = latest_by_workspace(store, tag)
    if latest.pop(str(recipe.workspace.root.resolve()), None) == holder.identity:
        return
    others = [root for root, identity in latest.items() if identity == holder.identity]
    if others or holder.identity not in [one.identity for one in history(store, tag)]:
        origin = f"the workspace {others[0]}" if others else "another workspace, or by hand"
        kept = next((name for name in holder.tags if full_name(name) != full_name(tag)), holder.id)
        events.warn(Warn.TAGS, f"{tag} was last tagged from {origin}; that image remains as {kept}")
