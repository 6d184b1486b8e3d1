"""Release tags, and what they have stood for."""

from pathlib import Path

from imgbuild import events
from imgbuild.context import Context
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image, full_name
from imgbuild.errors import CheckFailed
from imgbuild.store.files import Store
from imgbuild.verify.receipt import Receipt


def immutable(tag: str, identity: str) -> str:
    return f"{tag}-{identity[:12]}"


def ending_in(identities: list[str], latest: str) -> list[str]:
    return identities if identities[-1:] == [latest] else [*identities, latest]


def history(store: Store, tag: str) -> list[str]:
    """The identities that a moving tag has stood for, oldest first."""
    record = store.recall("tags", tag)
    return list(record["identities"]) if record else []


def record(store: Store, tag: str, identities: list[str]) -> None:
    store.remember("tags", tag, {"tag": tag, "identities": identities})


def has_passed(image: Image, tag: str) -> bool:
    """Only an image that has passed its gates is given the immutable tag."""
    name = immutable(tag, image.identity).rpartition("/")[2]
    return any(other.rpartition("/")[2] == name for other in image.tags)


def latest_by_workspace(store: Store, tag: str) -> dict[str, str]:
    """The identity that each workspace that still exists last gave a tag."""
    latest: dict[str, str] = store.recall("tag-workspaces", tag) or {}
    return {root: identity for root, identity in latest.items() if Path(root).is_dir()}


def require_unclaimed(engine: Engine, tag: str, image: Image) -> None:
    """Refuse if either tag of an image is one that another release has earned.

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


def promote(context: Context, image: Image, receipt: Receipt) -> list[str]:
    """Give an image its immutable tag and then the moving one, which it has earned."""
    store = context.store
    tag = context.recipe.tag
    if receipt.exit_code or receipt.identity != image.identity:
        raise CheckFailed(f"the image has not passed the gates of {tag}")
    tags = [immutable(tag, image.identity), tag]
    if missing := [name for name in tags if name not in image.tags]:
        require_unclaimed(context.engine, tag, image)
        _warn_of_takeover(context, image)
    for name in missing:
        context.engine.tag(image, name)
    record(store, tag, ending_in(history(store, tag), image.identity))
    ours = {str(context.recipe.workspace.root.resolve()): image.identity}
    store.remember("tag-workspaces", tag, latest_by_workspace(store, tag) | ours)
    return tags


def _warn_of_takeover(context: Context, image: Image) -> None:
    """Say so if the moving tag leaves an image that this workspace did not give it."""
    tag = context.recipe.tag
    holder = context.engine.image(tag)
    if not holder or holder.identity == image.identity:
        return
    latest = latest_by_workspace(context.store, tag)
    if latest.pop(str(context.recipe.workspace.root.resolve()), None) == holder.identity:
        return
    others = [root for root, identity in latest.items() if identity == holder.identity]
    if others or holder.identity not in history(context.store, tag):
        origin = f"the workspace {others[0]}" if others else "another workspace, or by hand"
        kept = next((name for name in holder.tags if full_name(name) != full_name(tag)), holder.id)
        events.warn(f"{tag} was last tagged from {origin}; that image remains as {kept}")
