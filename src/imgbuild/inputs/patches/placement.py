"""Finds where each hunk of a diff belongs, and says when the evidence does not settle it.

Git takes the nearest place that fits, which may be a twin of the one that was meant. A line
number is no evidence, since added lines can move a twin onto it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from imgbuild.inputs.patches.drift import Drifted, nearest
from imgbuild.inputs.patches.twins import is_under, near_twins, reworded, weak_evidence
from imgbuild.inputs.patches.unified import FileDiff, Hunk, Side

_ADVICE = "Make the diff again with context, as with 'git diff -U3'."
_DEFINITION = re.compile(rb"(class|struct|def|async def) \w|[\w:<>*& ]+ [*&]?[\w:]+\(")
"""A heading that names a class or a function. Any other is only the line that was above."""


class Change(NamedTuple):
    """A hunk in the direction in which it is tried."""

    before: Side
    after: Side
    hunk: Hunk


def can_place(file: FileDiff) -> bool:
    """Whether its hunks change lines of a file that exists before and after."""
    if file.adds or file.deletes or not file.hunks:
        return False
    # A lone `@@ -0,0` with neither time nor hash is how several tools write a new file.
    old = file.hunks[0].old
    return bool(old.start or old.lines or file.hunks[1:] or file.times[0] or file.blobs)


def split_lines(content: bytes) -> list[bytes]:
    """Unlike `splitlines`, which also ends a line at a carriage return."""
    *lines, last = content.split(b"\n")
    return [line + b"\n" for line in lines] + ([last] if last else [])


def places(lines: list[bytes], wanted: list[bytes]) -> list[int]:
    starts = (start for start, line in enumerate(lines) if wanted and line == wanted[0])
    return [start for start in starts if lines[start : start + len(wanted)] == wanted]


@dataclass
class Placement:
    """One file's hunks, tried forward or in reverse on the file as the tree has it."""

    file: FileDiff
    path: str
    lines: list[bytes]
    blob: str
    reverse: bool
    doubts: list[str] = field(default_factory=list)

    @cached_property
    def changes(self) -> list[Change]:
        return [
            Change(hunk.new, hunk.old, hunk) if self.reverse else Change(hunk.old, hunk.new, hunk)
            for hunk in self.file.hunks
        ]

    def as_one_hunk(self) -> FileDiff:
        """The same change as one hunk over the whole file, which leaves git no choice."""
        result: list[bytes] = []
        done = 0
        placed = zip(self.starts, self.changes, strict=True)
        for start, change in sorted(placed, key=lambda pair: pair[0]):
            if start < done:
                raise Drifted(f"two hunks fit the same lines at {self.path}:{start + 1}")
            result += self.lines[done:start] + change.after.lines
            done = start + len(change.before.lines)
        result += self.lines[done:]
        if not all(line.endswith(b"\n") for line in result[:-1]):
            raise Drifted(f"{self.path} does not end as the diff expects. {_ADVICE}")
        whole = _hunk(result, self.lines) if self.reverse else _hunk(self.lines, result)
        return replace(self.file, hunks=[whole])

    @cached_property
    def starts(self) -> list[int]:
        """Where each hunk goes. A place that is only the likeliest adds to `doubts`."""
        blobs = self.file.blobs
        before, after = (blobs[::-1] if self.reverse else blobs) if blobs else (None, None)
        # The text must agree with the hash, since a diff that was edited keeps its old hashes.
        if before and self.blob.startswith(before) and self._holds(c.before for c in self.changes):
            return [change.before.start for change in self.changes]
        if after and self.blob.startswith(after) and self._holds(c.after for c in self.changes):
            raise Drifted(f"{self.path} has the change already")
        starts: list[int] = []
        for change in self.changes:
            choices = self._choices(change)
            free = [start for start in choices if start not in starts] or choices
            starts.append(min(free, key=partial(_distance, change)))
        self._check(starts)
        return starts

    @property
    def moved(self) -> int:
        """The lines between where the hunks are stated and where they go, in all."""
        return sum(map(_distance, self.changes, self.starts))

    def _holds(self, sides: Iterable[Side]) -> bool:
        """Whether each of these is at its stated line."""
        return all(
            start <= len(self.lines) and self.lines[start : start + len(lines)] == lines
            for start, lines in sides
        )

    def _name(self, change: Change) -> str:
        return f"the hunk for {self.path}:{change.hunk.old.start + 1}"

    def _is_headed(self, change: Change, start: int) -> bool:
        return is_under(self.lines, start, change.hunk.heading)

    def _choices(self, change: Change) -> list[int]:
        """The places where it fits. Those under its heading rule out the others."""
        if change.before.lines:
            fits = self._fits(change)
            return [start for start in fits if self._is_headed(change, start)] or fits
        # An insertion has only its number. In reverse it is a deletion, which leaves no trace.
        if self.reverse or self.file.blobs or change.before.start > len(self.lines):
            cause = "adds lines and has no context, and the file has changed"
            raise Drifted(f"{self._name(change)} {cause} since the diff was made. {_ADVICE}")
        return [change.before.start]

    def _fits(self, change: Change) -> list[int]:
        """The places that have its text. As in git, one that was at an end must stay there."""
        wanted, hunk = change.before.lines, change.hunk
        fits = places(self.lines, wanted)
        cause = ""
        if fits and hunk.has_context and not hunk.has_context_below:
            fits = [start for start in fits if start + len(wanted) == len(self.lines)]
            cause = ": with no context below its change, it must be at the end of the file"
        if fits and hunk.has_context and not change.before.start:
            fits = [start for start in fits if not start]
            cause = ": as it starts at line 1, it must be at the top of the file"
        if fits:
            return fits
        near = "" if self.reverse else nearest(self.path, b"".join(self.lines), b"".join(wanted))
        raise Drifted(f"{self._name(change)} does not fit{cause}\n{near}")

    def _check(self, starts: list[int]) -> None:
        placed = list(zip(self.changes, starts, strict=True))
        # A place that one hunk takes is no rival of another.
        others = list(self.lines)
        for change, start in placed:
            others[start : start + len(change.before.lines)] = [b"\n"] * len(change.before.lines)
        for change, start in placed:
            is_bare = not (change.hunk.has_context or change.hunk.old.lines)
            doubt = "it adds lines and has no context" if is_bare else ""
            doubt = doubt or self._twin(change, start, placed) or self._opposite(change, start)
            if doubt := doubt or self._near_twin(change, start, others):
                verb = "seems to be there already, at" if self.reverse else "would go to"
                self.doubts.append(f"{self._name(change)} {verb} line {start + 1}, but {doubt}")

    def _twin(self, change: Change, start: int, placed: list[tuple[Change, int]]) -> str:
        """Hunks that make the same change may take their places in any order."""
        choices = self._choices(change)
        alike = {at for other, at in placed if other.after.lines == change.after.lines}
        if set(choices) - alike:
            return f"it fits at lines {', '.join(str(at + 1) for at in choices[:10])}"
        heading = change.hunk.heading
        if _DEFINITION.match(heading) and not self._is_headed(change, start):
            return f"that is not under `{heading.decode(errors='replace')}`"
        return ""

    def _opposite(self, change: Change, start: int) -> str:
        """Where both sides of a hunk are in the file, either may be the twin."""
        before, after = change.before.lines, change.after.lines
        rivals = places(self.lines, after)
        if set(before) - set(after):  # Its own text may hold the shorter side.
            rivals = [at for at in rivals if not start <= at <= start + len(before) - len(after)]
        if line := self._first(change, start, rivals):
            return f"line {line} has its {'old text' if self.reverse else 'result already'}"
        return ""

    def _near_twin(self, change: Change, start: int, others: list[bytes]) -> str:
        """The place that was meant may have been reworded, so that only its twin still fits."""
        hunk = change.hunk
        old, new = b"".join(hunk.old.lines), b"".join(hunk.new.lines)
        if hunk.has_context:
            rivals = near_twins(others, hunk.old.lines) + near_twins(others, hunk.new.lines)
        elif self.reverse and (weak := weak_evidence(old, new)):
            return weak
        elif not new:
            return "it deletes lines and has no context"
        else:
            rivals = reworded(others, old) + reworded(others, new)
        if line := self._first(change, start, rivals):
            return f"the text at line {line} is so alike that it may be the place that was meant"
        return ""

    def _first(self, change: Change, start: int, rivals: list[int]) -> int:
        """The line number of the first rival that the hunk's heading does not rule out, or 0."""
        is_headed = self._is_headed(change, start)
        return next((at + 1 for at in rivals if not is_headed or self._is_headed(change, at)), 0)


def _distance(change: Change, start: int) -> int:
    return abs(start - change.before.start)


def _hunk(old: list[bytes], new: list[bytes]) -> Hunk:
    def marked(mark: bytes, line: bytes) -> bytes:
        return mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")

    header = f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"
    body = [marked(b"-", line) for line in old] + [marked(b"+", line) for line in new]
    return Hunk(Side(0, old), Side(0, new), header.encode() + b"".join(body))
