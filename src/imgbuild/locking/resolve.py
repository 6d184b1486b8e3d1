"""Everything that can be known without building, and the lock and plan that follow from it."""

from collections.abc import Collection
from functools import partial

from imgbuild import events
from imgbuild.context import Job
from imgbuild.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.findings import Finding, Findings
from imgbuild.locking.resolver import Prepared, Survey
from imgbuild.packages.apt import archive_settings
from imgbuild.recipe.lock import Lock
from imgbuild.reports.changes import compare_locks
from imgbuild.sources.objects import Objects
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.resolver import Preparation, PreparedSource
from imgbuild.stages.plan import Plan, Split
from imgbuild.store.files import write


def remotes_of(job: Job) -> Remotes:
    return Remotes(Objects(job.store), job.recipe.workspace.root, offline=job.offline)


def prepare(job: Job, *, update: Collection[str] = (), watch: bool = False) -> Prepared:
    """`update` names entries of the lock to work out afresh; `watch` also looks for moved refs."""
    packages = job.locked.wheels if job.locked else {}
    known = ["base", "apt", "python", *job.release.sources, *packages]
    for name in set(update) - set(known):
        raise BadInput(f"the lock has nothing called '{name}' to update", did_you_mean(name, known))
    return Survey(job, remotes_of(job), update).run(watch=watch)


def check(job: Job, *, frozen: bool, watch: bool = False) -> tuple[Finding, ...]:
    """With `frozen`, a lock that is not up to date is a fault too."""
    with job.store.in_use():
        prepared, found = prepare(job, watch=watch), Findings()
    if frozen and prepared.is_sound:
        found.attempt("lock", partial(keep_lock, job, prepared.sound_lock(), frozen=True))
    return prepared.findings + found.all()


def relock(job: Job, *, update: Collection[str] = (), frozen: bool = False) -> Lock:
    return locked_plan(job, prepare(job, update=update), frozen=frozen).lock


def locked_plan(job: Job, prepared: Prepared, *, frozen: bool) -> Plan:
    """Go on from a preparation: stop at its faults, mention its warnings, and keep its lock."""
    plan = plan_of(job, prepared)
    for finding in prepared.findings:
        if finding.level == "warning":
            events.warn(f"{finding.subject}: {finding.detail}")
        elif finding.subject == "apt":
            events.note(f"apt: {finding.detail}")
    keep_lock(job, plan.lock, frozen=frozen)
    return plan


def prepare_source(job: Job, name: str) -> tuple[PreparedSource | None, tuple[Finding, ...]]:
    """One source alone, which needs neither engine nor index."""
    found, locked = Findings(), job.locked.sources.get(name) if job.locked else None
    preparation = Preparation(job.recipe, name, locked, remotes_of(job), found)
    return found.attempt(name, preparation.source), found.all()


def plan_of(job: Job, prepared: Prepared) -> Plan:
    splits = {
        name: Split(source.folders, source.parts.python.hash, source.parts.patched.hash)
        for name, source in prepared.built.items()
        if source.folders
    }
    overlays = {name: prepared.overlay_changes(name).hash for name in prepared.overlays}
    return Plan(job.recipe, prepared.sound_lock(), splits, overlays, archive_settings(job.recipe))


def keep_lock(job: Job, lock: Lock, *, frozen: bool) -> bool:
    """Write the lock if it has changed, and say whether it had."""
    if lock == job.locked:
        return False
    if frozen:
        changes = map(str, compare_locks(job.locked, lock)) if job.locked else ["there is none"]
        message = "\n".join([f"the lock of {job.recipe.name} is not up to date:", *changes])
        raise CheckFailed(message, f"Run 'imgbuild lock {job.recipe.name}', and commit the lock.")
    write(job.lock_path, lock.text())
    return True
