"""Hunks without context, as from `diff -U0`. Git would put them almost anywhere."""

from dataclasses import replace
from typing import NamedTuple

from imgbuild.sources.patches.drift import Drifted, nearest
from imgbuild.sources.patches.unified import FileDiff, Hunk, Side

_ADVICE = "Make the diff again with context, as with 'git diff -U3'."


class Change(NamedTuple):
    """A hunk in the direction in which it is tried."""

    before: Side
    after: Side


def lacks_context(file: FileDiff) -> bool:
    if file.adds or file.deletes or all(hunk.has_context for hunk in file.hunks):
        return False
    # A lone `@@ -0,0` with neither time nor hash is how several tools write a new file.
    old = file.hunks[0].old
    return bool(old.start or old.lines or file.hunks[1:] or file.times[0] or file.blobs)


def only_adds(file: FileDiff) -> bool:
    return not any(hunk.old.lines for hunk in file.hunks)


def split_lines(content: bytes) -> list[bytes]:
    """Unlike `splitlines`, which also ends a line at a carriage return."""
    *lines, last = content.split(b"\n")
    return [line + b"\n" for line in lines] + ([last] if last else [])


def places(lines: list[bytes], wanted: list[bytes]) -> list[int]:
    starts = (start for start, line in enumerate(lines) if wanted and line == wanted[0])
    return [start for start in starts if lines[start : start + len(wanted)] == wanted]


def place(
    file: FileDiff, path: str, content: bytes, blob: str, *, reverse: bool
) -> tuple[FileDiff, int]:
    """The same change as one hunk over the whole file, and by how many lines it has moved."""
    lines = split_lines(content)
    changes = [Change(h.new, h.old) if reverse else Change(h.old, h.new) for h in file.hunks]
    blobs = file.blobs and (file.blobs[::-1] if reverse else file.blobs)
    is_same_file = blob.startswith(blobs[0]) if blobs else None
    if blobs and not is_same_file and blob.startswith(blobs[1]):
        raise Drifted(f"{path} has the change already")
    starts = [_find(path, lines, change, is_same_file) for change in changes]
    moved = sum(abs(s - change.before.start) for s, change in zip(starts, changes, strict=True))
    if not is_same_file:
        trusts_numbers = is_same_file is None and not moved
        _check_insertions(path, lines, changes, trusts_numbers=trusts_numbers, reverse=reverse)

    result: list[bytes] = []
    done = 0
    for start, change in sorted(zip(starts, changes, strict=True), key=lambda pair: pair[0]):
        if start < done:
            raise Drifted(f"two hunks fit the same lines at {path}:{start + 1}. {_ADVICE}")
        result += lines[done:start] + change.after.lines
        done = start + len(change.before.lines)
    result += lines[done:]
    if not all(line.endswith(b"\n") for line in result[:-1]):
        raise Drifted(f"{path} does not end as the diff expects. {_ADVICE}")
    whole = _hunk(result, lines) if reverse else _hunk(lines, result)
    return replace(file, hunks=[whole]), moved


def _find(path: str, lines: list[bytes], change: Change, is_same_file: bool | None) -> int:
    """The stated line if that can be trusted, or else the only place that can be meant."""
    stated = change.before.start
    where = f"the hunk for {path}:{stated + 1}"
    if not change.before.lines:
        if stated > len(lines):
            raise Drifted(f"{where} is past the end of the file")
        return stated
    found = places(lines, change.before.lines)
    if not found:
        near = nearest(path, b"".join(lines), b"".join(change.before.lines))
        raise Drifted(f"{where} does not fit\n{near}")
    if stated in found and is_same_file is not False:
        return stated
    if len(found) > 1:
        numbers = ", ".join(str(start + 1) for start in found[:10])
        raise Drifted(f"{where} has no context, and fits at lines {numbers}. {_ADVICE}")
    # A single remaining match may be a duplicate of a line that was already changed.
    if found != [stated] and (not change.after.lines or places(lines, change.after.lines)):
        raise Drifted(f"{where} has moved and has no context, so it may apply twice. {_ADVICE}")
    return found[0]


def _check_insertions(
    path: str, lines: list[bytes], changes: list[Change], *, trusts_numbers: bool, reverse: bool
) -> None:
    """An insertion has only its line number. In reverse it is a deletion, which leaves no trace."""
    insertions = [change for change in changes if not change.before.lines]
    if not insertions:
        return
    where = f"the hunk for {path}:{insertions[0].before.start + 1} adds lines and has no context"
    if not trusts_numbers:
        raise Drifted(f"{where}, and the file has changed since the diff was made. {_ADVICE}")
    if len(insertions) == len(changes) and (
        reverse or all(places(lines, change.after.lines) for change in insertions)
    ):
        raise Drifted(f"{where}, and the file may have them already. {_ADVICE}")


def _hunk(old: list[bytes], new: list[bytes]) -> Hunk:
    def marked(mark: bytes, line: bytes) -> bytes:
        return mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")

    header = f"@@ -{min(len(old), 1)},{len(old)} +{min(len(new), 1)},{len(new)} @@\n"
    body = [marked(b"-", line) for line in old] + [marked(b"+", line) for line in new]
    return Hunk(Side(0, old), Side(0, new), False, header.encode() + b"".join(body))
