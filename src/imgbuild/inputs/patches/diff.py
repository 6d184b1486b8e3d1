"""Applies a unified diff, unless the tree has it already.

`Placement` decides where each hunk goes. Git only writes the result.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from imgbuild.core.errors import BadInput
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.git.tree import LINK, Tree
from imgbuild.inputs.patches import unified
from imgbuild.inputs.patches.drift import Drifted, Guess, Patched, no_file
from imgbuild.inputs.patches.installed import COMPILED
from imgbuild.inputs.patches.placement import Placement, can_place, split_lines, whole_hunk
from imgbuild.inputs.patches.strip import find_strip, stripped
from imgbuild.inputs.patches.three_way import ThreeWay
from imgbuild.inputs.patches.unified import FileDiff
from imgbuild.recipe.patch import PatchFile
from imgbuild.recipe.values import is_among


@dataclass
class _Attempt:
    """One attempt to apply a diff, forward or in reverse. `tree` changes as it goes."""

    name: str
    strip: int
    tree: Tree
    reverse: bool
    three_way: ThreeWay | None = None
    """Merges the files whose hunks do not fit."""
    moved: int = 0
    """The total distance, in lines, between where the hunks are stated and where they fit."""
    guesses: list[Guess] = field(default_factory=list)

    def run(self, commits: list[list[FileDiff]]) -> Drifted | None:
        """Apply the commits. Return why they do not fit, or None if they do."""
        try:
            for commit in commits[::-1] if self.reverse else commits:
                self._git_apply([self._placed(file) for file in commit])
        except Drifted as drift:
            return drift
        return None

    def _path(self, file: FileDiff) -> str:
        """Return the path of the file that a diff reads, which for a rename is not its target."""
        is_moved = bool(file.git) and not self.reverse
        return stripped(file.names[0] if is_moved else file.target, self.strip)

    def _placed(self, file: FileDiff) -> FileDiff:
        """Return a file's diff with its hunks placed. One that cannot be placed is left to git."""
        path = self._path(file)
        if not can_place(file) or (content := self.tree.read(path)) is None:
            return file
        blob = self.tree.entries[path].blob
        placement = Placement(file, path, split_lines(content), blob, self.reverse)
        try:
            placed = placement.as_one_hunk()
        except Drifted:
            merged = self.three_way and self.three_way.merge(file, path, content)
            if not merged or merged.has_conflicts:
                raise
            self.guesses += [Guess(path, doubt) for doubt in merged.doubts]
            return replace(file, hunks=[whole_hunk(placement.lines, split_lines(merged.content))])
        self.moved += placement.moved
        self.guesses += [Guess(path, doubt) for doubt in placement.doubts]
        return placed

    def _git_apply(self, files: list[FileDiff]) -> None:
        options = ["--verbose", "--whitespace=nowarn", f"-p{self.strip}"]
        options += ["--reverse"] if self.reverse else []
        patched, result = self.tree.with_diff(b"".join(file.text for file in files), options)
        if not patched:
            raise self._explain(files, result.code, result.err)
        self.tree = patched

    def _explain(self, files: list[FileDiff], code: int, stderr: str) -> Exception:
        """Return the exception that stands for an error of `git apply`."""
        cause = re.sub(r"^(error|fatal): ", "", stderr.splitlines()[-1])
        if self.reverse:
            return Drifted(cause)
        if code != 1:
            # Git's line number is that of the text that it was given, not of the user's file.
            cause = re.sub(r" (\(line \d+\)|(at|on) line \d+)", "", cause)
            return BadInput(f"{self.name} cannot be read as a diff: {cause}", unified.REMAKE)
        if failed := re.search(r"^error: patch failed: (.*):(\d+)$", stderr, re.MULTILINE):
            path = failed[1]
            if not int(failed[2]):
                return Drifted(f"{path} is added by the diff, and exists with other content")
            hunks = (hunk for file in files if self._path(file) == path for hunk in file.hunks)
            wanted = b"".join(line for hunk in hunks for line in hunk.old.lines)
            near = (path, self.tree.read(path) or b"", wanted)
            return Drifted(f"{path} is not the file that the diff was made for", near)
        if missing := re.search(r"^error: (.*): does not exist in index$", stderr, re.MULTILINE):
            return no_file(self.tree, missing[1])
        return Drifted(cause.replace("exists in index", "exists, with other content"))


def apply(
    tree: Tree,
    patch: PatchFile,
    package: str | None,
    *,
    is_installed: bool,
    old_files: OldFiles | None = None,
) -> Patched:
    """Return the tree with a diff applied, or with no new content if it has the diff already.

    The diff is tried in both directions, and then merged if `old_files` has what it was made for.
    `Drifted` is raised if all that fails. `package` is the import name, if the tree is the inside
    of an installed package.
    """
    name = patch.patch.file
    commits, strip = read(tree, patch, package)
    files = [file for commit in commits for file in commit]
    if is_installed:
        _check_deletions(tree, files, strip, name)
    three_way = ThreeWay(files, old_files) if old_files else None
    return apply_commits(tree, commits, strip, name, three_way)


