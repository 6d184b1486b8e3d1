"""Parses a unified diff. Git silently skips unknown lines, so it gets only what is parsed here."""

import codecs
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.core.errors import BadInput

NO_FILE = "/dev/null"
REMAKE = "Make it with 'git diff', 'git format-patch' or 'diff -ruN'."
_WITH_BINARY = "Make it with 'git diff --binary', or add the file with 'with' in an edit list."

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_CHANGES = {b"+", b"-"}
_GIT_HEADER = re.compile(
    rb"(index|(?:old|new|new file|deleted file) mode|(?:dis)?similarity index"
    rb"|(?:rename|copy) (?:from|to)) (.*)"
)
_BINARY_DATA = re.compile(rb"GIT binary patch|(literal|delta) \d+|[A-Za-z][!-~]{5,}|")
_MESSAGE = re.compile(rb"From \S+ \w{3} \w{3} |commit [0-9a-f]{7}|(From|Subject|Description): ")
_TIME = re.compile(r" +(\d{4}-\d\d-\d\d \d\d:.*|\w{3} \w{3} [ \d]\d \d\d:.*)")
# What diff and git print in the place of a change that they cannot express.
_LEFT_OUT = re.compile(
    rb"(Binary files|Files|Symbolic links) .* and (?P<a>.*) differ|Only in (?P<b>.*: .*)"
    rb"|File (?P<c>.*) is a .* while file .*|Submodule (?P<d>.*) \w+\.\.\.?\w+.*"
)
_LEFTOVER = re.compile(
    rb"(.*[/ ])?(__pycache__|\.git|\.pc)([/:].*)?|.*(\.(orig|rej|bak|swp|pyc|egg-info)|~)"
)
_OTHER_FORMAT = re.compile(
    rb"\*\*\* \d+(,\d+)? \*\*\*\*|diff --(cc|combined) .*|\d[\d,]*[acd]\d[\d,]*"
)


class Side(NamedTuple):
    """The lines of a hunk before or after the change, with their line ends."""

    start: int
    """The number of lines above them."""
    lines: list[bytes]


@dataclass(frozen=True)
class Hunk:
    old: Side
    new: Side
    text: bytes
    heading: bytes = b""
    """The text after the numbers of its `@@` line: the function or class that it is in."""
    has_context: bool = False
    """Whether an unchanged line comes first or last."""
    has_context_below: bool = False


@dataclass
class FileDiff:
    """The changes to one file. `line` is where they start in the diff."""

    line: int
    old: str = ""
    new: str = ""
    times: tuple[str, str] = ("", "")
    git: dict[str, str] = field(default_factory=dict)
    """Git's header lines, such as `new mode`."""
    header: list[bytes] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def adds(self) -> bool:
        return self.old == NO_FILE or "new file mode" in self.git or _is_epoch(self.times[0])

    @property
    def deletes(self) -> bool:
        return self.new == NO_FILE or "deleted file mode" in self.git or _is_epoch(self.times[1])

    @property
    def names(self) -> list[str]:
        return [name for name in (self.old, self.new) if name != NO_FILE]

    @property
    def target(self) -> str:
        """The name that git writes to. Of a file and its backup, that is the shorter."""
        is_backup = not self.git and self.new.startswith(self.old)
        return self.names[0] if is_backup else self.names[-1]

    @property
    def blobs(self) -> tuple[str, str] | None:
        """The abbreviated hashes of the file before and after, if the diff gives them."""
        match = re.match(r"([0-9a-f]+)\.\.([0-9a-f]+)", self.git.get("index", ""))
        return (match[1], match[2]) if match else None

    @property
    def text(self) -> bytes:
        return b"\n".join([*self.header, b""]) + b"".join(hunk.text for hunk in self.hunks)


@dataclass
class Diff:
    commits: list[list[FileDiff]] = field(default_factory=list)
    """Groups of files. Each group applies to the result of the one before."""

    @property
    def files(self) -> list[FileDiff]:
        return [file for commit in self.commits for file in commit]


def read(content: bytes, name: str) -> Diff:
    """Parse a diff. Raise `BadInput` for anything that git would skip or misread."""
    diff = _Reader(content, name).read()
    if not diff.commits:
        raise BadInput(f"{name} cannot be read as a diff: it changes no file", REMAKE)
    return diff


