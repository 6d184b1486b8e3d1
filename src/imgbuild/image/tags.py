"""The names of a release's tags, and who may take one."""

from pathlib import Path

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import TRIAL_LABEL, Image, full_name
from imgbuild.image.history import History, Move
from imgbuild.recipe.load import Recipe
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_BY_WORKSPACE = Durable("tag-workspaces", dict[str, str])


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


def earned_by(tag: str, move: Move) -> str:
    """Return the immutable tag of the image to which a release's or a group's tag was moved."""
    return immutable(f"{tag.rpartition(':')[0]}:{move.release}", move.identity)


def image_of(engine: Engine, tag: str, move: Move) -> Image | None:
    """Return an engine's copy of the image to which a tag was moved."""
    images = engine.inspect([earned_by(tag, move)]) or engine.inspect([tag])
    return next((image for image in images if image.identity == move.identity), None)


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
    """Refuse if the moving or the immutable tag for an image belongs to another release.

    The moving tag of a release named like `r1-0123456789ab` is also an immutable tag of `r1`.
    """
    repository = tag.rpartition(":")[0]
    wanted = {full_name(tag), full_name(immutable(f"{repository}:{image.release}", image.identity))}
    for holder in engine.inspect(sorted(wanted)):
        moving = full_name(f"{repository}:{holder.release}")
        earned = {moving, immutable(moving, holder.identity)} & {*map(full_name, holder.tags)}
        if holder.release not in (None, image.release) and (taken := earned & wanted):
            message = f"{min(taken)} on {engine} is a tag of the release {holder.release}"
            raise CheckFailed(message, "Rename one of the two.")


def refuse_trial(image: Image) -> None:
    if trial := image.labels.get(TRIAL_LABEL):
        advice = "Put the change into the release, and run: imgbuild build RELEASE"
        raise CheckFailed(f"this image is a trial ({trial}), and can never be promoted", advice)


def note_workspace(recipe: Recipe, store: Store, image: Image) -> None:
    """Remember which workspace has given a release's tag to an image."""
    ours = {str(recipe.workspace.root.resolve()): image.identity}
    if not ours.items() <= (latest := latest_by_workspace(store, recipe.tag)).items():
        store.remember(_BY_WORKSPACE, recipe.tag, latest | ours)


def warn_of_takeover(recipe: Recipe, store: Store, holder: Image, history: History) -> None:
    """Warn if the moving tag is taken from an image that another workspace tagged."""
    tag = recipe.tag
    latest = latest_by_workspace(store, tag)
    if latest.pop(str(recipe.workspace.root.resolve()), None) == holder.identity:
        return
    others = [root for root, identity in latest.items() if identity == holder.identity]
    if others or not history.has(holder.identity):
        origin = f"the workspace {others[0]}" if others else "another workspace, or by hand"
        kept = next((name for name in holder.tags if full_name(name) != full_name(tag)), holder.id)
        events.warn(Warn.TAGS, f"{tag} was last tagged from {origin}; that image remains as {kept}")
