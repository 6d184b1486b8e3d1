"""Finds out whether a base that once had a request's changes has undone them since."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from imgbuild.inputs.git.combine import carry_over
from imgbuild.inputs.git.objects import Objects
from imgbuild.recipe.values import is_among

_BARE_HUNKS = ("--no-prefix", "--unified=0")


class _Hunk(NamedTuple):
    """The removed and the added lines of a hunk with no context."""

    old: tuple[bytes, ...]
    new: tuple[bytes, ...]

    @property
    def inverse(self) -> "_Hunk":
        return _Hunk(self.new, self.old)

    def has_result_of(self, wanted: "_Hunk") -> bool:
        """Return whether this hunk has the same result as `wanted`.

        The old lines may differ, as they may have been edited in between. For a pure insertion or
        deletion, the hunks must be equal.
        """
        return self == wanted or (self.new == wanted.new and all((*self, *wanted)))


def undone_files(
    objects: Objects, current: str, fork: str, head: str, exclude: Sequence[str]
) -> list[str]:
    """Return the files in which `current` has undone a change of fork..head, not just edited it."""
    # If the changes apply again cleanly, whatever they alter is missing from `current`.
    tree, _ = carry_over(objects, current, fork, head, exclude)
    if tree:
        return objects.changed_paths(current, tree)
    # The base has changed the same lines again, so only its history can tell.
    paths = [path for path in objects.changed_paths(fork, head) if not is_among(path, exclude)]
    request_diffs = _parse_diffs(objects.git("diff", "--no-renames", *_BARE_HUNKS, fork, head).out)
    log = ("log", "--first-parent", "--format=", "--patch", "--find-renames", "--full-diff")
    feed = os.fsencode("\n".join([f"{fork}..{current}", "--", *paths, ""]))
    history = objects.git("--literal-pathspecs", *log, *_BARE_HUNKS, "--stdin", feed=feed).out
    later_diffs = _parse_diffs(history)
    return [
        path
        for path, (hunks, *_) in request_diffs.items()
        if not is_among(path, exclude) and _is_undone(hunks, later_diffs[path])
    ]


def reverted_commit(objects: Objects, current: str, head: str) -> str | None:
    """Return a commit of `head`'s history that a later commit message says is reverted, or None.

    A revert that is itself reverted does not count.
    """
    log = ("log", "--reverse", "--grep=This reverts commit", "--format=%H %B%x00")
    reverts: dict[str, str] = {}
    for entry in objects.git(*log, f"{head}..{current}").text.split("\0"):
        for target in re.findall(r"This reverts commit ([0-9a-f]{40})", entry):
            if not reverts.pop(target, None):
                reverts[entry.split()[0]] = target
    return next((commit for commit in reverts.values() if objects.is_ancestor(commit, head)), None)


def _is_undone(hunks: Sequence[_Hunk], newest_first: Sequence[Sequence[_Hunk]]) -> bool:
    """Return whether a later diff of a file undoes one of the hunks, and no newer one restores it.

    A diff that mostly does something else does not count. It is a rewrite, which may well drop an
    import or a line.
    """
    restored: set[_Hunk] = set()
    for diff in newest_first:
        undone = {
            hunk for hunk in hunks if any(later.has_result_of(hunk.inverse) for later in diff)
        }
        if undone - restored and 2 * len(undone) >= len(diff):
            return True
        restored |= {hunk for hunk in hunks if any(later.has_result_of(hunk) for later in diff)}
    return False


def _parse_diffs(text: bytes) -> defaultdict[str, list[list[_Hunk]]]:
    """Parse git's output into the hunks of each diff, by file.

    Blank lines are ignored, and so is a diff that renames its file.
    """
    diffs = defaultdict(list)
    for diff in re.split(rb"(?m)^diff --git ", text)[1:]:
        names = diff.partition(b"\n")[0]
        old_name, new_name = names[: len(names) // 2], names[len(names) // 2 + 1 :]
        if old_name == new_name:
            hunks = map(_parse_hunk, re.split(rb"(?m)^@@ .*$", diff)[1:])
            diffs[os.fsdecode(old_name)].append([hunk for hunk in hunks if hunk.old != hunk.new])
    return diffs


def _parse_hunk(body: bytes) -> _Hunk:
    lines = [line for line in body.split(b"\n") if line[1:].strip()]
    return _Hunk(*(tuple(x[1:] for x in lines if x.startswith(sign)) for sign in (b"-", b"+")))
