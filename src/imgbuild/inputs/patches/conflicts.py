"""Applies as much of a drifted patch as fits, and marks the rest for a person to resolve."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches import diff, edits
from imgbuild.inputs.patches.drift import Drifted, most_alike
from imgbuild.inputs.patches.placement import can_place, split_lines
from imgbuild.inputs.patches.series import Target
from imgbuild.inputs.patches.strip import stripped
from imgbuild.inputs.patches.three_way import LABELS, ThreeWay, merge_file
from imgbuild.inputs.patches.unified import FileDiff
from imgbuild.recipe.patch import PatchFile

# Below a line of up to seven characters, seven equals signs underline a title.
_MARKER = re.compile(rb"^[<|>]{7} |^(?: *\S.{7,})?\n={7}\r?$", re.MULTILINE)


class _Misfit(NamedTuple):
    """A change whose old text is not in the file."""

    old: bytes
    new: bytes


def with_conflicts(tree: Tree, patch: PatchFile, target: Target) -> Tree:
    """Return the tree with all that fits of a diff or edit list, and conflict markers for the rest.

    A change that has no place for markers, such as that of a missing file, is put in FILE.rej.
    """
    if patch.edit_list:
        return _with_edits(tree, patch)
    commits, strip = diff.read(tree, patch, target.package)
    files = [file for commit in commits for file in commit]
    three_way = ThreeWay(files, target.old_files) if target.old_files else None
    for file in files:
        tree = _with_file(tree, file, strip, three_way)
    return tree


def unresolved(before: Tree, after: Tree) -> list[str]:
    """Return the files that have gained conflict markers, and the new files of rejects."""
    changed = [*after.changes_from(before)]
    old = before.read_all(changed)
    return [
        path
        for path, content in after.read_all(changed).items()
        if len(_MARKER.findall(content)) > len(_MARKER.findall(old.get(path, b"")))
        or (path.endswith(".rej") and path not in old)
    ]


def _with_file(tree: Tree, file: FileDiff, strip: int, three_way: ThreeWay | None) -> Tree:
    """Apply one file's diff: whole, or by a three-way merge, or else hunk by hunk."""

    def fitted(tree: Tree, part: FileDiff) -> Tree | None:
        with suppress(Drifted, CheckFailed):
            result = diff.apply_commits(tree, [[part]], strip, part.target, None)
            return None if result.guesses else result.tree
        return None

    if whole := fitted(tree, file):
        return whole
    path = stripped(file.target, strip)
    content = tree.read(path)
    if content is None or not can_place(file) or {"rename from", "copy from"} & file.git.keys():
        return _with_reject(tree, path, file.text)
    tree = diff.with_modes(tree, [file], strip)
    if three_way and (merged := three_way.merge(file, path, content)) and not merged.doubts:
        return tree.with_files({path: merged.content})
    misfits = []
    for hunk in file.hunks:
        if not (result := fitted(tree, replace(file, hunks=[hunk]))):
            misfits.append(_Misfit(b"".join(hunk.old.lines), b"".join(hunk.new.lines)))
        tree = result or tree
    return _with_markers(tree, path, misfits)


def _with_edits(tree: Tree, patch: PatchFile) -> Tree:
    assert patch.edit_list
    misfits: dict[str, list[_Misfit]] = {}
    for edit in patch.edit_list.edits:
        alone = replace(patch, edit_list=patch.edit_list.model_copy(update={"edits": (edit,)}))
        with suppress(Drifted, BadInput):
            if not (result := edits.apply(tree, alone)).guesses:
                tree = result.tree
                continue
        new = patch.whole_file(edit) if edit.with_ else str(edit.replace).encode()
        misfit = _Misfit((edit.find or "").encode(), new)
        if edit.with_ or tree.read(edit.file) is None:
            tree = _with_reject(tree, edit.file, new if edit.with_ else _marked(b"", *misfit))
        else:
            misfits.setdefault(edit.file, []).append(misfit)
    for path, in_file in misfits.items():
        tree = _with_markers(tree, path, in_file)
    return tree


def _with_reject(tree: Tree, path: str, text: bytes) -> Tree:
    is_blocked = any(str(folder) in tree.entries for folder in PurePosixPath(path).parents)
    reject = f"{path.replace('/', '-') if is_blocked else path}.rej"
    return tree.with_files({reject: (tree.read(reject) or b"") + text})


def _with_markers(tree: Tree, path: str, misfits: list[_Misfit]) -> Tree:
    """Return the tree with a conflict for each misfit, at the lines that are most like it."""
    lines = split_lines(tree.read(path) or b"")
    texts = [line.decode(errors="replace") for line in lines]
    starts = [most_alike(texts, one.old.decode(errors="replace").strip("\n")) for one in misfits]
    limit = len(lines)
    for start, (old, new) in sorted(zip(starts, misfits, strict=True), reverse=True):
        place = slice(start, min(start + len(split_lines(old)), limit))
        ours = b"".join(lines[place])
        merged = merge_file(tree.objects, ours, old, new)
        if merged and merged.has_conflicts:
            lines[place] = [merged.content]
        else:  # It would merge, but the place is only a guess.
            lines[place] = [_marked(ours, old, merged.content if merged else new)]
        limit = start
    return tree.with_files({path: b"".join(lines)})


def _marked(*parts: bytes) -> bytes:
    """Return a conflict as git writes it, of the tree's, the expected and the patch's lines."""
    ours, old, theirs = (part and part.removesuffix(b"\n") + b"\n" for part in parts)
    first, second, third = (label.encode() for label in LABELS)
    form = b"<<<<<<< %b\n%b||||||| %b\n%b=======\n%b>>>>>>> %b\n"
    return form % (first, ours, second, old, theirs, third)
