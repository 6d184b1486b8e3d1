"""Writes the lock that a resolution has produced."""

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed
from imgbuild.core.files import write
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.resolver import BUILT_IN, Resolved
from imgbuild.recipe import revisions
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.load import Recipe, require_unchanged
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release
from imgbuild.store import perishable


def mention_newer_revisions(recipe: Recipe, findings: Findings) -> None:
    """Warn of each newer revision of the built-in files that has fixes for the release."""
    advice = f"To take it, run: imgbuild lock {recipe.name} --update {BUILT_IN}"
    for revision in revisions.newer(recipe.workspace, recipe.setting_files):
        kept = f"the lock keeps revision {recipe.workspace.revision} of the built-in files"
        detail = f"{kept}. In {revision.number}: {'; '.join(revision.fixes)}"
        findings.warn(Warn.OLD_VERSION, BUILT_IN, detail, advice)


def accept(resolved: Resolved, *, frozen: bool) -> None:
    """Raise on a resolution's errors, print its warnings, and save its lock, except in a trial."""
    resolved.valid_lock()
    for finding in resolved.findings:
        if finding.warning:
            events.warn(Warn[finding.warning], f"{finding.subject}: {finding.detail}")
        elif finding.owner == "apt":
            events.note(f"apt: {finding.detail}")
    if not resolved.recipe.trial:
        keep_lock(resolved, resolved.resolution.previous, frozen=frozen)


def keep_lock(resolved: Resolved, previous: Lock | None, *, frozen: bool) -> None:
    """Write the lock if it differs from `previous`. With `frozen`, that is an error instead."""
    recipe, lock = resolved.recipe, resolved.valid_lock()
    # Mark the files of both locks, since version control may bring either one back.
    for version in filter(None, (previous, lock)):
        perishable.mark(resolved.resolution.origins.store, _perishable(recipe.release, version))
    if lock == previous:
        return
    if frozen:
        name = recipe.name
        changes = map(str, compare_locks(previous, lock)) if previous else ["there is none"]
        message = "\n".join([f"the lock of {name} is not up to date:", *changes])
        raise CheckFailed(message, f"Run 'imgbuild lock {name}', and commit the lock.")
    require_unchanged(recipe)  # Or this would write the old pins over those of a bump.
    write(recipe.lock_path, lock.text())


def _perishable(release: Release, lock: Lock) -> set[str]:
    """Return the hashes of the locked files that their servers may not keep.

    Those are the files from a plain URL, a live apt mirror or one of the release's own indexes.
    """
    pins = [pin for pin in lock.stored() if pin.origin and not pin.is_in_workspace]
    pins += () if release.apt.snapshot else lock.debs.values()
    for index in release.python.indexes if release.python else ():
        for wheels in (lock.wheels, *lock.build_wheels.values()):
            pins += (pin for name, pin in wheels.items() if name in (index.packages or wheels))
        pins += (reuse.wheel for reuse in lock.reuses.values())
    return {pin.sha256 for pin in pins}
