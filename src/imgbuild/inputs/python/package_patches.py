"""Changes to locked packages: `python.patches`, and the files that a source's build replaces."""

from dataclasses import replace
from functools import partial

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import blobs_of
from imgbuild.inputs.patches import lint
from imgbuild.inputs.patches.installed import is_metadata, read_package
from imgbuild.inputs.patches.series import Trees, apply_all
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PatchedPin, PythonPins, in_group


def patch_packages(
    recipe: Recipe, indexes: Indexes, pins: PythonPins, findings: Findings
) -> dict[str, tuple[PatchedPin, Trees]]:
    python = recipe.release.python
    patched = {
        name: findings.attempt(
            f"python/{name}", partial(_patch, recipe, indexes, name, pins, findings)
        )
        for name in (sorted(python.patches) if python else ())
    }
    return {name: done for name, done in patched.items() if done}


def _patch(
    recipe: Recipe, indexes: Indexes, name: str, pins: PythonPins, findings: Findings
) -> tuple[PatchedPin, Trees]:
    assert recipe.release.python
    owner = f"python/{name}"
    where = recipe.where("python", "patches", name)
    pin = pins.packages.get(name)
    if not pin or pin.groups == ("installer",):
        advice = "The patches of a source, or of an overlay's package, go under that."
        near = did_you_mean(name, pins.packages)
        raise BadInput(f"{where}: {name} is not a locked package", near if "?" in near else advice)
    if not indexes.store.has(pin.sha256, rehash=True):
        indexes.fetch({name: pin})
    given = recipe.release.python.patches[name]
    objects = Objects(indexes.store)
    before = read_package(pin, objects)
    # A diff names its files, and fails without one. A script may pass over it in silence.
    has_script = any(patch.kind == "script" for patch in given)
    seen = read_package(pin, objects, whole=True) if has_script else before
    trees, patches = apply_all(seen, given, recipe, owner, findings, is_installed=True)
    changed = blobs_of(trees.result.changes_from(seen))
    # The lock and the store's bundles hold only the text files, and whatever else has changed.
    trees = replace(trees, result=before.changed(trees.result.changes_from(seen)))
    lint.check_syntax(before, trees.result, Subject(owner, "syntax"), findings)
    if not pin.is_sdist and (metadata := list(filter(is_metadata, changed))):
        message = f"{where}: a wheel's .dist-info and .data cannot be patched: {some(metadata)}"
        raise CheckFailed(message, "To change what it requires, use 'python.overrides'.")
    if not pin.is_sdist and (deleted := [path for path, blob in changed.items() if not blob]):
        message = f"{where}: a wheel's files cannot be deleted: {some(deleted)}"
        raise CheckFailed(message, "Empty them instead, or leave them out with 'exclude'.")
    lost = {path for one in pins.overlaps if name in one.losers for path in one.paths}
    if unused := sorted(lost & changed.keys()):
        message = f"{where}: the image has another wheel's {some(unused)}"
        raise CheckFailed(message, f"Patch that wheel, or put {name} first in 'python.prefer'.")
    return PatchedPin(
        tree=before.hash, patches=patches, result=trees.result.hash, changed=changed
    ), trees


def check_replaces(recipe: Recipe, indexes: Indexes, pins: PythonPins, findings: Findings) -> None:
    """An overlay's base may have the file too, which only its build checks."""
    claimed: dict[str, str] = {}
    for name, build in recipe.release.builds.items():
        for index, path in enumerate(build.replaces):
            where = recipe.where("sources", name, "build", "replaces", index)
            if claimed.setdefault(path, name) != name:
                findings.fail(
                    name, BadInput(f"{where}: {claimed[path]} replaces {path} too", "Keep one.")
                )
            if recipe.release.overlay or path in build.overwrites:
                continue
            wheels = {
                n: pin for n, pin in in_group(pins.packages, "run").items() if not pin.is_sdist
            }
            summaries, failure = indexes.summaries(wheels)
            owners = (n for n, one in summaries.items() if path.partition("/")[0] in one.modules)
            if not (failure or any(path in indexes.listing(n, wheels[n]) for n in owners)):
                libraries = [library for one in summaries.values() for library in one.libraries]
                near = did_you_mean(path, libraries)
                advice = near if "?" in near else "Correct it, or set 'build.replaces' to []."
                findings.fail(name, CheckFailed(f"{where}: no installed wheel has {path}", advice))
