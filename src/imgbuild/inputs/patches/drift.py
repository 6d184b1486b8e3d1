"""The results of trying a patch, and the messages for one that no longer applies."""

import heapq
import re
from difflib import SequenceMatcher, get_close_matches
from itertools import accumulate
from typing import NamedTuple

from imgbuild.inputs.git.tree import Tree

_SHOWN_LINES = 12


class Guess(NamedTuple):
    """A doubt about a patched file, such as a place that was chosen as the most likely."""

    path: str
    message: str


class Patched(NamedTuple):
    """The result of a patch that fits."""

    tree: Tree
    """The patched tree. It equals the old one if that had the change already."""
    guesses: tuple[Guess, ...] = ()
    made_on: tuple[str, ...] = ()
    """The commits whose files a three-way merge needed."""


class Drifted(Exception):
    """The tree is not what the patch was made for.

    With `near`, a file's path and content and the text that was wanted, the message also shows the
    most alike lines. Finding them is slow, so that waits until the message is needed.
    """

    def __init__(self, message: str, near: tuple[str, bytes, bytes] | None = None) -> None:
        self._message = message
        self._near = near

    def __str__(self) -> str:
        return f"{self._message}\n{_nearest(*self._near)}" if self._near else self._message


def no_file(tree: Tree, path: str) -> Drifted:
    """Return the error for a missing file, which names the nearest file of the same name."""
    leaf = path.rpartition("/")[2]
    namesakes = [other for other in tree.entries if other.rpartition("/")[2] == leaf]
    close = get_close_matches(path, namesakes, n=1, cutoff=0)
    if close == [path]:
        return Drifted(f"{path} is a link, not a file")
    return Drifted(f"there is no file {path}" + (f"; the nearest is {close[0]}" if close else ""))


def _nearest(path: str, content: bytes, wanted: bytes) -> str:
    """Return a message that shows the lines of a file that are most like `wanted`."""
    lines = content.decode(errors="replace").splitlines()
    target = wanted.decode(errors="replace").strip("\n")
    height = target.count("\n") + 1
    best = most_alike(lines, target)
    shown = enumerate(lines[best : best + min(height, _SHOWN_LINES)], best + 1)
    numbered = (f"{number:>5} | {line[:200]}" for number, line in shown)
    message = [f"The nearest text is at {path}:{best + 1}:", *numbered]
    if wanted not in content and target.split() == " ".join(lines[best : best + height]).split():
        message.append("It differs only in spaces or line ends.")
    return "\n".join(message)


def most_alike(lines: list[str], target: str) -> int:
    """Return the index at which the lines that are most like a text start."""
    height = target.count("\n") + 1
    # Shared words find the likely places cheaply, and only those are compared closely.
    words = set(re.findall(r"\w+", target))
    shared = (sum(map(len, words.intersection(re.findall(r"\w+", line)))) for line in lines)
    sums = [0, *accumulate(shared)]
    starts = range(max(len(lines) - height, 0) + 1)

    def share(start: int) -> float:
        return (sums[min(start + height, len(lines))] - sums[start]) / (len(target) or 1)

    def likeness(start: int) -> float:
        window = "\n".join(line.strip() for line in lines[start : start + height])
        ratio = SequenceMatcher(None, window[:1000], target[:1000], autojunk=False).ratio()
        return ratio + min(share(start), 1) / 2

    return max(heapq.nlargest(20, starts, key=share), key=likeness)
