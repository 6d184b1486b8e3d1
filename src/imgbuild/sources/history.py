"""Questions that need a repository's history, which is fetched only when one is asked."""

from typing import NamedTuple

from imgbuild.errors import CheckFailed
from imgbuild.recipe.lock import Pin, SourcePin
from imgbuild.sources.merge import merge_commits
from imgbuild.sources.remotes import Remotes


class CommitRange(NamedTuple):
    """The commits between two pins, a line each."""

    gained: list[str]
    lost: list[str]


def commit_range(remotes: Remotes, old: Pin, new: Pin) -> CommitRange:
    remotes.fetch_history(new.url, new.commit, beyond=old.commit)
    remotes.fetch_history(old.url, old.commit, beyond=new.commit)
    log = remotes.objects.log
    return CommitRange(gained=log(new.commit, old.commit), lost=log(old.commit, new.commit))


def holds_commit(remotes: Remotes, pin: SourcePin, commit: str) -> str | None:
    """How a source has a commit, if it does."""
    heads = [(pin.url, pin.commit, pin.ref, "the pinned commit")]
    heads += [(m.url, m.commit, m.ref, f"the merged {m.ref or m.commit[:12]}") for m in pin.merges]
    for url, head, ref, what in heads:
        remotes.fetch_history(url, head, ref, beyond=pin.commit)
        full = remotes.objects.parse(f"{commit}^{{commit}}")
        if full and remotes.objects.is_ancestor(full, head):
            return f"in the history of {what}"
    return None


def holds_request(remotes: Remotes, pin: SourcePin, number: int) -> str | None:
    """How a source has a pull request, if it does."""
    ref = f"refs/pull/{number}/head"
    if merge := next((merge for merge in pin.merges if merge.ref == ref), None):
        return f"{merge.state} at {merge.commit[:12]}"
    try:
        head = remotes.resolve(pin.url, ref)
        remotes.fetch_history(pin.url, pin.commit, pin.ref)
        remotes.fetch_history(pin.url, head, ref, beyond=pin.commit)
        state = merge_commits(remotes.objects, pin.commit, head)[1]
    except CheckFailed:
        return None
    return None if state == "merged" else f"{state} in the pinned commit"