class _Reader:
    """A parser that moves through a diff's lines."""

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self.lines = content.removesuffix(b"\n").split(b"\n")
        self.position = 0
        self.diff = Diff()
        self.in_message = True
        """Whether the position is in free text, such as a commit message."""
        self.written: set[str] = set()
        """The files that the current group writes."""

    def read(self) -> Diff:
        while self.position < len(self.lines):
            if self._peek().startswith(b"diff --git ") or self._at_names():
                self._add(self._file())
            else:
                self._other_line(self._peek().rstrip())
                self.position += 1
        return self.diff

    def _peek(self, ahead: int = 0) -> bytes:
        return self.lines[self.position + ahead] if self.position + ahead < len(self.lines) else b""

    def _take(self) -> bytes:
        self.position += 1
        return self.lines[self.position - 1]

    def _at_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _error(self, message: str, advice: str = REMAKE, line: int = 0) -> BadInput:
        return BadInput(f"{self.name}:{line or self.position + 1}: {message}", advice)

    def _add(self, file: FileDiff) -> None:
        """Add a file to the current group, or start a new group.

        A file that the group has already written starts a new one. Git writes files last, so a file
        that one run changes and then deletes would come back.
        """
        commits = self.diff.commits
        source = file.names[0] if "rename from" in file.git else file.target
        if self.in_message or _without_prefix(source) in self.written:
            commits.append([])
            self.written = set()
        if not file.deletes:
            self.written.add(_without_prefix(file.target))
        commits[-1].append(file)
        self.in_message = False

    def _other_line(self, line: bytes) -> None:
        """Check a line that belongs to no file's diff.

        A commit message may hold almost anything. After a hunk, nothing may look like a change.
        """
        is_signature = line == b"--" and not self._peek(1).startswith((b"+", b"-", b" ", b"@"))
        if left_out := _LEFT_OUT.fullmatch(line):
            self._left_out(line, left_out[str(left_out.lastgroup)])
        elif _OTHER_FORMAT.fullmatch(line):
            raise self._error("this part is not a unified diff")
        elif _HUNK.match(line if self.in_message else line.lstrip()):
            message = "this hunk follows neither a file's header nor the end of another hunk"
            raise self._error(message, f"Check the line counts of the hunk above. {REMAKE}")
        elif _MESSAGE.match(line) or is_signature:
            self.in_message = True
        elif not self.in_message and line.startswith(b"@@"):
            raise self._error("expected a hunk header such as '@@ -10,6 +10,7 @@'")
        elif not self.in_message and line.startswith((b"+", b"-")):
            message = "this line is beyond the line counts of the hunk above, so it would be lost"
            raise self._error(message, f"Correct the counts in the '@@' line. {REMAKE}")

    def _left_out(self, line: bytes, path: bytes) -> None:
        """Raise for a change that the diff mentions but does not hold."""
        if _LEFTOVER.fullmatch(path):  # What a tool left behind is no part of the change.
            return
        is_binary = line.startswith(b"Binary")
        raise self._error(
            f"the diff does not hold this change: {line.decode(errors='replace')}",
            f"{_WITH_BINARY if is_binary else REMAKE} Or remove this line.",
        )

    def _file(self) -> FileDiff:
        """Parse the header and the hunks of one file."""
        file = FileDiff(self.position + 1)
        if self._peek().startswith(b"diff --git "):
            self._git_header(file)
        if self._peek().rstrip() == b"GIT binary patch":
            while self.position < len(self.lines) and _BINARY_DATA.fullmatch(self._peek().rstrip()):
                file.header.append(self._take().rstrip())
            file.header.append(b"")
        elif self._at_names():
            self._names(file)
            while _HUNK.match(self._peek()):
                file.hunks.append(self._hunk())
            if not file.hunks:
                raise self._error("expected a hunk header such as '@@ -10,6 +10,7 @@'")
        elif self._peek().startswith(b"Binary files "):
            raise self._error(f"the diff is missing the binary file {file.target}", _WITH_BINARY)
        elif not _is_whole_without_hunks(file):
            raise self._error(f"the changes to {file.target} are missing", line=file.line)
        return file

    def _git_header(self, file: FileDiff) -> None:
        file.header.append(self._take().rstrip())
        file.git["diff"] = os.fsdecode(file.header[0].removeprefix(b"diff --git "))
        while match := _GIT_HEADER.fullmatch(self._peek().rstrip()):
            file.git[match[1].decode()] = os.fsdecode(match[2])
            file.header.append(self._take().rstrip())
        file.old, file.new = _git_names(file.git)
        if any(re.search(r"^(index \S+|.* mode) 160000$", os.fsdecode(h)) for h in file.header):
            advice = "Put the changes to the submodule's own files in the diff instead."
            raise self._error(f"a diff cannot pin the submodule {file.target}", advice, file.line)

    def _names(self, file: FileDiff) -> None:
        """Parse the `---` and `+++` lines."""
        lines = [re.sub(rb" +\t", b"\t", self._take()).rstrip() for _ in ("---", "+++")]
        file.old, old_time = _name_and_time(lines[0])
        file.new, new_time = _name_and_time(lines[1])
        if not file.names:
            raise self._error("neither side names a file", line=file.line)
        file.times = (old_time, new_time)
        # Without the tab, git would end a name at its first space.
        file.header += [line if b"\t" in line or old_time else line + b"\t" for line in lines]

    def _hunk(self) -> Hunk:
        """Parse one hunk, taking as many lines as its header counts."""
        first = self.position
        header = _HUNK.match(self._take())
        assert header
        old_start, old_count, new_start, new_count = (int(n or 1) for n in header.groups())
        old: list[bytes] = []
        new: list[bytes] = []
        sides = {b" ": [old, new], b"": [old, new], b"-": [old], b"+": [new]}
        marks = []
        while (len(old), len(new)) != (old_count, new_count):
            mark = self._peek()[:1]
            is_over = len(old) > old_count or len(new) > new_count
            if is_over or mark not in sides or self.position == len(self.lines):
                actual = f"{len(old)} old and {len(new)} new lines up to line {self.position}"
                message = f"the hunk has {actual}, but its header says {old_count} and {new_count}"
                raise self._error(message, line=first + 1)
            line = self._take()[1:] + b"\n"
            if self._peek().startswith(b"\\ "):  # No newline at end of file.
                self.position += 1
                line = line[:-1]
            marks.append(mark)
            for side in sides[mark]:
                side.append(line)
        if _CHANGES.isdisjoint(marks):
            raise self._error("the hunk changes nothing", line=first + 1)
        text = b"\n".join([*self.lines[first : self.position], b""])
        has_context = not _CHANGES.issuperset((marks[0], marks[-1]))
        heading = self.lines[first][header.end() :].strip()
        before, after = _side(old_start, old), _side(new_start, new)
        return Hunk(before, after, text, heading, has_context, marks[-1] not in _CHANGES)


