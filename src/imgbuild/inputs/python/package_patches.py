"""Changes to locked packages: `python.patches`, and the files that a source's build replaces."""

from dataclasses import replace
from functools import partial

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import blobs_of
from imgbuild.inputs.patches import lint
from imgbuild.inputs.patches.installed import read_package
from imgbuild.inputs.patches.series import Target, Trees, apply_all
from imgbuild.inputs.python.solving.contents import is_metadata
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PatchedPin, PythonPins, in_group


def patch_packages(
    recipe: Recipe, indexes: Indexes, pins: PythonPins, findings: Findings
) -> dict[str, tuple[PatchedPin, Trees]]:
    """Return the pin and trees of each package in `python.patches`. A failed one is left out."""
    python = recipe.release.python
    patched = {
        name: findings.attempt(
            f"python/{name}", partial(_patch, recipe, indexes, name, pins, findings)
        )
        for name in (sorted(python.patches) if python else ())
    }
    return {name: result for name, result in patched.items() if result}


def _patch(
    recipe: Recipe, indexes: Indexes, name: str, pins: PythonPins, findings: Findings
) -> tuple[PatchedPin, Trees]:
    """Apply the patches of one locked package, and check that the image can take the result."""
    assert recipe.release.python
    owner = f"python/{name}"
    where = recipe.where("python", "patches", name)
    pin = pins.packages.get(name)
    if not pin or pin.is_only_the_installer:
        advice = "The patches of a source, or of an overlay's package, go under that."
        advice = did_you_mean(name, pins.packages, otherwise=advice)
        raise BadInput(f"{where}: {name} is not a locked package", advice)
    if not indexes.store.has(pin.sha256, rehash=True):
        indexes.fetch({name: pin})
    listed = recipe.release.python.patches[name]
    objects = Objects(indexes.store)
    before = read_package(pin, objects)
    # A script is shown the whole package, since it may silently skip a file that is missing. A diff
    # would fail.
    has_script = any(patch.kind == "script" for patch in listed)
    original = read_package(pin, objects, whole=True) if has_script else before
    target = Target.on_host(recipe.workspace, is_installed=True)
    trees, patches = apply_all(original, listed, recipe, owner, findings, target)
    changed = blobs_of(trees.result.changes_from(original))
    # The lock and the store's bundles hold only the text files, and whatever else has changed.
    trees = replace(trees, result=before.changed(trees.result.changes_from(original)))
    lint.check_syntax(before, trees.result, Subject(owner, "syntax"), findings)
    if not pin.is_sdist and (metadata := list(filter(is_metadata, changed))):
        message = f"{where}: a wheel's .dist-info and .data cannot be patched: {some(metadata)}"
        raise CheckFailed(message, "To change what it requires, use 'python.overrides'.")
    if not pin.is_sdist and (deleted := [path for path, blob in changed.items() if not blob]):
        message = f"{where}: a wheel's files cannot be deleted: {some(deleted)}"
        raise CheckFailed(message, "Empty them instead, or leave them out with 'exclude'.")
    lost = {path for overlap in pins.overlaps if name in overlap.losers for path in overlap.paths}
    if unused := sorted(lost & changed.keys()):
        message = f"{where}: the image has another wheel's {some(unused)}"
        raise CheckFailed(message, f"Patch that wheel, or put {name} first in 'python.prefer'.")
    result = trees.result.hash
    return PatchedPin(tree=before.hash, patches=patches, result=result, changed=changed), trees


def check_replaces(recipe: Recipe, indexes: Indexes, pins: PythonPins, findings: Findings) -> None:
    """Check that each path in `build.replaces` is an installed wheel's, and is replaced once.

    In an overlay the base may have the file instead, which only the build can check.
    """
    claimed: dict[str, str] = {}
    for name, build in recipe.release.builds.items():
        for index, path in enumerate(build.replaces):
            where = recipe.where("sources", name, "build", "replaces", index)
            if claimed.setdefault(path, name) != name:
                message = f"{where}: {claimed[path]} replaces {path} too"
                findings.fail(name, BadInput(message, "Keep one."))
            if recipe.release.overlay or path in build.overwrites:
                continue
            installed = in_group(pins.packages, "run")
            wheels = {n: pin for n, pin in installed.items() if not pin.is_sdist}
            summaries, failure = indexes.summaries(wheels)
            module = path.partition("/")[0]
            owners = (n for n, summary in summaries.items() if module in summary.modules)
            if not (failure or any(path in indexes.listing(n, wheels[n]) for n in owners)):
                libraries = [lib for summary in summaries.values() for lib in summary.libraries]
                advice = "Correct it, or set 'build.replaces' to []."
                advice = did_you_mean(path, libraries, otherwise=advice)
                findings.fail(name, CheckFailed(f"{where}: no installed wheel has {path}", advice))
