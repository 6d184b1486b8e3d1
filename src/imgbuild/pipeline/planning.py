"""The plan of a build, from a recipe, a lock and the store alone."""

from imgbuild.locking.projects import package_folders
from imgbuild.packages.apt import archive_settings
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, SourcePin
from imgbuild.sources.clone import as_cloned
from imgbuild.sources.objects import Objects
from imgbuild.sources.resolver import Trees
from imgbuild.sources.split import split
from imgbuild.sources.tree import Tree
from imgbuild.stages.plan import Plan, Split
from imgbuild.store.files import Store


def plan_of(recipe: Recipe, lock: Lock, store: Store) -> Plan:
    """The store must hold the lock's trees, as it does once the release has been resolved."""
    objects = Objects(store)
    splits = {}
    for name, build in recipe.release.builds.items():
        pin = lock.sources[name]
        trees = _trees(objects, pin)
        if pin.package and (
            folders := package_folders(recipe, name, trees.result, pin.package.name)
        ):
            parts = split(trees, folders, build.not_native)
            splits[name] = Split(folders, parts.python.hash, parts.patched.hash)
    overlays = {
        name: Tree.load(objects, pin.result).only(set(pin.changed)).hash
        for name, pin in lock.overlay.items()
    }
    return Plan(recipe, lock, splits, overlays, archive_settings(recipe))


def _trees(objects: Objects, pin: SourcePin) -> Trees:
    merged = pin.model_copy(update={"tree": pin.merged or pin.tree})
    return Trees(as_cloned(objects, merged), Tree.load(objects, pin.result))
