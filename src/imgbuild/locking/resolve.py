"""Everything that can be known without building, and the lock and plan that follow from it."""

from collections.abc import Collection
from functools import partial

from imgbuild import events
from imgbuild.context import Context
from imgbuild.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.findings import Finding, Findings
from imgbuild.locking.resolver import LockResolver, Resolved
from imgbuild.packages.apt import archive_settings
from imgbuild.recipe.lock import Lock
from imgbuild.reports.changes import compare_locks
from imgbuild.sources.objects import Objects
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.resolver import ResolvedSource, SourceResolver
from imgbuild.stages.plan import Plan, Split
from imgbuild.store.files import write


def remotes_of(context: Context) -> Remotes:
    return Remotes(Objects(context.store), context.recipe.workspace.root, offline=context.offline)


def resolve(context: Context, *, update: Collection[str] = (), watch: bool = False) -> Resolved:
    """`update` names entries of the lock to work out afresh; `watch` also looks for moved refs."""
    packages = context.locked.wheels if context.locked else {}
    known = ["base", "apt", "python", *context.release.sources, *packages]
    for name in set(update) - set(known):
        raise BadInput(f"the lock has nothing called '{name}' to update", did_you_mean(name, known))
    return LockResolver(context, remotes_of(context), update).run(watch=watch)


def check(context: Context, *, frozen: bool, watch: bool = False) -> tuple[Finding, ...]:
    """With `frozen`, a lock that is not up to date is a fault too."""
    with context.store.in_use():
        resolved, found = resolve(context, watch=watch), Findings()
    if frozen and resolved.is_sound:
        found.attempt("lock", partial(keep_lock, context, resolved.sound_lock(), frozen=True))
    return resolved.findings + found.all()


def relock(context: Context, *, update: Collection[str] = (), frozen: bool = False) -> Lock:
    return locked_plan(context, resolve(context, update=update), frozen=frozen).lock


def locked_plan(context: Context, resolved: Resolved, *, frozen: bool) -> Plan:
    """Go on from a preparation: stop at its faults, mention its warnings, and keep its lock."""
    plan = plan_of(context, resolved)
    for finding in resolved.findings:
        if finding.level == "warning":
            events.warn(f"{finding.subject}: {finding.detail}")
        elif finding.subject == "apt":
            events.note(f"apt: {finding.detail}")
    keep_lock(context, plan.lock, frozen=frozen)
    return plan


def resolve_source(
    context: Context, name: str
) -> tuple[ResolvedSource | None, tuple[Finding, ...]]:
    """One source alone, which needs neither engine nor index."""
    found, locked = Findings(), context.locked.sources.get(name) if context.locked else None
    resolver = SourceResolver(context.recipe, name, locked, remotes_of(context), found)
    return found.attempt(name, resolver.source), found.all()


def plan_of(context: Context, resolved: Resolved) -> Plan:
    splits = {
        name: Split(source.folders, source.parts.python.hash, source.parts.patched.hash)
        for name, source in resolved.built.items()
        if source.folders
    }
    overlays = {name: resolved.overlay_changes(name).hash for name in resolved.overlays}
    return Plan(
        context.recipe, resolved.sound_lock(), splits, overlays, archive_settings(context.recipe)
    )


def keep_lock(context: Context, lock: Lock, *, frozen: bool) -> bool:
    """Write the lock if it has changed, and say whether it had."""
    if lock == context.locked:
        return False
    if frozen:
        changes = (
            map(str, compare_locks(context.locked, lock)) if context.locked else ["there is none"]
        )
        message = "\n".join([f"the lock of {context.recipe.name} is not up to date:", *changes])
        raise CheckFailed(
            message, f"Run 'imgbuild lock {context.recipe.name}', and commit the lock."
        )
    write(context.lock_path, lock.text())
    return True
