"""Applies a unified diff with git, unless the tree has it already."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from imgbuild.errors import BadInput
from imgbuild.recipe.patch import PatchFile
from imgbuild.recipe.values import is_among
from imgbuild.sources.patches import no_context, unified
from imgbuild.sources.patches.drift import Drifted, Report, nearest, no_file
from imgbuild.sources.patches.strip import find_strip, stripped
from imgbuild.sources.patches.unified import FileDiff, Hunk
from imgbuild.sources.tree import LINK, Tree


@dataclass
class _Trial:
    """A diff applied in one direction."""

    name: str
    strip: int
    tree: Tree
    reverse: bool
    moved: int = 0
    """The lines between where the hunks are stated and where they fit, in all."""
    warnings: list[str] = field(default_factory=list)

    def run(self, commits: list[list[FileDiff]]) -> Drifted | None:
        try:
            for commit in commits[::-1] if self.reverse else commits:
                self._git_apply([self._placed(file) for file in commit])
        except Drifted as drift:
            return drift
        return None

    def _path(self, file: FileDiff) -> str:
        """The file that is read."""
        is_moved = bool(file.git) and not self.reverse
        return stripped(file.names[0] if is_moved else file.target, self.strip)

    def _placed(self, file: FileDiff) -> FileDiff:
        path = self._path(file)
        if not (no_context.lacks_context(file) and (content := self.tree.read(path))):
            return file
        blob = self.tree.entries[path].blob
        placed, moved = no_context.place(file, path, content, blob, reverse=self.reverse)
        self.moved += moved
        if no_context.only_adds(file) and not file.blobs:
            self._warn(file, f"with no context, the lines went into {path} by their numbers alone")
        return placed

    def _git_apply(self, files: list[FileDiff]) -> None:
        options = ["--cached", "--verbose", "--whitespace=nowarn", f"-p{self.strip}"]
        options += ["--reverse"] if self.reverse else []
        objects = self.tree.objects
        text = b"".join(file.text for file in files)
        with self.tree.index() as env:
            result = objects.attempt("apply", *options, feed=text, env=env)
            patched = Tree.from_index(objects, env) if result.ok else None
        if not patched:
            raise self._explain(files, result.code, result.err)
        offsets = re.findall(r"\(offset -?(\d+) line", result.err)
        self.moved += sum(map(int, offsets))
        if offsets and not self.reverse:
            self._warn_of_duplicates(files)
        self.tree = patched

    def _warn_of_duplicates(self, files: list[FileDiff]) -> None:
        contents = self.tree.read_all([self._path(file) for file in files])
        for file in files:
            lines = no_context.split_lines(contents.get(self._path(file), b""))
            for hunk in file.hunks:
                found = no_context.places(lines, hunk.old.lines)
                if len(found) > 1 and hunk.old.start not in found:
                    numbers = ", ".join(str(start + 1) for start in found[:10])
                    where = f"the hunk for {self._path(file)}:{hunk.old.start + 1}"
                    self._warn(file, f"{where} fits at lines {numbers}, and went to the nearest")

    def _warn(self, file: FileDiff, message: str) -> None:
        self.warnings.append(f"{self.name}:{file.line}: {message}")

    def _explain(self, files: list[FileDiff], code: int, said: str) -> Exception:
        cause = re.sub(r"^(error|fatal): ", "", said.splitlines()[-1])
        if self.reverse:
            return Drifted(cause)
        if code != 1:
            cause = re.sub(r" (\(line \d+\)|(at|on) line \d+)", "", cause)  # Not the file's own.
            return BadInput(f"{self.name} cannot be read as a diff: {cause}", unified.REMAKE)
        if failed := re.search(r"^error: patch failed: (.*):(\d+)$", said, re.MULTILINE):
            path = failed[1]
            line = int(failed[2])
            hunks = (hunk for file in files if self._path(file) == path for hunk in file.hunks)
            if hunk := next((hunk for hunk in hunks if hunk.old.start + 1 == line), None):
                return _mismatch(path, self.tree.read(path) or b"", hunk)
            if not line:
                return Drifted(f"{path} is added by the diff, and exists with other content")
        if missing := re.search(r"^error: (.*): does not exist in index$", said, re.MULTILINE):
            return no_file(self.tree, missing[1])
        return Drifted(cause.replace("exists in index", "exists, with other content"))


def _mismatch(path: str, content: bytes, hunk: Hunk) -> Drifted:
    cause = "does not fit"
    is_there = no_context.places(no_context.split_lines(content), hunk.old.lines)
    if is_there and not hunk.text.splitlines()[-1].startswith(b" "):
        cause += ": with no context below its change, it must be at the end of the file"
    elif is_there and not hunk.old.start:
        cause += ": as it starts at line 1, it must be at the top of the file"
    near = nearest(path, content, b"".join(hunk.old.lines))
    return Drifted(f"the hunk for {path}:{hunk.old.start + 1} {cause}\n{near}")


def apply(tree: Tree, patch: PatchFile, package: str | None, warn: Report) -> Tree | None:
    """The patched tree, or None if it has the diff already."""
    name = patch.patch.file
    strip = patch.patch.strip
    diff = unified.read(patch.content, name)
    exclude = patch.patch.exclude
    if strip is None:
        # What is excluded may lie outside the tree, as tests/ does for an installed package.
        kept = [file for file in diff.files if not _is_excluded(file, (0, 1), exclude)]
        strip = find_strip(tree, kept or diff.files, name, package, warn)
    commits = _without(diff.commits, {min(strip, 1), strip}, exclude, name)
    files = [file for commit in commits for file in commit]
    if package:
        unseen = [file for file in files if stripped(file.target, strip) not in tree.entries]
        _warn_of_unseen_deletions(unseen, name, warn)
    for warning in diff.warnings:
        warn(warning)
    forward = _Trial(name, strip, tree, reverse=False)
    backward = _Trial(name, strip, tree, reverse=True)
    drift = forward.run(commits)
    can_be_undone = not backward.run(commits)
    if can_be_undone and (drift or not _is_missing(tree, files, forward, backward)):
        result = _with_modes(tree, files, strip)
    elif drift:
        raise drift
    else:
        result = forward.tree
        for warning in forward.warnings:
            warn(warning)
    return None if result.entries == tree.entries else result


def _without(
    commits: list[list[FileDiff]], strips: Collection[int], exclude: Collection[str], name: str
) -> list[list[FileDiff]]:
    kept = [
        [file for file in commit if not _is_excluded(file, strips, exclude)] for commit in commits
    ]
    if not any(kept):
        raise BadInput(f"'exclude' leaves nothing of {name}", "Correct it, or drop the patch.")
    return list(filter(None, kept))


def _is_excluded(file: FileDiff, strips: Collection[int], exclude: Collection[str]) -> bool:
    return any(is_among(stripped(file.target, strip), exclude) for strip in strips)


def _warn_of_unseen_deletions(files: list[FileDiff], name: str, warn: Report) -> None:
    """An installed package's tree has no links or compiled files, so these would look deleted."""
    for file in files:
        is_link = file.git.get("deleted file mode") == LINK
        if file.deletes and (is_link or b"GIT binary patch" in file.header):
            cause = "an overlay sees no links or compiled files"
            warn(f"{name}:{file.line}: if the base has {file.target}, it stays: {cause}")


def _is_missing(tree: Tree, files: list[FileDiff], forward: _Trial, backward: _Trial) -> bool:
    """For a diff that applies in both directions, decide by the smaller offset or the file
    hashes."""
    if forward.moved != backward.moved:
        return forward.moved < backward.moved
    changes = forward.tree.changes_from(tree)
    if all(
        new and p in tree.entries and new.blob == tree.entries[p].blob for p, new in changes.items()
    ):
        return False
    for file in files:
        entry = tree.entries.get(stripped(file.target, forward.strip))
        if entry and file.blobs and entry.blob.startswith(file.blobs):
            return entry.blob.startswith(file.blobs[0])
    raise Drifted("it fits as well in reverse, so it may be there already. Give it more context.")


def _with_modes(tree: Tree, files: list[FileDiff], strip: int) -> Tree:
    """Git can reverse a mode change that was never applied, so check the modes separately."""
    modes = {stripped(f.target, strip): f.git["new mode"] for f in files if "new mode" in f.git}
    entries = {path: entry for path in modes if (entry := tree.entries.get(path))}
    return tree.changed({path: entry._replace(mode=modes[path]) for path, entry in entries.items()})
