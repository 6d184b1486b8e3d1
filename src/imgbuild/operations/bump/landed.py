"""Takes out of a release the requests and patches that upstream now has."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.patches import series
from imgbuild.operations.bump.move import Moved, Mover
from imgbuild.operations.bump.requests import LANDED
from imgbuild.recipe import sharing
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import ListedPatch, Recipe
from imgbuild.recipe.lock import Lock, TreePin

_Drop = tuple[str, Callable[[EditedRelease], EditedRelease]]
"""What has landed, in words, and the edit that takes it out."""


def without_landed(mover: Mover, moved: Moved, asked_for: Collection[int]) -> Moved:
    """Return a move without what has landed, apart from the requests that were just asked for.

    An entry stays if another release needs it, which does no harm to this one.
    """
    edited, lock = moved.edited, moved.resolved.lock
    if not (lock and mover.name in lock.sources):
        return moved
    recipe = edited.recipe
    drops = [*_requests(mover, recipe, lock, asked_for), *_patches(mover, recipe, lock)]
    notes = []
    for what, drop in reversed(drops):  # From the end, so that the earlier places stay valid.
        try:
            sharing.followers(without := drop(edited), mover.name)
        except (BadInput, CheckFailed) as error:
            notes.append(f"Kept {what}: {error.message}.")
        else:
            edited = without
            notes.append(f"Dropped {what}.")
    for note in reversed(notes):
        edited = edited.noting(note)
    return (
        mover.resolve(edited) if edited.text != moved.edited.text else moved._replace(edited=edited)
    )


def _requests(
    mover: Mover, recipe: Recipe, lock: Lock, asked_for: Collection[int]
) -> Iterator[_Drop]:
    name, pin = mover.name, lock.sources[mover.name]
    without_effect = {(one.ref, one.commit) for one in pin.merges if one.state in LANDED}
    requests = mover.requests(pin)
    for index, merge in enumerate(recipe.release.sources[name].merge):
        is_idle = (merge.head, requests.pinned_head(recipe, merge)) in without_effect
        if is_idle and merge.pr not in asked_for and requests.has_landed(recipe, merge):
            drop = partial(EditedRelease.without_merge, source=name, index=index)
            yield f"{merge.label}, which has landed", drop


def _patches(mover: Mover, recipe: Recipe, lock: Lock) -> Iterator[_Drop]:
    """Yield the patches of the source and its dependencies that have landed.

    Built-in patches stay: they serve many versions, and each checks the tree for its fault.
    """
    pins = {name: pin for name, pin in lock.trees() if name.partition("/")[0] == mover.name}
    for listed in recipe.listed_patches():
        is_of_a_source = listed.path[0] == "sources" and listed.owner in pins
        if not is_of_a_source or recipe.workspace.is_built_in(listed.patch.file):
            continue
        if reason := _why_unneeded(mover, recipe, listed, pins[listed.owner]):
            drop = partial(_without_patch, listed)
            yield f"the patch {listed.patch.name} of {listed.owner}, which {reason}", drop


def _without_patch(listed: ListedPatch, edited: EditedRelease) -> EditedRelease:
    place = (listed.path, listed.index)
    now = (one for one in edited.recipe.listed_patches() if (one.path, one.index) == place)
    return edited.without_patch(next(now))


def _why_unneeded(mover: Mover, recipe: Recipe, listed: ListedPatch, pin: TreePin) -> str | None:
    """Return why a patch is not needed, if upstream alone shows that, and beyond doubt.

    One that only a request or an earlier patch makes unneeded is needed again without those.
    """
    reasons = {"present": "has landed", "obsolete": "its 'obsolete_when' makes obsolete"}
    states = {one.state for one in pin.patches if one.name == listed.patch.name}
    if not (states and states <= reasons.keys()):
        return None
    remotes = mover.origins.remotes
    url = recipe.release.sources[mover.name].url if listed.owner == mover.name else pin.url
    target = series.Target.on_host(
        recipe.workspace, old_files=OldFiles(remotes, url, pin.commit, pin)
    )
    try:
        file = series.read(recipe, listed.patch)
        outcome = series.apply_one(as_cloned(remotes.objects, pin), file, target)
    except (BadInput, CheckFailed):  # It needs what a request or an earlier patch brings.
        return None
    return None if outcome.guesses else reasons.get(outcome.state)
