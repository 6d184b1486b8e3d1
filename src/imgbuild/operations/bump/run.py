"""Moves one pin, writes the release and its lock, and reports the consequences."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed, Error, did_you_mean
from imgbuild.core.findings import Finding
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.history import CommitRange, commit_range, fetch_old_and_new
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.lock_file import keep_lock
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.operations.bump.fit import Obstacle, newest_fit
from imgbuild.operations.bump.landed import without_landed
from imgbuild.operations.bump.move import Destination, Moved, Mover
from imgbuild.operations.bump.requests import with_request
from imgbuild.pipeline.task import Task
from imgbuild.recipe import sharing
from imgbuild.recipe.changes import Change, compare_locks
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, Pin, SourcePin
from imgbuild.recipe.source import Source
from imgbuild.recipe.values import is_ref

ATTEMPTS = 3


@dataclass(frozen=True)
class Order:
    """What the user asks of a bump."""

    source: str
    ref: str | None
    requests: Sequence[int]
    fit: bool
    dry_run: bool


@dataclass(frozen=True)
class Bump:
    """The result of a bump."""

    commits: CommitRange = field(default_factory=lambda: CommitRange([], []))
    changes: Sequence[Change] = ()
    notes: Sequence[str] = ()
    """What was dropped, moved or kept besides the pin, a sentence each."""
    findings: Sequence[Finding] = ()
    to_compile: Sequence[str] = ()
    written: Sequence[str] = ()
    """The names of the files that were written."""
    followers: Sequence[str] = ()
    """The other releases that change with this one."""
    obstacle: Obstacle | None = None
    """With `fit`, the commit after the one that was taken."""


def bump(task: Task, order: Order) -> Bump:
    """Move a source's pin, and merge the pull requests of the order at their present heads.

    If the new pin has errors, the release file is written and the lock is not, so that they can be
    fixed.
    """
    if order.ref and not is_ref(order.ref):
        raise BadInput(f"{order.ref!r} is not a branch, tag or commit")
    file = task.recipe.files[0]
    with task.writing_lock_file():
        for _ in range(ATTEMPTS):
            if result := _attempt(task, order):
                return result
            events.note(f"{file} was changed meanwhile, so the bump starts again")
    raise CheckFailed(f"{file} keeps changing, so nothing was written", "Run the bump again.")


def _attempt(task: Task, order: Order) -> Bump | None:
    """Bump once. Return None, with nothing written, if the release file changed meanwhile."""
    edited = EditedRelease.of(task.recipe)
    task = replace(task, recipe=edited.recipe)
    name, remotes = order.source, task.origins.remotes
    source = _source(task.recipe, name)
    previous = task.recipe.read_lock()
    before = previous or resolve(task.origins, None).lock
    old = before.sources.get(name) if before else None
    target = _target(remotes, order, source, old)
    if previous and not (target or order.requests):
        return Bump(notes=[f"{source.ref} has nothing new."])

    for number in order.requests:
        edited = with_request(edited, name, number, remotes)
    # With no lock, the old pins still show whether a dependency's declaration has moved.
    pins = previous or (before and before.model_copy(update={"python": None, "apt": None}))
    mover = Mover(task.origins, name, edited, pins)
    obstacle = None
    if target and order.fit:
        moved, obstacle = newest_fit(mover, target)
        if not moved:
            return Bump(findings=obstacle.findings if obstacle else (), obstacle=obstacle)
    else:
        moved = mover.move(target)
    if target:
        moved = without_landed(mover, moved, order.requests)

    if obstacle and _is_dropped(obstacle, moved):
        note = "What blocks the next commit is dropped here, so another bump can go further."
        moved = moved._replace(edited=moved.edited.noting(note))
    result = _consequences(task, name, before, moved)
    if moved.edited.was_saved_meanwhile:
        return None
    written = [] if order.dry_run else _write(moved, previous)
    return replace(result, written=written, obstacle=obstacle)


def _source(recipe: Recipe, name: str) -> Source:
    """Return a source, or raise unless it has a pin of its own to move."""
    if not (source := recipe.release.sources.get(name)):
        advice = did_you_mean(name, recipe.release.sources)
        raise BadInput(f"{recipe.name} has no source '{name}'", advice)
    if source.from_:
        raise BadInput(f"{name} has the pin of {source.from_}", f"Bump {source.from_} instead.")
    if not source.url:
        raise BadInput(f"{name} is a folder of the workspace", f"Run: imgbuild lock {recipe.name}")
    return source


def _target(
    remotes: Remotes, order: Order, source: Source, old: SourcePin | None
) -> Destination | None:
    """Return where the pin is to go, or None if it is to stay."""
    if ref := order.ref:
        commit = ref.lower() if is_full_git_hash(ref) else remotes.resolve(source.url, ref)
        return Destination(commit, None if commit.startswith(ref.lower()) else ref)
    if order.requests and not order.fit:
        return None
    if not source.ref:
        raise BadInput(f"{order.source} has no 'ref' to follow", "Add one, or give a REF or --pr.")
    head = remotes.resolve(source.url, source.ref)
    is_locked = old and old.ref == source.ref and source.commit in (None, old.commit)
    if old and is_locked and _has(remotes, source.url, old.commit, head):
        return None
    return Destination(head, source.ref)


def _has(remotes: Remotes, url: str, pinned: str, head: str) -> bool:
    """Return whether a pin is a ref's head, or is past it, as a commit after a tag is."""
    if head != pinned:
        fetch_old_and_new(remotes, url, pinned, head, None)
    return head == pinned or remotes.objects.is_ancestor(head, pinned)


