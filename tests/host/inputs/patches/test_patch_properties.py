"""For every kind of patch: applied to its own result it changes nothing, and says so if it can."""

import difflib
import hashlib

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from imgbuild.core.errors import BadInput
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.series import Target, apply_one
from imgbuild.inputs.patches.unified import read
from imgbuild.recipe.patch import Condition, Patch, read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

# So few different lines that a file is full of near twins.
lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "-- d\n", "\n"]), min_size=1, max_size=14)


@pytest.fixture
def twice(ws):
    """The file after a patch, and the patch's state on that result, which it must leave alone."""
    objects = Objects(Store())

    def apply(before, name, content, **options):
        ws.write(name, content)
        file = read_patch(Workspace(ws.root), Patch(file=name, **options))
        target = Target.on_host(Workspace(file.path.parent))
        first = apply_one(Tree(objects, {}).with_files({"f": before.encode()}), file, target)
        second = apply_one(first.tree, file, target)
        assert second.tree.hash == first.tree.hash
        return first.tree.read("f").decode(), first.state, second.state

    return apply


def unified(before, after, context):
    return "".join(difflib.unified_diff(before, after, "a/f", "b/f", n=context)).encode()


@settings(max_examples=60)
@given(lines, lines)
def test_a_diff(twice, before, after):
    assume(before != after)
    result, first, second = twice("".join(before), "p.diff", with_hashes(before, after, 3))
    assert (result, first, second) == ("".join(after), "applied", "present")


@settings(max_examples=150)
@given(lines, st.data())
def test_an_edit(twice, before, data):
    text = "".join(before)
    start = data.draw(st.integers(0, len(text) - 1))
    find = text[start : start + data.draw(st.integers(1, 8))]
    replace = data.draw(st.sampled_from([f"{find}new", f"new{find}", "new", find[1:], "a\n"]))
    assume(replace != find)
    edit = {"file": "f", "find": find, "replace": replace, "count": text.count(find)}
    try:
        result, first, second = twice(text, "p.yaml", {"edits": [edit]})
    except BadInput as refusal:
        assume("would change its own result again" not in refusal.message)
        raise
    if "new" in replace:
        assert (result, first, second) == (text.replace(find, replace), "applied", "present")


@settings(max_examples=15)
@given(lines, lines)
def test_a_whole_file(twice, ws, before, after):
    assume(before != after)
    ws.write("whole", "".join(after).encode())
    edit = {
        "file": "f",
        "with": "whole",
        "was": hashlib.sha256("".join(before).encode()).hexdigest(),
    }
    assert twice("".join(before), "p.yaml", {"edits": [edit]}) == (
        "".join(after),
        "applied",
        "present",
    )


@settings(max_examples=15)
@given(lines, st.booleans())
def test_a_script(twice, before, can_tell):
    text = "".join(before) + "a\n"
    condition = Condition(file="f", contains="new") if can_tell else None
    outcome = twice(text, "p.sh", "sed -i s/a/new/ f\n", present_when=condition)
    assert outcome == (text.replace("a", "new"), "applied", "present" if can_tell else "drifted")


@settings(max_examples=60)
@given(lines, lines)
def test_a_diff_without_context(twice, before, after):
    assume(before != after)
    outcome = twice("".join(before), "p.diff", with_hashes(before, after, 0))
    assert outcome == ("".join(after), "applied", "present")


def with_hashes(before, after, context):
    """A diff as git writes it."""
    texts = ["".join(side).encode() for side in (before, after)]
    old, new = (hashlib.sha1(b"blob %d\0%b" % (len(text), text)).hexdigest() for text in texts)
    return f"diff --git a/f b/f\nindex {old}..{new} 100644\n".encode() + unified(
        before, after, context
    )


@given(lines, lines, st.integers(0, 3))
def test_the_diff_reader_finds_the_text_that_each_hunk_expects(before, after, context):
    assume(before != after)
    (file,) = read(unified(before, after, context), "p").files
    assert (file.old, file.new) == ("a/f", "b/f")
    for hunk in file.hunks:
        for side, text in ((hunk.old, before), (hunk.new, after)):
            assert b"".join(side.lines).decode() == "".join(text[side.start :][: len(side.lines)])


PIECES = [b"--- a", b'+++ "b\\303', b"@@ -1 +0,0 @@", b"@@ -", b"+", b"-", b" ", b"\\ "]
PIECES += [b"diff --git a", b"new mode 100755", b"GIT binary patch", b"--- /dev/null"]


@given(st.lists(st.sampled_from(PIECES)))
def test_any_lines_are_read_as_a_diff_or_refused_by_name(pieces):
    try:
        files = read(b"\n".join(pieces), "p.diff").files
    except BadInput as error:
        assert error.message.startswith("p.diff")  # noqa: PT017
    else:
        assert all(file.target for file in files)
