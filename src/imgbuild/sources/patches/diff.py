"""Unified diffs. Git applies them; they are read here to place them and to explain a failure."""

import codecs
import os
import re
from dataclasses import dataclass, field

from imgbuild.errors import BadInput
from imgbuild.recipe.patch import PatchFile
from imgbuild.sources.patches.drift import Drifted, nearest, no_file
from imgbuild.sources.tree import Tree

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")


@dataclass
class FileDiff:
    old: str
    new: str
    in_place: bool = True
    """Whether the file is there both before and after."""
    hunks: dict[int, bytes] = field(default_factory=dict)
    """The text that each hunk expects, by its line."""


def read(diff: bytes) -> list[FileDiff]:
    """The files of a diff that have hunks. Mail headers and other text are passed over."""
    files: list[FileDiff] = []
    lines = iter(diff.split(b"\n"))
    previous = b""
    for line in lines:
        if line.startswith(b"+++ ") and previous.startswith(b"--- "):
            files.append(FileDiff(_name(previous), _name(line)))
        elif (hunk := _HUNK.match(line)) and files:
            old_start, old_left, new_start, new_left = (int(n or 1) for n in hunk.groups())
            expected = []
            while (old_left > 0 or new_left > 0) and (body := next(lines, None)) is not None:
                in_old, in_new = body[:1] in b" -", body[:1] in b" +"
                old_left, new_left = old_left - in_old, new_left - in_new
                expected += [body[1:]] * in_old
            files[-1].hunks[old_start] = b"\n".join(expected)
            files[-1].in_place &= bool(old_start and new_start)
        previous = line
    return files


def apply(tree: Tree, patch: PatchFile) -> Tree | None:
    """The patched tree, or None if it has the diff already."""
    files = read(patch.content)
    strip = _strip(tree, files) if patch.patch.strip is None else patch.patch.strip
    forward, forward_says = _git_apply(tree, patch, strip)
    backward, backward_says = _git_apply(tree, patch, strip, "--reverse")
    # Where like text lets it go both ways, the way that fits nearer to the stated lines is meant.
    if backward and not (forward and _offset(forward_says) < _offset(backward_says)):
        return None
    if forward:
        return forward
    raise _explain(tree, files, strip, forward_says)


def _name(header: bytes) -> str:
    name = header[4:].partition(b"\t")[0].rstrip()
    if len(name) > 1 and name.startswith(b'"') and name.endswith(b'"'):
        escape = re.compile(rb'\\([0-3][0-7]{2}|[tn"\\])')
        name = escape.sub(lambda found: codecs.escape_decode(found[0])[0], name[1:-1])
    return os.fsdecode(name)


def _stripped(name: str, strip: int) -> str:
    return "/".join(name.split("/")[strip:])


def _strip(tree: Tree, files: list[FileDiff]) -> int:
    """The number of leading folders that leaves the most names of files that exist."""
    names = [name for file in files for name in (file.old, file.new) if name != "/dev/null"]
    sided = all(name.startswith(("a/", "b/")) for name in names) or any(
        "/" in file.old and file.old.split("/")[0] not in ("", file.new.split("/")[0])
        for file in files
        if file.new != "/dev/null"
    )
    changed = [name for file in files if file.in_place for name in (file.old, file.new)]
    choices = [int(sided), *range(max((name.count("/") + 1 for name in changed), default=0))]
    return max(choices, key=lambda n: sum(_stripped(name, n) in tree.entries for name in changed))


def _git_apply(tree: Tree, patch: PatchFile, strip: int, *more: str) -> tuple[Tree | None, str]:
    options = ("--cached", "--verbose", "--whitespace=nowarn", f"-p{strip}", *more)
    content = patch.content if patch.content.endswith(b"\n") else patch.content + b"\n"
    with tree.index() as env:
        result = tree.objects.attempt("apply", *options, feed=content, env=env)
        if result.ok:
            return Tree.from_index(tree.objects, env), result.err
    if result.code != 1 and not more:
        cause = result.err.splitlines()[-1].removeprefix("error: ").removeprefix("fatal: ")
        advice = "Make it with 'git diff', 'git format-patch' or 'diff -u'."
        raise BadInput(f"{patch.patch.file} cannot be read as a diff: {cause}", advice)
    return None, result.err


def _offset(said: str) -> int:
    return sum(int(lines) for lines in re.findall(r"\(offset -?(\d+) line", said))


def _explain(tree: Tree, files: list[FileDiff], strip: int, said: str) -> Drifted:
    if failed := re.search(r"^error: patch failed: (.*):(\d+)$", said, re.MULTILINE):
        path, line = failed[1], int(failed[2])
        for file in files:
            names = (_stripped(file.old, strip), _stripped(file.new, strip))
            if path in names and line in file.hunks:
                near = nearest(path, tree.read(path) or b"", file.hunks[line])
                return Drifted(f"the hunk for {path}:{line} does not fit\n{near}")
    if missing := re.search(r"^error: (.*): does not exist in index$", said, re.MULTILINE):
        return no_file(tree, missing[1])
    cause = said.splitlines()[-1].removeprefix("error: ")
    return Drifted(cause.replace("exists in index", "exists, with other content"))
