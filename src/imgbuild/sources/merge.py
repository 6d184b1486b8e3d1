"""Pull requests merged in order at pinned heads, with no checkout."""

from imgbuild.display import redact, some
from imgbuild.errors import CheckFailed, Error
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import MergePin, MergeState, Pin, SourcePin
from imgbuild.recipe.source import Merge
from imgbuild.sources.clone import full_commit
from imgbuild.sources.objects import Objects
from imgbuild.sources.remotes import Remotes, canonical

_MEANINGS: dict[MergeState, str] = {
    "merged": "merged",
    "contained": "contained: the base has this commit already",
    "squashed": "contained by a squash: the base has these changes already",
}


def merge_all(
    recipe: Recipe,
    name: str,
    base: Pin,
    locked: SourcePin | None,
    remotes: Remotes,
    found: Findings,
) -> tuple[str, tuple[MergePin, ...]]:
    """The merged tree and each request's pin. One that fails is reported and passed over."""
    source, objects = recipe.release.sources[name], remotes.objects
    if not source.merge:
        return base.tree, ()
    heads = {}
    for index, merge in enumerate(source.merge):
        try:
            where = recipe.where("sources", name, "merge", index, "commit")
            heads[index] = _head(merge, merge.url or source.url, where, locked, remotes)
        except Error as error:
            found.fail(Subject(name, "merge", merge.label), error)

    # The same commits give the same tree, and with that in the store no history is needed.
    known = locked.merges if locked and locked.commit == base.commit else ()
    tree = locked.merged if locked and [p.commit for p in known] == [*heads.values()] else None
    reuse = tree is not None and objects.has(tree)

    current, pins = base.commit, []
    for position, (index, head) in enumerate(heads.items()):
        merge = source.merge[index]
        url, subject = merge.url or source.url, Subject(name, "merge", merge.label)
        try:
            if reuse:
                state = known[position].state
            else:
                remotes.fetch_history(source.url, base.commit, source.ref)
                remotes.fetch_history(url, head, merge.head, beyond=base.commit)
                current, state = merge_commits(objects, current, head)
        except Error as error:
            found.fail(subject, error)
            continue
        pins.append(MergePin(url=redact(url), ref=merge.head, commit=head, state=state))
        if state == "merged":
            found.ok(subject, f"merged at {head[:12]}")
        else:
            found.warn(subject, _MEANINGS[state], "It can be taken out of 'merge'.")
    if not (reuse and tree):
        tree = objects.git("rev-parse", f"{current}^{{tree}}").text
    return tree, tuple(pins)


def _head(merge: Merge, url: str, where: str, locked: SourcePin | None, remotes: Remotes) -> str:
    if merge.commit:
        return full_commit(remotes, url, merge.commit, where)
    for pin in locked.merges if locked else ():
        if pin.ref == merge.head and canonical(pin.url) == canonical(url):
            return pin.commit
    return remotes.resolve(url, str(merge.head))


def merge_commits(objects: Objects, current: str, head: str) -> tuple[str, MergeState]:
    if objects.is_ancestor(head, current):
        return current, "contained"
    fork = objects.attempt("merge-base", current, head).text
    if not fork:
        raise CheckFailed(f"{head[:12]} shares no history with the base", "Check its URL.")
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    result = objects.attempt("merge-tree", *options, current, head)
    if result.code not in (0, 1):
        objects.git("merge-tree", *options, current, head)  # Raises with git's own words.
    tree, *conflicts = result.text.rstrip("\0").split("\0")
    if result.ok and tree != objects.parse(f"{current}^{{tree}}"):
        return objects.commit(tree, current, head), "merged"
    if result.ok or _was_squashed(objects, fork, current, head, conflicts):
        return current, "squashed"
    raise CheckFailed(
        f"{head[:12]} conflicts in {some(conflicts, 10)}",
        "Pin a head that is rebased on this base, or carry the change as a patch.",
    )


def _was_squashed(objects: Objects, fork: str, base: str, head: str, paths: list[str]) -> bool:
    """Whether one commit of the base is the whole request, though later ones changed it again."""

    def patch_ids(*arguments: str) -> set[str]:
        diffs = objects.git("--literal-pathspecs", *arguments).out
        listed = objects.git("patch-id", "--stable", feed=diffs).text
        return {line.split()[0] for line in listed.splitlines()}

    whole = patch_ids("diff", "--no-renames", fork, head)
    since = ("--no-merges", "--no-renames", "--patch", "--full-diff", f"{fork}..{base}")
    return bool(whole & patch_ids("log", *since, "--", *paths))
