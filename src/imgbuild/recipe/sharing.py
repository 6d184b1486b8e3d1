"""Finds the other releases of a workspace that an edit of a file would reach."""

from collections.abc import Iterator
from contextlib import suppress

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.recipe import variation
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import Recipe, load


def is_patch_shared(recipe: Recipe, file: str) -> bool:
    """Return whether a patch's file is listed anywhere else. An unreadable release may list it."""
    path = recipe.workspace.path(file).resolve()
    others = [*_others(recipe)]
    if len(others) < len({*recipe.workspace.releases()} - {recipe.name}):
        return True
    root = recipe.workspace.root
    listed = [(root / patch.file).resolve() for one in (recipe, *others) for patch in one.patches()]
    return listed.count(path) != 1


def followers(edited: EditedRelease, owner: str) -> list[str]:
    """Return the releases that change with an edit, as they inherit this one's pin of `owner`.

    Raise if the edit would change any other release. That one builds another tree, which may well
    need the patch or the packages that this one no longer does.
    """
    workspace, names = edited.recipe.workspace, []
    for heir in (other for other in _others(edited.recipe) if edited.file in other.files):
        reaches = f"{heir.name} extends {edited.file}"
        way_out = f"Or make the change in a new release that extends {edited.recipe.name}."
        try:
            changed = load(workspace, heir.name, {edited.file: edited.text})
        except BadInput as error:
            message = f"{reaches}, and would no longer load: {error.message}"
            raise CheckFailed(message, f"Correct that first. {way_out}") from None
        if not (keys := _differing_keys(heir, changed)):
            continue
        if not _inherits_pin(changed, edited.file, owner):
            message = f"{reaches} with a pin of its own, and would get another {some(keys)}"
            raise CheckFailed(message, f"Give {heir.name} its own. {way_out}")
        names.append(heir.name)
    return names


def _others(recipe: Recipe) -> Iterator[Recipe]:
    """Yield the workspace's other releases, as far as they can be read."""
    for name in recipe.workspace.releases():
        with suppress(BadInput):
            if (other := load(recipe.workspace, name)).files[0] != recipe.files[0]:
                yield other


def _differing_keys(*recipes: Recipe) -> list[str]:
    old, new = (dict(variation.leaves(one.release.model_dump(mode="json"))) for one in recipes)
    return [".".join(path) for path in old | new if old.get(path) != new.get(path)]


def _inherits_pin(heir: Recipe, file: str, owner: str) -> bool:
    """Return whether a release takes the tree of a source or package from a file, as it is."""
    source = heir.root.nearest("sources").fields.get(owner.partition("/")[0])
    pin = [source.fields.get(key) for key in ("url", "ref", "commit")] if source else []
    pin = pin or [heir.root.fields.get(key) for key in ("base", "as_of")]
    below = heir.files[: heir.files.index(file)]
    return not (
        (source and source.value is None) or any(node and node.file in below for node in pin)
    )
