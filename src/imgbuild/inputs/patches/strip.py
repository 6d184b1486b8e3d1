"""Works out how many leading folders to strip from a diff's paths, where `strip` is not set."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from imgbuild.core.errors import BadInput
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.unified import NO_FILE, FileDiff


def stripped(name: str, strip: int) -> str:
    return "/".join(name.split("/")[strip:])


def find_strip(tree: Tree, files: list[FileDiff], diff: str, package: str | None) -> int:
    """Return the number of folders to strip: the one with which most edited files exist.

    `package` is the import name, if the tree is the inside of an installed package.
    """
    usual = int(_has_side_prefixes(files))
    # Only edited files count, since a hunk's text will reveal a wrong choice. Nothing would reveal
    # it for an added or renamed file.
    edited = [name for file in files if _is_edited(file) for name in file.names]
    choices = [usual, *range(max((name.count("/") + 1 for name in edited), default=0))]
    strip = max(choices, key=lambda n: _count_files(tree, edited, n))
    if not _count_files(tree, edited, strip):
        strip = _strip_by_folders(tree, files, diff, package, usual)
    _check_one_tree(files, diff, usual, strip)
    return strip


def _check_one_tree(files: list[FileDiff], diff: str, usual: int, strip: int) -> None:
    """Raise if the stripped folders differ between a diff's files.

    Stripping `python/` from one path would also strip `docs/` from another.
    """

    def top(file: FileDiff) -> list[str]:
        return file.target.split("/")[usual:strip]

    checked = [file for file in files if _is_edited(file)] or files[:1]
    tops = [top(file) for file in checked]
    if other := next((file for file in files if top(file) not in tops), None):
        raise BadInput(
            f"{diff}:{other.line}: {checked[0].target} and {other.target} are not in the same tree",
            "Remove the files that are outside of it from the diff, or set 'strip'.",
        )


def _has_side_prefixes(files: list[FileDiff]) -> bool:
    """Return whether each path starts with a prefix for its side, such as `a/` and `b/`."""
    for file in files:
        if moved := file.git.get("rename from") or file.git.get("copy from"):
            return file.old.count("/") > moved.count("/")
        if file.git:
            words = file.git["diff"].split(" ")
            return words[: len(words) // 2] != words[len(words) // 2 :] and "/" in file.target
    return all(name.startswith(("a/", "b/")) for file in files for name in file.names) or any(
        "/" in file.old and file.old.split("/")[0] not in ("", file.new.split("/")[0])
        for file in files
        if file.new != NO_FILE
    )


def _is_edited(file: FileDiff) -> bool:
    """Return whether a diff changes lines of an existing file, rather than adds or deletes one."""
    is_whole = len(file.hunks) == 1 and not all(
        side.start or side.lines for side in (file.hunks[0].old, file.hunks[0].new)
    )
    return bool(file.hunks) and not (file.adds or file.deletes or is_whole)


def _count_files(tree: Tree, names: Iterable[str], strip: int) -> int:
    return sum(stripped(name, strip) in tree.entries for name in names)


def _strip_by_folders(
    tree: Tree, files: list[FileDiff], diff: str, package: str | None, usual: int
) -> int:
    """Return the number to strip for a diff that edits no file of the tree.

    The only evidence is which folders exist. Raise if that is ambiguous.
    """
    folders = {str(parent) for path in tree.entries for parent in PurePosixPath(path).parents}
    first = next((file for file in files if package in file.target.split("/")[:-1]), files[0])
    parts = first.target.split("/")

    def depth(strip: int) -> int:
        """Return how many of the path's folders exist."""
        return sum("/".join(parts[strip:end]) in folders for end in range(strip + 1, len(parts)))

    if package in parts[usual:-1]:
        inside = [n + 1 for n in range(usual, len(parts) - 1) if parts[n] == package]
        if not depth(usual):
            return max(inside, key=depth)
        if depth(usual) > depth(inside[0]) + inside[0] - usual:
            return usual
        raise _ambiguous(diff, first, usual, inside[0])
    if len(parts) == usual + 1 or depth(usual) or _is_edited(first):
        return usual
    deeper = range(usual + 1, len(parts))
    if not first.adds and (held := [n for n in deeper if _count_files(tree, first.names, n)]):
        raise _ambiguous(diff, first, usual, held[0])
    if not usual and not first.git:
        raise _ambiguous(diff, first, usual, max(deeper, key=depth))
    return usual


def _ambiguous(diff: str, file: FileDiff, *strips: int) -> BadInput:
    ways = " or ".join(f"'strip: {n}' for {stripped(file.target, n)}" for n in strips)
    return BadInput(f"{diff}:{file.line}: cannot tell where {file.target} belongs", f"Set {ways}.")
