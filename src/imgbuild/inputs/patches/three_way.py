"""Merges a diff into a file that has changed since, as `git apply --3way` does."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.patches.placement import places, split_lines
from imgbuild.inputs.patches.twins import scope_of
from imgbuild.inputs.patches.unified import FileDiff

LABELS = ("the tree", "what the patch expects", "the patch")
"""The names of the three parts of a conflict."""


class Merged(NamedTuple):
    content: bytes
    has_conflicts: bool
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class ThreeWay:
    """Merges the files of one diff."""

    files: list[FileDiff]
    old_files: OldFiles
    made_on: set[str] = field(default_factory=set)
    """The commits from which old files were taken."""

    def merge(self, file: FileDiff, path: str, content: bytes) -> Merged | None:
        """Return a file with the diff merged in, or None if its old version cannot be had."""
        sides = self._sides(file, path)
        merged = sides and merge_file(self.old_files.remotes.objects, content, *sides)
        if not (sides and merged) or merged.has_conflicts:
            return merged
        versions = map(split_lines, (*sides, content, merged.content))
        return merged._replace(doubts=tuple(f"merged into {path}, {d}" for d in _doubts(*versions)))

    def _sides(self, file: FileDiff, path: str) -> tuple[bytes, bytes] | None:
        """Return the file as the diff's author had it, before and after."""
        if not file.blobs or (old := self._old(file, path, file.blobs[0])) is None:
            return None
        lines = split_lines(old)
        for hunk in sorted(file.hunks, key=lambda hunk: hunk.old.start, reverse=True):
            place = slice(hunk.old.start, hunk.old.start + len(hunk.old.lines))
            if lines[place] != hunk.old.lines:  # A diff that was edited keeps its old hashes.
                return None
            lines[place] = hunk.new.lines
        return old, b"".join(lines)

    def _old(self, file: FileDiff, path: str, blob: str) -> bytes | None:
        if file.adds:
            return b""
        # In a diff of several commits, an earlier one may have made this version.
        for earlier in reversed(self.files[: self.files.index(file)]):
            if earlier.blobs and earlier.blobs[1] == blob and earlier.hunks:
                sides = self._sides(earlier, path)
                return sides[1] if sides else None
        if not (old := self.old_files.find(path, blob)):
            return None
        self.made_on.add(old.commit)
        return old.content


def _doubts(
    old: list[bytes], new: list[bytes], ours: list[bytes], merged: list[bytes]
) -> Iterator[str]:
    """Yield the ways in which a clean merge may not do what the author's change did.

    Git matches lines, and knows nothing of functions, or of text that has moved.
    """
    intended = _changes(old, new)
    scopes = {scope_of(old, removed.start) for removed, _ in intended}
    for removed, _ in _changes(ours, merged):
        if scope_of(ours, removed.start) not in scopes:
            yield f"it would change line {removed.start + 1}, which is in another function or class"
    theirs, result = ([line.strip() for line in lines if line.strip()] for lines in (new, merged))
    for removed, added in intended:
        for lines, what in (
            (old[removed], "removes is still there"),
            (new[added], "adds is there twice"),
        ):
            text = [line.strip() for line in lines if line.strip()]
            if len(places(result, text)) > len(places(theirs, text)):
                yield f"text that it {what}: `{text[0].decode(errors='replace')[:100]}`"


def _changes(old: list[bytes], new: list[bytes]) -> list[tuple[slice, slice]]:
    """Return the lines that each change removes from `old`, and those that it adds to `new`."""
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(slice(a, b), slice(c, d)) for kind, a, b, c, d in steps if kind != "equal"]


def merge_file(objects: Objects, ours: bytes, old: bytes, theirs: bytes) -> Merged | None:
    """Return the three-way merge of a file, or None if it is binary."""
    with objects.store.scratch() as scratch:
        for label, content in zip(LABELS, (ours, old, theirs), strict=True):
            (scratch / label).write_bytes(content)
        result = objects.attempt("merge-file", "--stdout", "--diff3", *LABELS, cwd=scratch)
    # The status is the number of conflicts, up to 127.
    return Merged(result.out, has_conflicts=not result.ok) if result.code < 128 else None
