"""The files that patches change in the trees that are built, for gates/lib/shipped.py."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from imgbuild.core.errors import MissingResource
from imgbuild.gating.messages import PatchedFile
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, PatchedPin, SourcePin, TreePin, in_group
from imgbuild.recipe.stage_name import StageName
from imgbuild.store.store import Store

_MOST_LINES = 100


def patched_files(recipe: Recipe, lock: Lock, store: Store) -> list[PatchedFile]:
    objects = Objects(store)
    files: list[PatchedFile] = []
    for build, name, pin in _patched_trees(recipe, lock):
        if not objects.has(pin.result):
            message = f"the store lacks the tree of {name}, so its patched files are not known"
            raise MissingResource(message, f"Run: imgbuild check {recipe.name}")
        files += _changed(build, name, _unpatched(objects, pin), Tree.load(objects, pin.result))
    return files


def _patched_trees(recipe: Recipe, lock: Lock) -> Iterator[tuple[str, str, TreePin | PatchedPin]]:
    """Yield the build, name and pin of each patched tree.

    A working tree is left out, since it may hold any stray file.
    """
    working = recipe.trial.working_trees if recipe.trial else {}
    for name, pin in lock.trees():
        build = name.partition("/")[0]
        if pin.patches and build in recipe.release.builds and name not in working:
            yield build, name, pin
    for name, wheel in in_group(lock.wheels, "run").items():
        if wheel.is_sdist and name in lock.patched_packages:
            yield StageName.of_sdist(name), name, lock.patched_packages[name]


def _unpatched(objects: Objects, pin: TreePin | PatchedPin) -> Tree:
    if isinstance(pin, PatchedPin):
        return Tree.load(objects, pin.tree)
    merged = pin.merged if isinstance(pin, SourcePin) else None
    return as_cloned(objects, pin.model_copy(update={"tree": merged or pin.tree}))


def _changed(build: str, tree: str, before: Tree, after: Tree) -> Iterator[PatchedFile]:
    paths = list(after.changes_from(before))
    old = before.read_all(paths)
    copies = Counter(entry.blob for entry in after.entries.values())
    for path, content in after.read_all(paths).items():
        if content == old.get(path):
            continue
        folders = reversed(PurePosixPath(path).parents[:-1])
        packages = (str(one) for one in folders if f"{one}/__init__.py" in after.entries)
        package = next(packages, "")
        blob = after.entries[path].blob
        yield {
            "build": build,
            "tree": tree,
            "path": path,
            "package": package,
            "is_package_new": bool(package) and f"{package}/__init__.py" not in before.entries,
            "blob": blob,
            "before": before.entries[path].blob if path in old else None,
            "is_unique": copies[blob] == 1,
            "added": sorted(_lines(content) - _lines(old.get(path, b"")))[:_MOST_LINES],
        }


def _lines(content: bytes) -> set[str]:
    return {line.strip() for line in content.decode(errors="replace").splitlines()} - {""}
