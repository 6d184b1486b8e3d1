"""Finds where each hunk of a diff belongs, and reports when the evidence is not conclusive.

Git takes the nearest place that fits, which may be a twin: similar text elsewhere in the file. A
line number is no evidence, since added lines can move a twin onto it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from imgbuild.inputs.patches.drift import Drifted
from imgbuild.inputs.patches.twins import DEFINITION, is_under, near_twins, reworded, weak_evidence
from imgbuild.inputs.patches.unified import FileDiff, Hunk, Side

_ADVICE = "Make the diff again with context, as with 'git diff -U3'."


class Change(NamedTuple):
    """A hunk in the direction in which it is tried."""

    before: Side
    after: Side
    hunk: Hunk


def can_place(file: FileDiff) -> bool:
    """Return whether a diff's hunks change lines of a file that exists before and after."""
    if file.adds or file.deletes or not file.hunks:
        return False
    # A lone `@@ -0,0` with neither time nor hash is how several tools write a new file.
    old = file.hunks[0].old
    return bool(old.start or old.lines or file.hunks[1:] or file.times[0] or file.blobs)


def split_lines(content: bytes) -> list[bytes]:
    """Split into lines with their ends. Unlike `splitlines`, a carriage return ends no line."""
    *lines, last = content.split(b"\n")
    return [line + b"\n" for line in lines] + ([last] if last else [])


def places(lines: list[bytes], wanted: list[bytes]) -> list[int]:
    """Return each index at which `lines` holds the `wanted` lines."""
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
        """Return the same change as one hunk over the whole file, which leaves git no choice."""
        result: list[bytes] = []
        copied_to = 0
        placed = zip(self.starts, self.changes, strict=True)
        for start, change in sorted(placed, key=lambda pair: pair[0]):
            if start < copied_to:
                raise Drifted(f"two hunks fit the same lines at {self.path}:{start + 1}")
            result += self.lines[copied_to:start] + change.after.lines
            copied_to = start + len(change.before.lines)
        result += self.lines[copied_to:]
        if not all(line.endswith(b"\n") for line in result[:-1]):
            raise Drifted(f"{self.path} does not end as the diff expects. {_ADVICE}")
        whole = whole_hunk(result, self.lines) if self.reverse else whole_hunk(self.lines, result)
        return replace(self.file, hunks=[whole])

    @cached_property
    def starts(self) -> list[int]:
        """The index of the line at which each hunk goes. An uncertain place adds to `doubts`."""
        blobs = self.file.blobs
        before, after = (blobs[::-1] if self.reverse else blobs) if blobs else (None, None)
        # If the diff has this very file's hash, its line numbers are right. The text is checked
        # too, since a diff that was edited keeps its old hashes.
        if (
            before
            and self.blob.startswith(before)
            and self._in_place(c.before for c in self.changes)
        ):
            return [change.before.start for change in self.changes]
        if after and self.blob.startswith(after) and self._in_place(c.after for c in self.changes):
            raise Drifted(f"{self.path} has the change already")
        starts: list[int] = []
        for change in self.changes:
            choices = self._choices(change)
            free = [start for start in choices if start not in starts] or choices
            starts.append(min(free, key=partial(_distance, change)))
        self._add_doubts(starts)
        return starts

    @property
    def moved(self) -> int:
        """The total distance, in lines, between where the hunks are stated and where they go."""
        return sum(map(_distance, self.changes, self.starts))

    def _in_place(self, sides: Iterable[Side]) -> bool:
        """Return whether the file has each of these sides at its stated line."""
        return all(
            start <= len(self.lines) and self.lines[start : start + len(lines)] == lines
            for start, lines in sides
        )

    def _name(self, change: Change) -> str:
        return f"the hunk for {self.path}:{change.hunk.old.start + 1}"

    def _is_under_heading(self, change: Change, start: int) -> bool:
        """Return whether a place is inside the function or class that the hunk's heading names."""
        return is_under(self.lines, start, change.hunk.heading)

    def _choices(self, change: Change) -> list[int]:
        """Return the places where a hunk fits. If some are under its heading, return only those."""
        if change.before.lines:
            fits = self._fits(change)
            return [start for start in fits if self._is_under_heading(change, start)] or fits
        # An insertion with no context has only its line number. In reverse it is a deletion, which
        # leaves no trace.
        if self.reverse or self.file.blobs or change.before.start > len(self.lines):
            cause = "adds lines and has no context, and the file has changed"
            raise Drifted(f"{self._name(change)} {cause} since the diff was made. {_ADVICE}")
        return [change.before.start]

    def _fits(self, change: Change) -> list[int]:
        """Return the places that have a hunk's text, or raise `Drifted` if there is none.

        As in git, a hunk that was at the start or end of the file must stay there.
        """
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
        near = (self.path, b"".join(self.lines), b"".join(wanted))
        raise Drifted(f"{self._name(change)} does not fit{cause}", near)

    def _add_doubts(self, starts: list[int]) -> None:
        """Add a doubt for each hunk whose place may be the wrong one."""
        placed = list(zip(self.changes, starts, strict=True))
        # Blank out the places that the hunks take, so that one hunk's place is no rival for
        # another.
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
        """Return a doubt if a hunk also fits elsewhere or is not under its heading, or else "".

        Hunks that make the same change may take their places in any order.
        """
        choices = self._choices(change)
        alike = {at for other, at in placed if other.after.lines == change.after.lines}
        if set(choices) - alike:
            return f"it fits at lines {', '.join(str(at + 1) for at in choices[:10])}"
        heading = change.hunk.heading
        if DEFINITION.match(heading) and not self._is_under_heading(change, start):
            return f"that is not under `{heading.decode(errors='replace')}`"
        return ""

    def _opposite(self, change: Change, start: int) -> str:
        """Return a doubt if the file also has the other side of a hunk, or else "".

        Either of the two places may then be the twin.
        """
        before, after = change.before.lines, change.after.lines
        rivals = places(self.lines, after)
        if set(before) - set(after):  # Its own text may hold the shorter side.
            rivals = [at for at in rivals if not start <= at <= start + len(before) - len(after)]
        if line := self._first_rival(change, start, rivals):
            return f"line {line} has its {'old text' if self.reverse else 'result already'}"
        return ""

    def _near_twin(self, change: Change, start: int, others: list[bytes]) -> str:
        """Return a doubt if the file has text that is nearly a hunk's, or else "".

        The intended place may have been reworded, so that only its twin still fits.
        """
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
        if line := self._first_rival(change, start, rivals):
            return f"the text at line {line} is so alike that it may be the place that was meant"
        return ""

    def _first_rival(self, change: Change, start: int, rivals: list[int]) -> int:
        """Return the line number of the first rival that the hunk's heading allows, or 0."""
        is_headed = self._is_under_heading(change, start)
        allowed = (at + 1 for at in rivals if not is_headed or self._is_under_heading(change, at))
        return next(allowed, 0)


def _distance(change: Change, start: int) -> int:
    return abs(start - change.before.start)


def whole_hunk(old: list[bytes], new: list[bytes]) -> Hunk:
    """Return a hunk that replaces all the `old` lines of a file with the `new` ones."""

    def marked(mark: bytes, line: bytes) -> bytes:
        return mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")

    header = f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"
    body = [marked(b"-", line) for line in old] + [marked(b"+", line) for line in new]
    return Hunk(Side(0, old), Side(0, new), header.encode() + b"".join(body))
