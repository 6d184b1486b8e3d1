"""The two ends of a bisection, each a release with all its pins written out."""

import re
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.inputs.sources.folder import is_folder
from imgbuild.pipeline.task import Task
from imgbuild.recipe import variation
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.load import Recipe, Trial, load
from imgbuild.recipe.lock import Lock, MergePin
from imgbuild.recipe.lock_reader import named_lock
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.variation import Data
from imgbuild.recipe.wheel import direct_wheel
from imgbuild.recipe.workspace import Workspace

REQUIREMENT_LISTS = ("packages", "build_packages", "overrides")
TRIAL = Trial("bisect", "a step of a bisection")


@dataclass(frozen=True)
class Side:
    """One end of a bisection."""

    recipe: Recipe
    data: Data
    """Its release as plain data, with the commits of its lock written in."""
    lock: Lock
    resolved: Resolved


def recipes_and_locks(
    workspace: Workspace, names: tuple[str, str]
) -> list[tuple[Recipe, Lock | None]]:
    """Return the recipe of each end, and its lock if the end is given as a lock file.

    A lock has no settings, so it uses those of its release, or else of the other end.
    """
    locks = [named_lock(name, workspace.root) if name.endswith(".json") else None for name in names]
    releases = [lock.release if lock else name for name, lock in zip(names, locks, strict=True)]
    for index, lock in enumerate(locks):
        if lock and not workspace.find_yaml(f"versions/{lock.release}"):
            releases[index] = releases[1 - index]
    return [(load(workspace, release), lock) for release, lock in zip(releases, locks, strict=True)]


def side_of(task: Task, given_lock: Lock | None, other: Recipe) -> Side:
    """Resolve one end of a bisection.

    With `given_lock`, that lock's pins replace the release's, and its patches may also come from
    `other`, which is the other end.
    """
    recipe = task.recipe
    data = variation.data_of(recipe.release)
    previous = task.recipe.read_lock()
    if given_lock:
        _apply_lock(data, given_lock, previous, [recipe, other])
        previous = given_lock
        recipe = replace(recipe, workspace=replace(recipe.workspace, revision=given_lock.revision))
    trial_task = replace(task, recipe=variation.varied(recipe, data, TRIAL))
    resolved = resolve(trial_task.origins, previous)
    lock = resolved.valid_lock().model_copy(update={"trial": None})
    changes = compare_locks(given_lock, lock) if given_lock else []
    if differing := [change.subject for change in changes if change.subject != "lock"]:
        message = f"{recipe.name} no longer matches that lock: {some(differing)} would differ"
        advice = "Restore its release, patches and folders under another name, and give that."
        raise BadInput(message, advice)
    for name, source in data.get("sources", {}).items():
        pin = lock.sources[name]
        if "url" in source:
            source["commit"] = pin.commit
            source.pop("tree", None)
        elif "path" in source:  # So that no step is built from a folder that was edited meanwhile.
            source["tree"] = pin.tree
        for merge, merged in zip(source.get("merge", ()), pin.merges, strict=False):
            merge["commit"] = merged.commit
        for dep in source.get("deps", {}).values():
            if not dep.get("override") and not dep.get("url"):  # The commit's own CMake decides.
                dep.pop("commit", None)
                dep.pop("tree", None)
    return Side(recipe, data, lock, resolved)


def _apply_lock(data: Data, lock: Lock, present: Lock | None, recipes: list[Recipe]) -> None:
    """Edit a release's data to have the base, commits, merges, patches and versions of a lock.

    `present` is the release's own lock. The patches are looked up by hash among those of `recipes`.
    """
    for name in data.get("sources", {}).keys() & lock.sources.keys():
        if "url" in data["sources"][name] and is_folder(lock.sources[name]):
            advice = "Restore its release under another name, and give that."
            raise BadInput(f"{name} is a folder in that lock, and is now a repository", advice)
    data["base"] = lock.base.reference if lock.base.digest else lock.base.image
    data["sources"] = {n: s for n, s in data.get("sources", {}).items() if n in lock.sources}
    for name, source in data["sources"].items():
        pin = lock.sources[name]
        if "url" in source:
            source |= {"commit": pin.commit, "tree": None, "ref": pin.ref}
            source["merge"] = [_merge_entry(merge, pin.url) for merge in pin.merges]
        for dep_name, dep in source.get("deps", {}).items():
            if "commit" in dep and dep_name in pin.deps:
                dep |= {"commit": pin.deps[dep_name].commit, "tree": None}

    patches = {
        read_patch(r.workspace, patch).sha256: patch for r in recipes for patch in r.patches()
    }
    for owner, tree in lock.patched().items():
        is_own = data["sources"].get(owner, {}).get("from") is None
        if is_own and (path := _patch_list_path(data, lock, owner)):
            available = [patches[p.sha256] for p in tree.patches if p.sha256 in patches]
            variation.put(data, path, [patch.plain() for patch in available] or None)
    for name in {*data.get("python", {}).get("patches", ())} - lock.patched_packages.keys():
        del data["python"]["patches"][name]

    if lock.python and "python" in data:
        data["as_of"] = lock.python.as_of
        present_wheels = present.wheels if present else {}
        for name, wheel in lock.wheels.items():
            if name in present_wheels and present_wheels[name].version != wheel.version:
                _pin_version(data, name, wheel.version)


def _pin_version(data: Data, name: str, version: str) -> None:
    """Set the version in the release's own requirements on a package. The lock decides the rest."""
    for key in REQUIREMENT_LISTS:
        lines = data["python"].get(key, [])
        for index, line in enumerate(lines):
            if package_of(line) == name and not direct_wheel(line):
                requirement = Requirement(line)
                requirement.specifier = SpecifierSet(f"=={version}")
                lines[index] = str(requirement)


def package_of(line: str) -> str:
    """Return the name of the package in a requirement, or in a wheel's URL or path."""
    wheel = direct_wheel(line)
    return wheel.name if wheel else canonicalize_name(Requirement(line).name)


def _merge_entry(pin: MergePin, url: str) -> Data:
    """Return a locked merge as an entry of a release. `url` is that of its source."""
    number = re.fullmatch(r"refs/pull/(\d+)/head", pin.ref or "")
    named = {"pr": int(number[1])} if number else {"ref": pin.ref}
    kept = {
        key: value
        for key, value in pin.plain().items()
        if key in ("commit", "how", "base", "exclude")
    }
    return named | kept | ({} if pin.url == url else {"url": pin.url})


def _patch_list_path(data: Data, lock: Lock, owner: str) -> variation.Path | None:
    """Return the path of an owner's list of patches, or None if the release cannot have one."""
    name, _, inner = owner.partition("/")
    if name in data["sources"]:
        has_list = not inner or inner in data["sources"][name].get("deps", {})
        dep_path = ("deps", inner) if inner else ()
        return ("sources", name, *dep_path, "patches") if has_list else None
    if owner in data.get("overlay", {}).get("packages", {}):
        return "overlay", "packages", owner, "patches"
    return ("python", "patches", inner) if inner in lock.patched_packages else None
