"""Moves one pin, and reports the consequences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed, Error, did_you_mean
from imgbuild.core.files import write
from imgbuild.core.findings import Finding
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.git.history import CommitRange, commit_range
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.lock_file import keep_lock
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.inputs.sources.trees import resolve_source
from imgbuild.pipeline.task import Task
from imgbuild.recipe import rewrite
from imgbuild.recipe.changes import Change, compare_locks
from imgbuild.recipe.load import load, read
from imgbuild.recipe.lock import Lock, Pin
from imgbuild.recipe.source import Source
from imgbuild.recipe.values import is_ref

ATTEMPTS = 3


@dataclass(frozen=True)
class Bump:
    """The result of a bump."""

    commits: CommitRange
    changes: list[Change]
    findings: tuple[Finding, ...]
    to_compile: list[str]
    written: list[str]
    """The names of the files that were written."""


def bump(task: Task, name: str, ref: str | None, requests: Sequence[int], *, dry_run: bool) -> Bump:
    """Move a source's pin to `ref`, and merge the pull `requests` at their present heads.

    If the new pin has errors, the release file is written and the lock is not, so that they can be
    fixed.
    """
    if ref and not is_ref(ref):
        raise BadInput(f"{ref!r} is not a branch, tag or commit")
    file = task.recipe.files[0]
    with task.writing_lock_file():
        for _ in range(ATTEMPTS):
            if result := _attempt(task, name, ref, requests, dry_run=dry_run):
                return result
            events.note(f"{file} was changed meanwhile, so the bump starts again")
    raise CheckFailed(f"{file} keeps changing, so nothing was written", "Run the bump again.")


def _attempt(
    task: Task, name: str, ref: str | None, requests: Sequence[int], *, dry_run: bool
) -> Bump | None:
    """Bump once. Return None, with nothing written, if the release file changed meanwhile."""
    workspace = task.recipe.workspace
    file = task.recipe.files[0]
    text = original = read(workspace, file)
    task = _with_release_text(task, original)
    if name not in task.release.sources:
        advice = did_you_mean(name, task.release.sources)
        raise BadInput(f"{task.recipe.name} has no source '{name}'", advice)
    source = task.release.sources[name]
    if source.from_:
        raise BadInput(f"{name} has the pin of {source.from_}", f"Bump {source.from_} instead.")
    remotes = task.origins.remotes
    previous = task.recipe.read_lock()
    before = previous or resolve(task.origins, None).lock
    if ref:
        text = _with_pin(text, name, source, ref, remotes)
    for request in requests:
        edited_source = _with_release_text(task, text).release.sources[name]
        text = _with_request(text, name, edited_source, request, remotes)
    # With no lock, the old pins still show whether a dependency's declaration has moved.
    pins = previous or (before and before.model_copy(update={"python": None, "apt": None}))
    text = _follow_deps(task, pins, name, text)
    bumped = _with_release_text(task, text)
    resolved = resolve(bumped.origins, pins)

    old, new = (lock and lock.sources.get(name) for lock in (before, resolved.lock))
    commits = _commit_range(remotes, source, old, new) if old and new else CommitRange([], [])
    if read(workspace, file) != original:
        return None
    written = []
    if not dry_run and text != original:
        line_end = "\r\n" if b"\r" in workspace.path(file).read_bytes() else "\n"
        write(workspace.root / file, text.replace("\n", line_end))
        written.append(file)
    if not dry_run and resolved.is_valid and resolved.lock != previous:
        keep_lock(resolved, previous, frozen=False)
        written.append(f"versions/{task.recipe.lock_path.name}")
    to_compile = _to_compile(task, before, bumped, resolved)
    return Bump(commits, _changes(before, resolved), resolved.findings, to_compile, written)


def _with_release_text(task: Task, text: str) -> Task:
    """Return the task with its release loaded from `text`, in place of the release file."""
    file = task.recipe.files[0]
    return replace(task, recipe=load(task.recipe.workspace, f"./{file}", {file: text}))


def _with_pin(text: str, name: str, source: Source, ref: str, remotes: Remotes) -> str:
    """Return the release's text with a new commit. `tree` and `ref` move only if it gives them."""
    commit = ref.lower() if is_full_git_hash(ref) else remotes.resolve(source.url, ref)
    is_hash = commit.startswith(ref.lower())
    pin = clone(remotes, source.url, commit, None if is_hash else ref)
    values = {"commit": pin.commit, "tree": pin.tree if source.tree else None}
    values["ref"] = ref if source.ref and not is_hash else None
    for key, value in values.items():
        if value:
            text = rewrite.put(text, ("sources", name, key), rewrite.scalar(value))
    return text


def _with_request(text: str, name: str, source: Source, number: int, remotes: Remotes) -> str:
    """Return the release's text with a pull request added, or moved to its present head."""
    path = ("sources", name, "merge")
    index = next((i for i, merge in enumerate(source.merge) if merge.pr == number), None)
    url = (index is not None and source.merge[index].url) or source.url
    head = remotes.resolve(url, f"refs/pull/{number}/head")
    # A list replaces the inherited one, so that has to be written out first.
    inherited = [
        rewrite.mapping(m.model_dump(mode="json", exclude_unset=True)) for m in source.merge
    ]
    if index is None:
        entry = rewrite.mapping({"pr": number, "commit": head})
        return rewrite.append(text, path, entry, inherited)
    if not rewrite.has_path(text, path):
        text = rewrite.put(text, path, f"[{', '.join(inherited)}]")
    return rewrite.put(text, (*path, index, "commit"), head)


def _follow_deps(task: Task, previous: Lock | None, name: str, text: str) -> str:
    """Return the release's text with the dependency pins that the source now declares.

    Only the commits and trees that the release gives are updated, and none that has `override`.
    """
    deps = task.release.sources[name].deps

    def put(content: str, place: tuple[str, str], value: str) -> str:
        return rewrite.put(content, ("sources", name, "deps", *place), value)

    followed = [dep for dep in deps if not deps[dep].override]
    keys = ("commit", "tree")
    expected = [(dep, key) for dep in followed for key in keys if getattr(deps[dep], key)]
    if not expected:
        return text
    # Resolve without the old pins, which would no longer match.
    without_pins = reduce(lambda content, place: put(content, place, "null"), expected, text)
    recipe = _with_release_text(task, without_pins).recipe
    source = resolve_source(recipe, task.origins.remotes, previous, name)[0]
    for dep, key in expected:
        declared = getattr(source.pin.deps.get(dep), key, None) if source else None
        if declared and declared != getattr(deps[dep], key):
            text = put(text, (dep, key), declared)
    return text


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


def _to_compile(task: Task, before: Lock | None, bumped: Task, resolved: Resolved) -> list[str]:
    """Return the sources whose compile the bump changes.

    If either side cannot be rendered, that is every source whose pins differ.
    """
    if not resolved.lock:
        return []
    resolved_before = resolve(task.origins, before) if before and resolved.is_valid else None
    if resolved_before and resolved_before.is_valid:
        old = task.render(resolved_before).compile_keys
        new = bumped.render(resolved).compile_keys
        return [name for name, key in new.items() if old.get(name) != key]
    earlier = before.sources if before else {}
    return [n for n in bumped.release.builds if earlier.get(n) != resolved.lock.sources.get(n)]
