"""Where a pull request's own commits start. Git records no target branch, so one is assumed."""

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.lock import Pin
from imgbuild.recipe.source import Merge

_GIVE_BASE = "Give the commit that its own changes start from as 'base'."


class OnTargetBranch(CheckFailed):
    """The head to merge is itself a commit of the branch that it would be merged into."""


def fork_point(remotes: Remotes, merge: Merge, head: str, url: str, pin: Pin) -> str:
    """Return the newest ancestor of `head` that is not one of the request's own commits.

    For a request that has merged its target into itself, that is the last commit so merged. `url`
    and `pin` are those of the source.
    """
    objects = remotes.objects
    if not (merge.head or merge.base):
        return _parent(objects, head)
    remotes.fetch_history(url, pin.commit)
    remotes.fetch_history(merge.url or url, head, merge.head, beyond=pin.commit)
    # The possible targets: `base` if it is given. Otherwise the pinned commit, the source's default
    # branch, and the default branch of the request's own repository.
    tips = [] if merge.base else [pin.commit]
    for repository in [merge.url or url] if merge.base else dict.fromkeys([url, merge.url or url]):
        branch = merge.base or "HEAD"
        tips.append(remotes.resolve(repository, branch))
        remotes.fetch_history(repository, tips[-1], branch, beyond=pin.commit)

    targets = [_before_landing(objects, head, tip) for tip in tips]
    # Only `base` or the source's default branch must lack the head. A fork's default branch may be
    # the very thing that is picked.
    if not targets[0 if merge.base else 1]:
        raise OnTargetBranch(f"{head[:12]} is a commit of its target branch itself", _GIVE_BASE)
    forks = objects.attempt("merge-base", "--all", head, *filter(None, targets)).text.split()
    if not forks:
        raise CheckFailed(f"{head[:12]} shares no history with the base", "Check its URL.")
    if len(forks) > 1:
        raise CheckFailed(f"{head[:12]} starts from more than one branch", _GIVE_BASE)
    return forks[0]


def landed_from(objects: Objects, head: str, base: str) -> str | None:
    """Return the fork point of a head that `base` has merged, or None after a fast-forward."""
    before = _before_landing(objects, head, base)
    return (before and objects.attempt("merge-base", head, before).text) or None


def _parent(objects: Objects, commit: str) -> str:
    """Return a commit's first parent, as `git cherry-pick --mainline 1` uses it."""
    if not (parent := objects.parse(f"{commit}^")):
        raise CheckFailed(f"{commit[:12]} is the first commit of its repository")
    return parent


def _before_landing(objects: Objects, head: str, tip: str) -> str | None:
    """Return the tip of a branch as it was before `head` was merged into it.

    That is `tip` itself if the branch does not have `head`, and None if it was fast-forwarded.
    """
    if not objects.is_ancestor(head, tip):
        return tip
    listed = objects.git("rev-list", "--ancestry-path", "--parents", f"{head}..{tip}").text
    parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
    # Follow the first parents back, until the commit no longer descends from `head`.
    while tip in parents:
        tip = parents[tip][0]
    if tip == head:
        return None
    return next((first for first, *merged in parents.values() if head in merged), tip)
