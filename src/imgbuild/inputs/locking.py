"""Runs every check that needs no build, and produces the lock."""

from collections.abc import Collection
from functools import partial

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Finding, Findings, settle
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.resolver import LockResolver, Resolved
from imgbuild.inputs.sources.trees import ResolvedSource, SourceResolver
from imgbuild.recipe import revisions
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release
from imgbuild.store import perishable
from imgbuild.store.files import write

BUILT_IN = "built-in"


def remotes_of(context: Context) -> Remotes:
    return Remotes(Objects(context.store), context.recipe.workspace.root, offline=context.offline)


def entries(context: Context) -> list[str]:
    """The parts of a lock that can be updated, apart from single Python packages."""
    return ["base", "apt", "python", "files", BUILT_IN, *context.release.sources]


def resolve(
    context: Context, previous: Lock | None, *, update: Collection[str] = (), watch: bool = False
) -> Resolved:
    """`update` names entries of the lock to resolve again; `watch` also looks for moved refs."""
    known = [*entries(context), *(previous.python.names if previous and previous.python else ())]
    for name in set(update) - set(known):
        raise BadInput(f"the lock has nothing called '{name}' to update", did_you_mean(name, known))
    return LockResolver(context, previous, remotes_of(context), update, watch=watch).run()


def resolve_source(
    context: Context, previous: Lock | None, name: str
) -> tuple[ResolvedSource | None, tuple[Finding, ...]]:
    """One source alone, which needs neither engine nor index."""
    found = Findings()
    origin = None
    if other := context.release.sources[name].from_:
        origin, findings = resolve_source(context, previous, other)
        found.extend(findings)
        if not origin:
            return None, findings
    locked = previous.sources.get(name) if previous else None
    resolver = SourceResolver(context.recipe, name, locked, remotes_of(context), found)
    source = found.attempt(name, partial(resolver.source, origin))
    return source, settle(found.all(), context.release.accept)


def mention_newer_revisions(recipe: Recipe, found: Findings) -> None:
    advice = f"To take it, run: imgbuild lock {recipe.name} --update {BUILT_IN}"
    for later in revisions.newer(recipe.workspace, recipe.setting_files):
        kept = f"the lock keeps revision {recipe.workspace.revision} of the built-in files"
        found.warn(
            Warn.OLD_VERSION,
            BUILT_IN,
            f"{kept}. In {later.number}: {'; '.join(later.fixes)}",
            advice,
        )


def relock(
    context: Context, previous: Lock | None, *, update: Collection[str] = (), frozen: bool = False
) -> Lock:
    return accept(context, previous, resolve(context, previous, update=update), frozen=frozen)


def accept(context: Context, previous: Lock | None, resolved: Resolved, *, frozen: bool) -> Lock:
    """Raise on a resolution's errors, print its warnings, and save its lock."""
    lock = resolved.valid_lock()
    for finding in resolved.findings:
        if finding.warning:
            events.warn(Warn[finding.warning], f"{finding.subject}: {finding.detail}")
        elif finding.owner == "apt":
            events.note(f"apt: {finding.detail}")
    if not context.recipe.trial:
        keep_lock(context, previous, lock, frozen=frozen)
    return lock


def keep_lock(context: Context, previous: Lock | None, lock: Lock, *, frozen: bool) -> None:
    """Write the lock if it has changed."""
    for one in filter(None, (previous, lock)):  # Version control may bring either one back.
        perishable.mark(context.store, _perishable(context.release, one))
    if lock == previous:
        return
    if frozen:
        name = context.recipe.name
        changes = map(str, compare_locks(previous, lock)) if previous else ["there is none"]
        message = "\n".join([f"the lock of {name} is not up to date:", *changes])
        raise CheckFailed(message, f"Run 'imgbuild lock {name}', and commit the lock.")
    write(context.lock_path, lock.text())


def _perishable(release: Release, lock: Lock) -> set[str]:
    """The files that no archive keeps: those of a URL, a live apt mirror or the release's index."""
    pins = [pin for pin in lock.stored() if pin.origin and not pin.is_in_workspace]
    pins += () if release.apt.snapshot else lock.debs.values()
    for index in release.python.indexes if release.python else ():
        for wheels in (lock.wheels, *lock.build_wheels.values()):
            pins += (pin for name, pin in wheels.items() if name in (index.packages or wheels))
    return {pin.sha256 for pin in pins}
