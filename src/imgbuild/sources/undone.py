"""Whether a base that once had a request's changes has taken them back since."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from imgbuild.recipe.values import is_among
from imgbuild.sources.combine import carry_over
from imgbuild.sources.objects import Objects

_BARE_HUNKS = ("--no-renames", "--no-prefix", "--unified=0")


class _Hunk(NamedTuple):
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]

    def gives(self, wanted: "_Hunk") -> bool:
        """Whether it leaves the wanted lines, also where they had been edited in between."""
        return self == wanted or (self.new == wanted.new and all((*self, *wanted)))


def undone_files(
    objects: Objects, current: str, fork: str, head: str, exclude: Sequence[str]
) -> list[str]:
    """The files in which `current` has undone a change of fork..head, and not just edited it."""
    tree, _ = carry_over(objects, current, fork, head, exclude)
    if tree:
        return _changed(objects, current, tree)
    # The base has changed the same lines again, so only its history can tell.
    paths = [path for path in _changed(objects, fork, head) if not is_among(path, exclude)]
    own = _hunks(objects.git("diff", *_BARE_HUNKS, fork, head).out)
    log = ("log", "--first-parent", "--format=", "--patch", *_BARE_HUNKS, "--stdin")
    feed = os.fsencode("\n".join([f"{fork}..{current}", "--", *paths, ""]))
    later = _hunks(objects.git("--literal-pathspecs", *log, feed=feed).out)
    return [path for path, hunks in own.items() if any(_is_undone(h, later[path]) for h in hunks)]


def reverted_commit(objects: Objects, current: str, head: str) -> str | None:
    """A commit in the history of `head` that a later message says is reverted, and not restored."""
    log = ("log", "--reverse", "--grep=This reverts commit", "--format=%H %B%x00")
    reverts: dict[str, str] = {}
    for entry in objects.git(*log, f"{head}..{current}").text.split("\0"):
        for target in re.findall(r"This reverts commit ([0-9a-f]{40})", entry):
            if not reverts.pop(target, None):
                reverts[entry.split()[0]] = target
    return next((commit for commit in reverts.values() if objects.is_ancestor(commit, head)), None)


def _is_undone(hunk: _Hunk, newest_first: Sequence[_Hunk]) -> bool:
    inverse = _Hunk(hunk.new, hunk.old)
    related = (later for later in newest_first if later.gives(hunk) or later.gives(inverse))
    return not next(related, hunk).gives(hunk)


def _changed(objects: Objects, old: str, new: str) -> list[str]:
    listed = objects.git("diff-tree", "-r", "--name-only", "-z", old, new).out
    return os.fsdecode(listed).split("\0")[:-1]


def _hunks(diffs: bytes) -> defaultdict[str, list[_Hunk]]:
    """By file. Blank lines are left out, and so is a hunk that has nothing else."""
    hunks = defaultdict(list)
    for diff in re.split(rb"(?m)^diff --git ", diffs)[1:]:
        names = diff.partition(b"\n")[0]
        path = os.fsdecode(names[: len(names) // 2])
        for body in re.split(rb"(?m)^@@ .*$", diff)[1:]:
            lines = [line for line in body.split(b"\n") if line[1:].strip()]
            old, new = (tuple(x[1:] for x in lines if x.startswith(sign)) for sign in (b"-", b"+"))
            if old != new:
                hunks[path].append(_Hunk(old, new))
    return hunks