def _side(start: int, lines: list[bytes]) -> Side:
    """Return a side from a header's line number: its first line, or if empty the line above."""
    return Side(max(start - 1, 0) if lines else start, lines)


def _is_whole_without_hunks(file: FileDiff) -> bool:
    """Return whether a diff needs no hunk: a rename, a copy, a change of mode or an empty file."""
    if file.blobs:
        # Zeros stand for no file, and e69de29 is the hash of an empty one.
        return all(not blob.strip("0") or blob.startswith("e69de29") for blob in file.blobs)
    is_moved = file.git.get("similarity index", "100%") == "100%"
    return is_moved and len(file.git) > 1


def _is_epoch(time: str) -> bool:
    """Return whether a time is the one that `diff -N` gives a missing file, in any time zone."""
    return re.match(r"1970-01-01 |1969-12-31 ", time) is not None


def _without_prefix(name: str) -> str:
    return re.sub(r"^[ab]/", "", name)


def _name_and_time(header: bytes) -> tuple[str, str]:
    name, _, time = os.fsdecode(header[4:]).partition("\t")
    if not time and (match := _TIME.search(name)):
        name = name[: match.start()]
        time = match[1]
    return _unquote(name), time


def _git_names(git: dict[str, str]) -> tuple[str, str]:
    """Return the two names of a `diff --git` line.

    Either may hold spaces, so each space is tried as the separator until the names agree.
    """
    both = git["diff"]
    moved_to = _unquote(git.get("rename to") or git.get("copy to") or "")
    moved_from = _unquote(git.get("rename from") or git.get("copy from") or "")
    spaces = [space.start() for space in re.finditer(" ", both)]
    pairs = [(_unquote(both[:at]), _unquote(both[at + 1 :])) for at in spaces] or [(both, both)]

    def agree(old: str, new: str) -> bool:
        if moved_to:
            return old.endswith(moved_from) and new.endswith(moved_to)
        return old.split("/", 1)[-1] == new.split("/", 1)[-1]

    return next((pair for pair in pairs if agree(*pair)), pairs[0])


def _unquote(name: str) -> str:
    """Undo git's C-style quoting of a file name."""
    if len(name) < 2 or not (name.startswith('"') and name.endswith('"')):
        return name
    escape = re.compile(rb'\\([0-3][0-7]{2}|[abfnrtv"\\])')
    inner = os.fsencode(name[1:-1])
    return os.fsdecode(escape.sub(lambda match: codecs.escape_decode(match[0])[0], inner))
