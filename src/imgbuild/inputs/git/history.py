"""Questions that need a repository's history, which is fetched only when one is asked."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.inputs.git.combine import merge_commits, pick
from imgbuild.inputs.git.fork import fork_point
from imgbuild.inputs.git.objects import Objects, neutral_environment
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.lock import MergePin, Pin, SourcePin
from imgbuild.recipe.source import Merge


class CommitRange(NamedTuple):
    """The commits between two pins, a line each."""

    gained: list[str]
    lost: list[str]


def commit_range(remotes: Remotes, old: Pin, new: Pin) -> CommitRange:
    """Return the commits that are gained and lost by moving from one pin to another."""
    remotes.fetch_history(new.url, new.commit, beyond=old.commit)
    remotes.fetch_history(old.url, old.commit, beyond=new.commit)
    ends = ((old.commit, new.commit), (new.commit, old.commit))
    return CommitRange(*([*map(str, commits(remotes.objects, *pair))] for pair in ends))


class Commit(NamedTuple):
    hash: str
    parent: str | None
    subject: str

    def __str__(self) -> str:
        return f"{self.hash[:12]} {self.subject}"


def commits(
    objects: Objects, older: str, newer: str, *, first_parent: bool = False
) -> list[Commit]:
    """Return the commits that `newer` has and `older` lacks, the newest first."""
    import git  # It is slow to import.

    with git.Repo(objects.path, expand_vars=False) as repository:
        repository.git.update_environment(**neutral_environment(), GIT_DIR=str(objects.path))
        listed = repository.iter_commits(f"{older}..{newer}", first_parent=first_parent)
        return [
            Commit(c.hexsha, c.parents[0].hexsha if c.parents else None, str(c.summary))
            for c in listed
        ]


class Step(NamedTuple):
    """A commit, with the paths in which it differs from its first parent."""

    commit: str
    subject: str
    changed: list[str]


def fetch_old_and_new(remotes: Remotes, url: str, old: str, new: str, hint: str | None) -> None:
    """Fetch the history of a new commit, and of an old pin unless that was force-pushed away."""
    remotes.fetch_history(url, new, hint, beyond=old)
    with suppress(CheckFailed):
        remotes.fetch_history(url, old, beyond=new)


def first_parent_steps(objects: Objects, old: str, new: str) -> list[Step]:
    """Return the commits that a branch has passed through from `old` to `new`, the newest first.

    If `new` has `old`, each of them has it too. With no way between them, that is just `new`.
    """
    is_related = objects.has_history(old) and not objects.is_ancestor(new, old)
    span = [f"{old}..{new}"] if is_related else ["-1", new]
    form = ("--format=%x01%H %s", "--name-only", "--no-renames", "--diff-merges=first-parent", "-z")
    listed = os.fsdecode(objects.git("log", "--first-parent", *form, *span).out)
    steps = []
    for entry in re.split(r"(?:^|(?<=\0))\x01", listed)[1:]:
        title, *paths = entry.split("\0")[:-1]
        steps.append(Step(title[:40], title[41:], [path.removeprefix("\n") for path in paths]))
    if is_related and objects.is_ancestor(old, new):
        later = {*objects.git("rev-list", "--ancestry-path", *span).text.split()}
        return [step for step in steps if step.commit in later]
    return steps


def holds_commit(remotes: Remotes, pin: SourcePin, commit: str) -> str | None:
    """Return a phrase that says how a source contains a commit, or None if it does not."""
    objects = remotes.objects

    def reaches(head: str | None) -> bool:
        full = objects.parse(f"{commit}^{{commit}}")
        return bool(full and head and objects.is_ancestor(full, head))

    remotes.fetch_history(pin.url, pin.commit, pin.ref)
    how = "in the history of the pinned commit" if reaches(pin.commit) else None
    for merge in pin.merges:
        remotes.fetch_history(merge.url, merge.commit, merge.ref, beyond=pin.commit)
        if not reaches(merge.commit) or reaches(merge.fork):
            continue
        label = merge.ref or merge.commit[:12]
        if merge.how == "revert":
            how = None
        elif merge.how == "pick":
            how = how or f"among the commits of the picked {label}{_exclusions(merge)}"
        else:
            how = how or f"in the history of the merged {label}{_exclusions(merge)}"
    return how


def _exclusions(merge: MergePin) -> str:
    """Return ", less PATHS" for a merge that excludes paths, and otherwise ""."""
    return f", less {', '.join(merge.exclude)}" if merge.exclude else ""


def holds_request(remotes: Remotes, pin: SourcePin, number: int) -> str | None:
    """Return a phrase that says how a source contains a pull request, or None if it does not."""
    ref = f"refs/pull/{number}/head"
    if merge := next((merge for merge in reversed(pin.merges) if merge.ref == ref), None):
        held = f"{merge.state} at {merge.commit[:12]}{_exclusions(merge)}"
        return None if merge.how == "revert" else held
    try:
        head = remotes.resolve(pin.url, ref)
        remotes.fetch_history(pin.url, pin.commit, pin.ref)
        remotes.fetch_history(pin.url, head, ref, beyond=pin.commit)
        state = merge_commits(remotes.objects, pin.commit, head)[1]
        if state != "merged" and _is_undone(remotes, pin, head, number):
            return None
    except CheckFailed:
        return None
    return None if state == "merged" else f"{state} in the pinned commit"


def _is_undone(remotes: Remotes, pin: SourcePin, head: str, number: int) -> bool:
    """Return whether the release reverts a request, by its own commits or by its squashed one."""
    if not any(merge.state == "reverted" for merge in pin.merges):
        return False
    fork = fork_point(remotes, Merge(pr=number), head, pin.url, pin)
    objects = remotes.objects
    if not (pin.merged and objects.has(pin.merged)):
        advice = "Run: imgbuild fetch RELEASE"
        raise MissingResource("the store is missing the image's tree", advice)
    # If picking the request changes the merged tree, that tree no longer has it.
    return pick(objects, objects.commit(pin.merged), fork, head, ())[1] == "picked"