def _is_dropped(obstacle: Obstacle, moved: Moved) -> bool:
    """Return whether the release no longer has the requests and patches that are in the way.

    Upstream often edits a change soon after it has landed.
    """
    remaining = {finding.subject for finding in moved.resolved.findings}
    blocking = obstacle.findings
    return all(one.kind in ("merge", "patch") and one.subject not in remaining for one in blocking)


def _consequences(task: Task, name: str, before: Lock | None, moved: Moved) -> Bump:
    """Describe a move. Raise if it would change a release that must not change."""
    edited, resolved = moved
    source = task.release.sources[name]
    old, new = (lock and lock.sources.get(name) for lock in (before, resolved.lock))
    remotes = task.origins.remotes
    return Bump(
        followers=sharing.followers(edited, name),
        commits=_commit_range(remotes, source, old, new) if old and new else CommitRange([], []),
        changes=_changes(before, resolved),
        notes=edited.notes,
        findings=resolved.findings,
        to_compile=_to_compile(task, before, resolved),
    )


def _write(moved: Moved, previous: Lock | None) -> list[str]:
    """Write the release, and its lock unless it has errors. Return the names of what changed."""
    edited, resolved = moved
    written = [edited.file] if edited.is_changed else []
    with edited.saving():
        if resolved.is_valid and resolved.lock != previous:
            keep_lock(resolved, previous, frozen=False)
            written.append(f"versions/{edited.recipe.lock_path.name}")
    return written


def _commit_range(remotes: Remotes, source: Source, old: Pin, new: Pin) -> CommitRange:
    if old.commit == new.commit:
        return CommitRange([], [])
    pins = (pin.model_copy(update={"url": source.url}) for pin in (old, new))
    try:
        return commit_range(remotes, *pins)
    except Error as error:
        events.warn(
            Warn.PARTIAL_REPORT,
            f"the commits between the two pins cannot be listed: {error.message}",
        )
        return CommitRange([], [])


def _changes(before: Lock | None, resolved: Resolved) -> list[Change]:
    if not (before and resolved.lock):
        return []
    # An entry that failed to resolve must not be reported as removed.
    changes = compare_locks(before, resolved.lock)
    return [change for change in changes if change.new or resolved.is_valid]


def _to_compile(task: Task, before: Lock | None, resolved: Resolved) -> list[str]:
    """Return the sources whose compile the bump changes.

    If either side cannot be rendered, that is every source whose pins differ.
    """
    if not resolved.lock:
        return []
    resolved_before = resolve(task.origins, before) if before and resolved.is_valid else None
    if resolved_before and resolved_before.is_valid:
        old = task.render(resolved_before).compile_keys
        new = task.render(resolved).compile_keys
        return [name for name, key in new.items() if old.get(name) != key]
    earlier = before.sources if before else {}
    return [n for n in task.release.builds if earlier.get(n) != resolved.lock.sources.get(n)]
