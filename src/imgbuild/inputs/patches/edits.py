"""Edit lists: exact replacements and whole files, all or none."""

import re

from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput
from imgbuild.core.hashing import sha256
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.drift import Drifted, Guess, Patched, no_file
from imgbuild.inputs.patches.placement import split_lines
from imgbuild.inputs.patches.twins import reworded, weak_evidence
from imgbuild.recipe.patch import Edit, PatchFile

Files = dict[str, bytes]


def apply(tree: Tree, patch: PatchFile) -> Patched:
    """Return the tree with an edit list applied. Raise `Drifted` if any edit does not fit."""
    edits = patch.edit_list.edits if patch.edit_list else ()
    before = tree.read_all(list({edit.file for edit in edits}))
    after, guesses = _edit(tree, before, edits, patch)
    # Apply the list a second time, to check that it is idempotent.
    try:
        again, _ = _edit(tree, after, edits, patch)
    except Drifted:
        again = after
    if again != after:
        message = f"{patch.patch.file} would change its own result again"
        raise BadInput(message, "Put more of the surrounding text in 'find' and 'replace'.")
    changed = {path: new for path, new in after.items() if new != before.get(path)}
    return Patched(tree.with_files(changed), tuple(guesses))


def _edit(
    tree: Tree, files: Files, edits: tuple[Edit, ...], patch: PatchFile
) -> tuple[Files, list[Guess]]:
    """Return the files with each edit that they lack applied, and the guesses that were made."""
    if (guesses := _all_present(files, edits, patch)) is not None:
        return files, guesses
    files = dict(files)
    guesses = []
    for edit in edits:
        content = files.get(edit.file)
        if _is_present(content, edit, patch):
            guesses += _guesses(files[edit.file], edit)
            continue
        if edit.with_ and content is None and not edit.was and edit.file not in tree.entries:
            files[edit.file] = patch.whole_file(edit)
        elif content is None:
            raise no_file(tree, edit.file)
        elif edit.with_:
            if sha256(content) != edit.was:
                made_for = edit.was or "no file"
                actual = f"{edit.file} is {sha256(content)}"
                raise Drifted(f"{actual}, and {edit.with_} was made for {made_for}")
            files[edit.file] = patch.whole_file(edit)
        else:
            files[edit.file] = _replace(content, edit)
    return files, guesses


def _replace(content: bytes, edit: Edit) -> bytes:
    """Return the content with `find` replaced. Raise unless it occurs exactly `count` times."""
    find, replace = _texts(content, edit)
    starts = _starts(content, find)
    if not starts:
        raise Drifted(f"{edit.file} does not hold {_short(edit)}", (edit.file, content, find))
    if len(starts) != edit.count:
        lines = ", ".join(str(content.count(b"\n", 0, start) + 1) for start in starts[:10])
        times = f"{plural(len(starts), 'time')}, not {edit.count}"
        raise Drifted(f"{edit.file} holds {_short(edit)} {times}: see line {lines}")
    return content.replace(find, replace)


def _all_present(files: Files, edits: tuple[Edit, ...], patch: PatchFile) -> list[Guess] | None:
    """Return the guesses needed to take every edit as present, or None if one is absent.

    The edits are undone from the last to the first, since one may build on another.
    """
    files = dict(files)
    guesses: list[Guess] = []
    for edit in reversed(edits):
        if not _is_present(files.get(edit.file), edit, patch):
            return None
        guesses[:0] = _guesses(files[edit.file], edit)
        if edit.find:
            find, replace = _texts(files[edit.file], edit)
            files[edit.file] = files[edit.file].replace(replace, find)
    return guesses


def _guesses(content: bytes, edit: Edit) -> list[Guess]:
    """Return a guess if an edit that looks present may not be.

    Its `replace` text may be a twin from elsewhere in the file, while the `find` text was reworded.
    """
    if not edit.find:
        return []
    find, replace = _texts(content, edit)
    cause = weak_evidence(find, replace)
    if not cause and len(re.findall(_whole_words(replace), content)) != edit.count:
        cause = "that is only a part of a longer word"
    others = split_lines(content.replace(replace, b"\n" * replace.count(b"\n") or b" "))
    if not cause and (rivals := reworded(others, find)):
        cause = f"line {rivals[0] + 1} may be {_short(edit)} in other words"
    line = content.count(b"\n", 0, content.index(replace)) + 1
    message = f"an edit seems to be there already, at {edit.file}:{line}, but {cause}"
    return [Guess(edit.file, message)] if cause else []


def _whole_words(text: bytes) -> bytes:
    """Return a pattern that matches a text, but not as part of a longer word or number."""
    start = rb"(?<!\w)" if re.match(rb"\w", text) else b""
    end = rb"(?!\w|(?<=\d)\.\d)" if re.search(rb"\w\Z", text) else b""
    return start + re.escape(text) + end


def _is_present(content: bytes | None, edit: Edit, patch: PatchFile) -> bool:
    """Return whether a file has an edit already.

    For a replacement, `replace` must occur `count` times, and `find` only inside those.
    """
    if content is None:
        return False
    if edit.with_:
        return content == patch.whole_file(edit)
    find, replace = _texts(content, edit)
    replaced = _starts(content, replace) if replace else []
    return len(replaced) == edit.count and all(
        any(outer <= start <= outer + len(replace) - len(find) for outer in replaced)
        for start in _starts(content, find)
    )


def _texts(content: bytes, edit: Edit) -> tuple[bytes, bytes]:
    """Return `find` and `replace`, with the line ends of the file."""
    end = "\r\n" if content.count(b"\r\n") == content.count(b"\n") > 0 else "\n"
    find, replace = (re.sub(r"\r?\n", end, text or "") for text in (edit.find, edit.replace))
    return find.encode(), replace.encode()


def _starts(content: bytes, text: bytes) -> list[int]:
    return [match.start() for match in re.finditer(re.escape(text), content)]


def _short(edit: Edit) -> str:
    """Return the start of an edit's `find`, quoted for a message."""
    first, *more = (edit.find or "").strip().splitlines() or [""]
    return f"`{first[:100]}{' ...' if more or len(first) > 100 else ''}`"
