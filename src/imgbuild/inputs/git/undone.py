"""Whether a base that once had a request's changes has taken them back since."""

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
    old: tuple[bytes, ...]
    new: tuple[bytes, ...]

    @property
    def inverse(self) -> "_Hunk":
        return _Hunk(self.new, self.old)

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
    own = _diffs(objects.git("diff", "--no-renames", *_BARE_HUNKS, fork, head).out)
    log = ("log", "--first-parent", "--format=", "--patch", "--find-renames", "--full-diff")
    feed = os.fsencode("\n".join([f"{fork}..{current}", "--", *paths, ""]))
    later = _diffs(objects.git("--literal-pathspecs", *log, *_BARE_HUNKS, "--stdin", feed=feed).out)
    return [
        path
        for path, (hunks, *_) in own.items()
        if not is_among(path, exclude) and _is_undone(hunks, later[path])
    ]


def reverted_commit(objects: Objects, current: str, head: str) -> str | None:
    """A commit in the history of `head` that a later message says is reverted, and not restored."""
    log = ("log", "--reverse", "--grep=This reverts commit", "--format=%H %B%x00")
    reverts: dict[str, str] = {}
    for entry in objects.git(*log, f"{head}..{current}").text.split("\0"):
        for target in re.findall(r"This reverts commit ([0-9a-f]{40})", entry):
            if not reverts.pop(target, None):
                reverts[entry.split()[0]] = target
    return next((commit for commit in reverts.values() if objects.is_ancestor(commit, head)), None)


def _is_undone(hunks: Sequence[_Hunk], newest_first: Sequence[Sequence[_Hunk]]) -> bool:
    """Whether a later diff of a file takes back one of the hunks, and none after it restores that.

    A diff that mostly does something else is a rewrite, which may well drop an import or a line.
    """
    restored: set[_Hunk] = set()
    for diff in newest_first:
        undone = {one for one in hunks if any(later.gives(one.inverse) for later in diff)}
        if undone - restored and 2 * len(undone) >= len(diff):
            return True
        restored |= {one for one in hunks if any(later.gives(one) for later in diff)}
    return False


def _changed(objects: Objects, old: str, new: str) -> list[str]:
    listed = objects.git("diff-tree", "-r", "--name-only", "-z", old, new).out
    return os.fsdecode(listed).split("\0")[:-1]


def _diffs(text: bytes) -> defaultdict[str, list[list[_Hunk]]]:
    """The hunks of each diff, by file and without blank lines. A renaming goes by neither name."""
    diffs = defaultdict(list)
    for diff in re.split(rb"(?m)^diff --git ", text)[1:]:
        names = diff.partition(b"\n")[0]
        old_name, new_name = names[: len(names) // 2], names[len(names) // 2 + 1 :]
        if old_name == new_name:
            hunks = map(_hunk, re.split(rb"(?m)^@@ .*$", diff)[1:])
            diffs[os.fsdecode(old_name)].append([one for one in hunks if one.old != one.new])
    return diffs


def _hunk(body: bytes) -> _Hunk:
    lines = [line for line in body.split(b"\n") if line[1:].strip()]
    return _Hunk(*(tuple(x[1:] for x in lines if x.startswith(sign)) for sign in (b"-", b"+")))
