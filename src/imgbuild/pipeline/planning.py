"""The plan of a build, from a recipe, a lock and the store alone."""

from dataclasses import replace

from imgbuild.core import process
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import Layout
from imgbuild.inputs.apt.packages import archive_settings
from imgbuild.inputs.cmake.predictions import predictions
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.metadata import extra_projects
from imgbuild.inputs.python.projects import hidden_in, package_folders, uses_file_list
from imgbuild.inputs.rust import cargo
from imgbuild.inputs.sources.split import split
from imgbuild.inputs.sources.trees import Trees
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, PatchedPin, SourcePin
from imgbuild.store.files import Store


def plan_of(recipe: Recipe, lock: Lock, store: Store) -> Plan:
    """The store must hold the lock's trees, as it does once the release has been resolved."""
    objects = Objects(store)
    names = list(recipe.release.builds)
    layouts = process.parallel(lambda n: _layout(recipe, n, lock.sources[n], objects), names)
    overlays = {
        name: Tree.load(objects, pin.result).only(set(pin.changed)).hash
        for name, pin in lock.patched().items()
        if isinstance(pin, PatchedPin)
    }
    by_name = dict(zip(names, layouts, strict=True))
    return Plan(recipe, lock, by_name, overlays, archive_settings(recipe))


def _layout(recipe: Recipe, name: str, pin: SourcePin, objects: Objects) -> Layout:
    tree = Tree.load(objects, pin.result)
    cuda_files = sum(path.endswith(".cu") for path in tree.entries)
    build = recipe.release.builds[name]
    git = cargo.read_locks(tree, build, name).git if build.rust else {}
    places = {
        source: cargo.locate(Tree.load(objects, pin.deps[source.dep].result), crates, name)
        for source, crates in git.items()
    }
    parts = _parts(recipe, name, pin, tree)
    return replace(
        parts,
        extra_projects=extra_projects(tree, build),
        cuda_files=cuda_files,
        git_crates=places,
        predictions=predictions(recipe, name, pin, parts.native, objects),
    )


def _parts(recipe: Recipe, name: str, pin: SourcePin, tree: Tree) -> Layout:
    if not pin.package:
        return Layout(pin.result)
    objects = tree.objects
    folders = package_folders(recipe, name, tree, pin.package.name)
    file_list = uses_file_list(recipe, name, tree)
    if hidden := hidden_in(recipe, name, tree, folders):
        merged = pin.model_copy(update={"tree": pin.merged or pin.tree})
        parts = split(Trees(as_cloned(objects, merged), tree), folders, hidden)
        trees = {"python": parts.python.hash, "patched": parts.patched.hash}
        modes = {path: int(tree.entries[path].mode[3:], 8) for path in hidden}
        return Layout(parts.native.hash, folders, trees, modes, file_list)
    return Layout(pin.result, folders, file_list=file_list)