def apply_commits(
    tree: Tree, commits: list[list[FileDiff]], strip: int, name: str, three_way: ThreeWay | None
) -> Patched:
    """Apply the parsed commits of the diff `name`, as `apply` does."""
    forward = _Attempt(name, strip, tree, reverse=False)
    backward = _Attempt(name, strip, tree, reverse=True)
    drift = forward.run(commits)
    can_be_undone = not backward.run(commits)
    if can_be_undone and (drift or _is_present(tree, forward, backward)):
        files = [file for commit in commits for file in commit]
        return Patched(with_modes(tree, files, strip), tuple(backward.guesses))
    if not drift:
        return Patched(forward.tree, tuple(forward.guesses))
    merging = _Attempt(name, strip, tree, reverse=False, three_way=three_way)
    if not three_way or merging.run(commits):
        raise drift
    return Patched(merging.tree, tuple(merging.guesses), tuple(sorted(three_way.made_on)))


def read(tree: Tree, patch: PatchFile, package: str | None) -> tuple[list[list[FileDiff]], int]:
    """Return a diff's commits without the excluded files, and how many folders to strip."""
    commits, strip = _read_all(tree, patch, package)
    return _without_excluded(commits, strip, patch.patch.exclude, patch.patch.file), strip


def matching_excludes(tree: Tree, patch: PatchFile, package: str | None) -> set[str]:
    """Return the patterns of `exclude` that match a file of the diff or of the tree."""
    if not (exclude := patch.patch.exclude):
        return set()
    commits, strip = _read_all(tree, patch, package)
    paths = [path for commit in commits for file in commit for path in _paths(file, strip)]
    paths += [*tree.entries, *(f"{package}/{path}" for path in tree.entries if package)]
    return {pattern for pattern in exclude if any(is_among(path, [pattern]) for path in paths)}


def _read_all(
    tree: Tree, patch: PatchFile, package: str | None
) -> tuple[list[list[FileDiff]], int]:
    """Return a diff's commits, and how many folders to strip from its paths."""
    diff = unified.read(patch.content, patch.patch.file)
    strip = patch.patch.strip
    if strip is None:
        # What is excluded may lie outside the tree, as tests/ does for an installed package.
        exclude = patch.patch.exclude
        kept = [
            file for file in diff.files if not any(_is_excluded(file, n, exclude) for n in (0, 1))
        ]
        strip = find_strip(tree, kept or diff.files, patch.patch.file, package)
    return diff.commits, strip


def _without_excluded(
    commits: list[list[FileDiff]], strip: int, exclude: Collection[str], name: str
) -> list[list[FileDiff]]:
    """Return the commits without the excluded files. Raise if nothing is left."""
    kept = [
        [file for file in commit if not _is_excluded(file, strip, exclude)] for commit in commits
    ]
    if not any(kept):
        raise BadInput(f"'exclude' leaves nothing of {name}", "Correct it, or drop the patch.")
    return list(filter(None, kept))


def _paths(file: FileDiff, strip: int) -> set[str]:
    """Return a file's path from the top of its own repository, and from the top of the tree."""
    return {stripped(file.target, min(strip, 1)), stripped(file.target, strip)}


def _is_excluded(file: FileDiff, strip: int, exclude: Collection[str]) -> bool:
    return any(is_among(path, exclude) for path in _paths(file, strip))


def _check_deletions(tree: Tree, files: list[FileDiff], strip: int, name: str) -> None:
    """Raise if a diff deletes a link or a binary file of an installed package.

    The package's tree leaves those out, so they would seem to be deleted already.
    """
    for file in files:
        path = stripped(file.target, strip)
        is_link = file.git.get("deleted file mode") == LINK
        is_binary = b"GIT binary patch" in file.header or COMPILED.fullmatch(path)
        if file.deletes and path not in tree.entries and (is_link or is_binary):
            raise BadInput(
                f"{name}:{file.line}: {path} would stay, since a diff cannot delete a link or a"
                " binary file of an installed package",
                f"If it may stay, give the patch 'exclude: [{path}]'.",
            )


def _is_present(tree: Tree, forward: _Attempt, backward: _Attempt) -> bool:
    """Return whether the tree has a diff already, when the diff fits in both directions.

    Raise `Drifted` if there is no evidence either way.
    """
    # If only one direction needs a guess, trust the other.
    if bool(forward.guesses) != bool(backward.guesses):
        return bool(forward.guesses)
    # A diff that would change only modes, or nothing, has its content there already.
    changes = forward.tree.changes_from(tree).items()
    if all(new and p in tree.entries and new.blob == tree.entries[p].blob for p, new in changes):
        return True
    if forward.guesses and forward.moved != backward.moved:
        return backward.moved < forward.moved
    raise Drifted("it fits as well in reverse, so it may be there already. Give it more context.")


def with_modes(tree: Tree, files: list[FileDiff], strip: int) -> Tree:
    """Return the tree with the modes that a diff sets.

    Git can reverse a mode change that was never applied, so a present diff may still lack them.
    """
    modes = {stripped(f.target, strip): f.git["new mode"] for f in files if "new mode" in f.git}
    entries = {path: entry for path in modes if (entry := tree.entries.get(path))}
    return tree.changed({path: entry._replace(mode=modes[path]) for path, entry in entries.items()})
