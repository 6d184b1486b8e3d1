"""Where a pull request's own commits start. Git records no target branch, so one is assumed."""

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.lock import Pin
from imgbuild.recipe.source import Merge

_GIVE_BASE = "Give the commit that its own changes start from as 'base'."


class OnTargetBranch(CheckFailed):
    """A head is a commit of the branch that it would be merged into."""


def fork_point(remotes: Remotes, merge: Merge, head: str, url: str, pin: Pin) -> str:
    """The newest commit below `head` that is not its own. `url` and `pin` are the source's.

    For a request that has merged its target into itself, that is the last commit so merged.
    """
    objects = remotes.objects
    if not (merge.head or merge.base):
        return _parent(objects, head)
    remotes.fetch_history(url, pin.commit)
    remotes.fetch_history(merge.url or url, head, merge.head, beyond=pin.commit)
    tips = [] if merge.base else [pin.commit]
    for place in [merge.url or url] if merge.base else dict.fromkeys([url, merge.url or url]):
        branch = merge.base or "HEAD"
        tips.append(remotes.resolve(place, branch))
        remotes.fetch_history(place, tips[-1], branch, beyond=pin.commit)

    targets = [_before_landing(objects, head, tip) for tip in tips]
    # A fork's default branch may itself be the pick. Then the source's branch is the target.
    if not targets[0 if merge.base else 1]:
        raise OnTargetBranch(f"{head[:12]} is a commit of its target branch itself", _GIVE_BASE)
    forks = objects.attempt("merge-base", "--all", head, *filter(None, targets)).text.split()
    if not forks:
        raise CheckFailed(f"{head[:12]} shares no history with the base", "Check its URL.")
    if len(forks) > 1:
        raise CheckFailed(f"{head[:12]} starts from more than one branch", _GIVE_BASE)
    return forks[0]


def landed_from(objects: Objects, head: str, base: str) -> str | None:
    """The fork point of a head that `base` has merged. None after a fast-forward."""
    before = _before_landing(objects, head, base)
    return (before and objects.attempt("merge-base", head, before).text) or None


def _parent(objects: Objects, commit: str) -> str:
    """The first, as with `git cherry-pick --mainline 1`."""
    if not (parent := objects.parse(f"{commit}^")):
        raise CheckFailed(f"{commit[:12]} is the first commit of its repository")
    return parent


def _before_landing(objects: Objects, head: str, tip: str) -> str | None:
    """A branch as it was before `head` was merged into it. None if it was fast-forwarded."""
    if not objects.is_ancestor(head, tip):
        return tip
    listed = objects.git("rev-list", "--ancestry-path", "--parents", f"{head}..{tip}").text
    parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
    while tip in parents:
        tip = parents[tip][0]
    if tip == head:
        return None
    return next((first for first, *merged in parents.values() if head in merged), tip)
