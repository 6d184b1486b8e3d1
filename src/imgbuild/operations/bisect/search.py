"""Chooses the next point to test.

Point N has the first N changes, so point 0 is the good end and the last point is the bad end.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Literal

Verdict = Literal["good", "bad", "skip"]
_LARGEST_TO_SIMULATE = 2000


def bounds(verdicts: Mapping[int, Verdict]) -> tuple[int, int]:
    """Return the last good point before the first bad one, and that bad point."""
    bad = min(point for point, verdict in verdicts.items() if verdict == "bad")
    good = max(p for p, verdict in verdicts.items() if verdict == "good" and p < bad)
    return good, bad


def steps_for(changes: int) -> int:
    """Return how many steps a binary search needs for this many changes."""
    return (changes - 1).bit_length()


def next_point(verdicts: Mapping[int, Verdict], compiles: Sequence[bool]) -> int | None:
    """Return the next point to test, or None if the search is over.

    Among the points that keep the search shortest, prefer one whose compile is done already.
    `compiles` says for each change whether it needs a compile.
    """
    good, bad = bounds(verdicts)
    tested = sorted(point for point in verdicts if good <= point <= bad)
    # With skipped points in between, the widest gap is the likeliest to hold one that builds.
    low, high = max(pairwise(tested), key=lambda pair: pair[1] - pair[0])
    if high - low == 1:
        return None
    # Points with the same number here share one compile.
    compile_of = [0, *accumulate(map(int, compiles))]
    compiled = {compile_of[point] for point, verdict in verdicts.items() if verdict != "skip"}
    # Either side of the point may be this wide without costing another step.
    widest_half = 1 << steps_for(high - low) - 1
    equally_short = range(high - widest_half, low + widest_half + 1)
    points = equally_short if len(tested) == 2 else [(low + high) // 2]
    return min(points, key=lambda p: (compile_of[p] not in compiled, abs(2 * p - low - high)))


def most_compiles(compiles: Sequence[bool]) -> int:
    """Return the most compiles that the steps between the ends can need, if none is skipped."""

    def worst(verdicts: dict[int, Verdict]) -> int:
        if (point := next_point(verdicts, compiles)) is None:
            return 0
        good, bad = bounds(verdicts)
        is_new = any(compiles[good:point]) and any(compiles[point:bad])
        return is_new + max(worst({good: "good", point: "bad"}), worst({point: "good", bad: "bad"}))

    if len(compiles) > _LARGEST_TO_SIMULATE:
        return min(steps_for(len(compiles)), max(sum(compiles) - 1, 0))
    return worst({0: "good", len(compiles): "bad"})
