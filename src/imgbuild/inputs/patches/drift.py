"""The results of trying a patch, and the messages for one that no longer applies."""

import heapq
import re
from difflib import SequenceMatcher, get_close_matches
from itertools import accumulate
from typing import NamedTuple

from imgbuild.inputs.git.tree import Tree

_SHOWN_LINES = 12


class Guess(NamedTuple):
    """A place that was chosen as the most likely, though the evidence is not conclusive."""

    path: str
    message: str


class Patched(NamedTuple):
    """The result of a patch that fits."""

    tree: Tree
    """The patched tree. It equals the old one if that had the change already."""
    guesses: tuple[Guess, ...] = ()


class Drifted(Exception):
    """The tree is not what the patch was made for."""


def no_file(tree: Tree, path: str) -> Drifted:
    """Return the error for a missing file, which names the nearest file of the same name."""
    leaf = path.rpartition("/")[2]
    namesakes = [other for other in tree.entries if other.rpartition("/")[2] == leaf]
    close = get_close_matches(path, namesakes, n=1, cutoff=0)
    if close == [path]:
        return Drifted(f"{path} is a link, not a file")
    return Drifted(f"there is no file {path}" + (f"; the nearest is {close[0]}" if close else ""))


def nearest(path: str, content: bytes, wanted: bytes) -> str:
    """Return a message that shows the lines of a file that are most like `wanted`."""
    lines = content.decode(errors="replace").splitlines()
    target = wanted.decode(errors="replace").strip("\n")
    height = target.count("\n") + 1
    # Shared words find the likely places cheaply, and only those are compared closely.
    words = set(re.findall(r"\w+", target))
    shared = (sum(map(len, words.intersection(re.findall(r"\w+", line)))) for line in lines)
    sums = [0, *accumulate(shared)]
    starts = range(max(len(lines) - height, 0) + 1)
    likely = heapq.nlargest(20, starts, key=lambda i: sums[min(i + height, len(lines))] - sums[i])

    def likeness(start: int) -> float:
        window = "\n".join(line.strip() for line in lines[start : start + height])
        return SequenceMatcher(None, window[:1000], target[:1000], autojunk=False).ratio()

    best = max(likely, key=likeness)
    shown = enumerate(lines[best : best + min(height, _SHOWN_LINES)], best + 1)
    numbered = (f"{number:>5} | {line[:200]}" for number, line in shown)
    message = [f"The nearest text is at {path}:{best + 1}:", *numbered]
    if wanted not in content and target.split() == " ".join(lines[best : best + height]).split():
        message.append("It differs only in spaces or line ends.")
    return "\n".join(message)
