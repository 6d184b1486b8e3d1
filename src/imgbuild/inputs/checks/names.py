"""Finds misspelt names in a release, where that needs the lock."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.checks.unused import OWNER
from imgbuild.recipe import jit_key
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Upgrade
from imgbuild.recipe.source import Output


def check_names(recipe: Recipe, lock: Lock, findings: Findings) -> None:
    """Check the names in `jit`, in gates and in build outputs against the lock."""
    # A trial may leave out the very input that a name refers to, and it is never tagged.
    if recipe.trial:
        return
    for key in ("inputs", "ignore"):
        _check_jit_names(recipe, lock, key, findings)
    _check_conditions(recipe, lock, findings)


def _check_conditions(recipe: Recipe, lock: Lock, findings: Findings) -> None:
    """Check that each gate's `source` and each output's `dep` names a source or dependency.

    A misspelt name would leave an output unchecked, or keep a gate that should be dropped.
    """
    release = recipe.release
    references: dict[tuple[str | int, ...], str] = {
        ("gates", name, "source"): gate.source
        for name, gate in release.gates.items()
        if gate.source
    }
    for name, build in release.builds.items():
        for index, output in enumerate(build.outputs):
            if isinstance(output, Output):
                references["sources", name, "build", "outputs", index] = f"{name}/{output.dep}"
    known = [*dict(lock.trees())]
    for path, name in references.items():
        source, _, dep = name.partition("/")
        if name in known or recipe.has_removed(source):
            continue
        has_failed = source in release.sources and source not in lock.sources
        if not (has_failed or (source in release.sources and recipe.names_dep(source, dep))):
            where = recipe.where(*path)
            message = f"{where}: '{name}' is not a source or dependency of the release"
            advice = "If only some versions have it, give it 'optional: true' under 'deps'."
            findings.fail(OWNER, BadInput(message, _suggestion(name, known) or advice))


def _check_jit_names(recipe: Recipe, lock: Lock, key: str, findings: Findings) -> None:
    """Check that each name in `jit.inputs` or `jit.ignore` matches something in the lock."""
    release = recipe.release
    known = [name for part in jit_key.parts(release, lock) for name in part.names]
    failed = {finding.owner for finding in findings.all() if finding.level == "error"}
    lacks_packages = bool(release.python and not lock.python)
    for where, name in _user_names(recipe, ("jit", key), getattr(release.jit, key)):
        source, _, dep = name.partition("/")
        # An input that had errors is missing from the lock, so its name cannot be judged.
        is_unknowable = bool({name, source} & failed) or (lacks_packages and not dep)
        is_known = name == "*" or any(fnmatchcase(known_name, name) for known_name in known)
        if is_known or is_unknowable or _is_left_out(recipe, name):
            continue
        message = f"{where}: '{name}' is not a package, source or dependency of the lock"
        if release.overlay and not dep and not _suggestion(name, known):
            advice = "The base's own packages are in the key already."
            findings.warn(Warn.NO_EFFECT, OWNER, message, advice)
        else:
            advice = _suggestion(name, known) or f"Correct it, or remove it from 'jit.{key}'."
            findings.fail(OWNER, BadInput(message, advice))


def _is_left_out(recipe: Recipe, name: str) -> bool:
    """Return whether the release removes an input on purpose.

    An inherited list may still name it.
    """
    release = recipe.release
    source, _, dep = name.partition("/")
    if recipe.root.nearest("sources", source, "deps", dep).removes:
        return True
    settings = release.sources[source].deps.get(dep) if source in release.sources else None
    excluded = release.python.exclude if release.python else ()
    return bool(settings and (settings.skip or settings.optional)) or name in excluded


def check_package_names(
    recipe: Recipe, lock: Lock, in_base: Collection[str], findings: Findings
) -> None:
    """Check the package names under `python` against the lock and the base's packages."""
    python = recipe.release.python
    assert python and lock.python
    if recipe.trial:
        return
    built = [pin.package.name for pin in lock.sources.values() if pin.package]
    known = [*sorted(lock.python.names), *built, *in_base]
    overrides = tuple(canonicalize_name(Requirement(line).name) for line in python.overrides)
    lists = {"prefer": python.prefer, "from_source": python.from_source, "overrides": overrides}
    for name, upgrade in python.upgrades.items():
        _check_upgrade(recipe, name, upgrade, known, findings)
    for key, names in lists.items():
        for where, name in _user_names(recipe, ("python", key), names):
            if name not in (*known, *python.exclude):
                message = f"{where}: '{name}' in 'python.{key}' is not a package of the lock"
                findings.fail(OWNER, BadInput(message, _suggestion(name, known) or "Remove it."))
    # An excluded package is never in the lock, so only a similar name reveals a typo.
    for where, name in _user_names(recipe, ("python", "exclude"), python.exclude):
        if name not in known and (close := get_close_matches(name, known, n=1, cutoff=0.9)):
            message = f"{where}: '{name}' is excluded, and '{close[0]}' is installed"
            findings.doubt(Doubt("similar-name", name), OWNER, message, "Check the spelling.")


def _check_upgrade(
    recipe: Recipe, name: str, upgrade: Upgrade, known: list[str], findings: Findings
) -> None:
    """Check the package and the source that an entry of `python.upgrades` names.

    A misspelt name would leave the faulty version in the image.
    """
    node = recipe.root.nearest("python", "upgrades", name)
    if recipe.workspace.is_as_shipped(node.file):
        return
    source = upgrade.named_in.source if upgrade.named_in else None
    if name not in known:
        message = f"{node.where}: '{name}' in 'python.upgrades' is not a package of the lock"
        findings.fail(OWNER, BadInput(message, _suggestion(name, known) or "Remove it."))
    elif source and source not in recipe.release.sources and not recipe.has_removed(source):
        message = f"{node.where}: '{source}' is not a source of the release"
        findings.fail(OWNER, BadInput(message, _suggestion(source, list(recipe.release.sources))))


def _user_names(
    recipe: Recipe, path: tuple[str, str], names: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """Yield the location and the name of each item of a list that the user wrote.

    Built-in items are left out: they serve many releases, so some match nothing in this one.
    """
    for index, name in enumerate(names):
        node = recipe.root.nearest(*path, index)
        if not recipe.workspace.is_as_shipped(node.file):
            yield node.where, name


def _suggestion(name: str, known: list[str]) -> str:
    """Return a "Did you mean" hint, or "" if no known name is close."""
    return did_you_mean(canonicalize_name(name), known, otherwise="")
