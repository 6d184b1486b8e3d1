"""Refuses a source whose own `ref` has been given the commit of the release that it extends."""

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin


def check_inherited_commit(
    recipe: Recipe, name: str, locked: SourcePin | None, remotes: Remotes
) -> None:
    """Raise if a release sets a source's `ref`, but would build the inherited commit instead."""
    source = recipe.release.sources[name]
    ref, commit = (recipe.root.nearest("sources", name, key) for key in ("ref", "commit"))
    inherited = commit if source.commit else commit.removes
    if recipe.trial or not (source.ref and inherited):
        return
    # `files` starts with the release's own. Go on only if `ref` is set in a file that extends the
    # file of the commit.
    if recipe.files.index(ref.file) >= recipe.files.index(inherited.file):
        return
    if source.commit and not locked:
        # A repeated ref may mean the parent's commit, or the newest.
        advice = "To follow the ref, add 'commit: null'. To keep that commit, remove 'ref'."
    elif not source.commit and locked and _may_be_misplaced(recipe, locked, inherited.value):
        update = f"imgbuild lock {recipe.name} --update {name}"
        advice = f"To keep that commit, give it as 'commit'. To follow the ref, run: {update}"
    else:
        return
    try:
        head = remotes.resolve(source.url, source.ref)
    except CheckFailed:  # The ref is gone, so only the commit can be built.
        return
    if head != inherited.value:
        message = (
            f"{ref.where}: {source.ref} is at {head[:12]}, "
            f"and the commit {str(inherited.value)[:12]} is inherited from {inherited.where}"
        )
        raise CheckFailed(message, advice)


def _may_be_misplaced(recipe: Recipe, locked: SourcePin, inherited: object) -> bool:
    """Return whether the lock may hold the inherited commit by mistake.

    The first version of imgbuild locked it under the new ref, and a lock keeps its pins.
    """
    return recipe.workspace.revision == 1 and locked.commit == inherited
