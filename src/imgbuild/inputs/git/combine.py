"""Three-way merges of commits in the store, with no checkout."""

from collections.abc import Sequence

from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.lock import MergeState
from imgbuild.recipe.values import is_among


def merge_commits(
    objects: Objects, current: str, head: str, exclude: Sequence[str] = ()
) -> tuple[str, MergeState]:
    """Merge `head` into `current`. Return the resulting commit and the state of the merge."""
    if objects.is_ancestor(head, current):
        return current, "contained"
    fork = objects.attempt("merge-base", current, head).text
    if not fork:
        raise CheckFailed(f"{head[:12]} shares no history with the base", "Check its URL.")
    tree, conflicts = _merge_trees(objects, current, head, exclude)
    if tree and tree != objects.tree_of(current):
        return objects.commit(tree, current, head), "merged"
    if tree or _was_squashed(objects, fork, current, head, conflicts):
        return current, "squashed"
    raise CheckFailed(
        f"{head[:12]} conflicts in {some(conflicts, 10)}",
        "Take only its own commits with 'how: pick', leave paths out with 'exclude', "
        "pin a head that is rebased on this base, or carry the change as a patch.",
    )


def pick(
    objects: Objects, current: str, fork: str, head: str, exclude: Sequence[str]
) -> tuple[str, MergeState]:
    """Apply fork..head to `current`. Return the resulting commit and the state of the pick."""
    tree, conflicts = carry_over(objects, current, fork, head, exclude)
    if tree and tree != objects.tree_of(current):
        return objects.commit(tree, current), "picked"
    # A base that has the commit may have reverted it since, so the history alone does not decide.
    if objects.is_ancestor(head, current):
        return current, "contained"
    if tree or _was_squashed(objects, fork, current, head, conflicts):
        return current, "squashed"
    raise CheckFailed(
        f"picking {fork[:12]}..{head[:12]} conflicts in {some(conflicts, 10)}",
        "First pick what it builds on, leave paths out with 'exclude', or carry it as a patch.",
    )


def revert(
    objects: Objects, current: str, fork: str, head: str, exclude: Sequence[str]
) -> tuple[str, MergeState]:
    """Undo fork..head in `current`. Return the resulting commit and the state of the revert."""
    tree, conflicts = carry_over(objects, current, head, fork, exclude)
    if not tree:
        raise CheckFailed(
            f"reverting {fork[:12]}..{head[:12]} conflicts in {some(conflicts, 10)}",
            "First revert what builds on it, leave paths out with 'exclude', or use a patch.",
        )
    if tree == objects.tree_of(current):
        return current, "absent"
    return objects.commit(tree, current), "reverted"


def carry_over(
    objects: Objects, current: str, old: str, new: str, exclude: Sequence[str] = ()
) -> tuple[str | None, list[str]]:
    """Apply the changes from `old` to `new` to `current`. Each is a commit or a tree.

    Return the resulting tree, or None and the paths that conflict.
    """
    # Git before 2.40 has no --merge-base option, so build a history with that merge base.
    base = objects.commit(objects.tree_of(old))
    ours, theirs = (objects.commit(objects.tree_of(commit), base) for commit in (current, new))
    return _merge_trees(objects, ours, theirs, exclude)


def _merge_trees(
    objects: Objects, ours: str, theirs: str, exclude: Sequence[str]
) -> tuple[str | None, list[str]]:
    """Merge two commits. Return the merged tree, or None and the paths that conflict.

    An excluded path stays as it is in `ours`, and a conflict in it does not count.
    """
    command = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    result = objects.attempt(*command)
    if result.code not in (0, 1):
        objects.git(*command)  # Raises with git's own message.
    tree, *conflicts = result.text.rstrip("\0").split("\0")
    real_conflicts = [path for path in conflicts if not is_among(path, exclude)]
    if real_conflicts or not (result.ok or conflicts):
        return None, real_conflicts
    if not exclude:
        return tree, []
    merged = Tree.load(objects, tree)
    our_entries = Tree.load(objects, objects.tree_of(ours)).changes_from(merged)
    excluded = {p: old for p, old in our_entries.items() if is_among(p, exclude)}
    return merged.changed(excluded).hash, []


def _was_squashed(objects: Objects, fork: str, base: str, head: str, paths: list[str]) -> bool:
    """Return whether one commit of the base has exactly the changes of fork..head.

    This finds a squashed request even if later commits changed the same lines again.
    """

    def patch_ids(*arguments: str) -> set[str]:
        diffs = objects.git("--literal-pathspecs", *arguments).out
        listed = objects.git("patch-id", "--stable", feed=diffs).text
        return {line.split()[0] for line in listed.splitlines()}

    request_ids = patch_ids("diff", "--no-renames", fork, head)
    log_options = ("--no-merges", "--no-renames", "--patch", "--full-diff", f"{fork}..{base}")
    return bool(request_ids & patch_ids("log", *log_options, "--", *paths))
