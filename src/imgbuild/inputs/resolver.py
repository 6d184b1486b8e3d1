"""Resolves a release and its previous lock into a new lock, with the findings of all checks."""

from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

from imgbuild.core import process
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.core.findings import Finding, Findings, ReleaseErrors, Subject, settle
from imgbuild.inputs.checks.environment import check_environments
from imgbuild.inputs.checks.names import check_names
from imgbuild.inputs.checks.overrides import check_private_paths
from imgbuild.inputs.checks.secrets import check_secrets
from imgbuild.inputs.checks.unused import check_unused
from imgbuild.inputs.kind import Draft, Kind, Resolution
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.recipe import probes
from imgbuild.recipe.groups import read_groups
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import FORMAT, Lock
from imgbuild.recipe.release import Release

BUILT_IN = "built-in"
"""The entry of a lock that holds the revision of the built-in files."""


@dataclass(frozen=True)
class Resolved:
    """The result of resolving a release."""

    findings: tuple[Finding, ...]
    lock: Lock | None
    """The new lock. It is incomplete after errors, and None if the base could not be pinned."""
    resolution: Resolution

    @property
    def recipe(self) -> Recipe:
        return self.resolution.origins.recipe

    @property
    def is_valid(self) -> bool:
        return not any(finding.level == "error" for finding in self.findings)

    def valid_lock(self) -> Lock:
        """Return the lock, or raise all the errors that were found."""
        if not (self.lock and self.is_valid):
            raise ReleaseErrors(self.findings)
        return self.lock

    def layouts(self) -> Layouts:
        """Return what the plan needs to know of the inputs, besides the lock."""
        layouts = Layouts()
        for kind in self.resolution.kinds.values():
            kind.describe(layouts)
        return layouts


@cache
def kinds() -> list[type[Kind]]:
    """Return every direct subclass of `Kind`, each after those that it needs."""
    for file in sorted(Path(__file__).parent.glob("*/kind.py")):
        import_module(f"{__package__}.{file.parent.name}.kind")
    by_folder = sorted(Kind.__subclasses__(), key=lambda kind: kind.__module__)
    return list(TopologicalSorter({kind: kind.after for kind in by_folder}).static_order())


def entries(release: Release) -> list[str]:
    """Return the parts of a lock that can be updated, apart from single Python packages."""
    return [*(name for kind in kinds() for name in kind.entries(release)), BUILT_IN]


def resolve(
    origins: Origins, previous: Lock | None, *, update: Collection[str] = (), watch: bool = False
) -> Resolved:
    """Lock every kind of input, run all the checks, and return the lock with the findings.

    `update` names the entries of `previous` to resolve again. `watch` also looks for moved refs.
    """
    recipe = origins.recipe
    packages = previous.python.names if previous and previous.python else ()
    known = [*entries(recipe.release), *packages]
    for name in set(update) - set(known):
        raise BadInput(f"the lock has nothing called '{name}' to update", did_you_mean(name, known))

    resolution = Resolution(origins, previous, update, watch)
    resolution.kinds.update((kind, kind(resolution)) for kind in kinds())
    _lock_all(resolution)
    lock = _as_lock(recipe, resolution.draft)
    findings = Findings()
    for kind in resolution.kinds.values():
        if lock:
            kind.check(lock)
        findings.extend(kind.findings.all())
    _check_release(recipe, lock, findings)
    if lock and lock.has_same_pins(previous):
        # Keep the previous lock exactly, since its hash is in every image that was built from it.
        lock = previous
    return Resolved(settle(findings.all(), recipe.release.accept), lock, resolution)


def fetch(origins: Origins, lock: Lock) -> None:
    """Download whichever of a lock's files the store lacks."""
    process.parallel(lambda kind: kind.fetch(origins, lock), kinds())


def _lock_all(resolution: Resolution) -> None:
    """Lock each kind in a thread of its own, as soon as the kinds that it needs are locked."""
    finished: dict[type[Kind], Future[None]] = {kind: Future() for kind in resolution.kinds}

    def lock(kind: type[Kind]) -> None:
        try:
            for earlier in kind.after:
                finished[earlier].result()
            resolution[kind].lock()
        except BaseException as error:
            # Wake the kinds that wait for this one. They fail with the same error.
            finished[kind].set_exception(error)
            raise
        finished[kind].set_result(None)

    # One worker for each kind, so that a waiting kind cannot hold up the kind that it waits for.
    process.parallel(lock, finished, workers=len(finished))


def _as_lock(recipe: Recipe, draft: Draft) -> Lock | None:
    """Return the draft as a lock, or None if it has no base."""
    if not draft.base:
        return None
    return Lock(
        format=FORMAT,
        release=recipe.name,
        trial=recipe.trial.description if recipe.trial else None,
        revision=recipe.workspace.revision,
        platform=recipe.release.platform,
        cuda_arch=recipe.release.cuda_arch,
        base=draft.base,
        sources=dict(sorted(draft.sources.items())),
        overlay=draft.overlay,
        python=draft.python,
        patched_packages=draft.patched_packages,
        apt=draft.apt,
        files=dict(sorted(draft.files.items())),
    )


def _check_release(recipe: Recipe, lock: Lock | None, findings: Findings) -> None:
    """Run the checks that belong to no kind of input."""
    for name, gate in recipe.gates.items():
        findings.attempt(Subject("gate", item=name), partial(probes.arguments, recipe, name, gate))
    findings.attempt("fleet", partial(read_groups, recipe.workspace))
    check_unused(recipe, findings)
    check_environments(recipe, findings)
    check_private_paths(recipe, findings)
    check_secrets(recipe, findings)
    if lock:
        check_names(recipe, lock, findings)
