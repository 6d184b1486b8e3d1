"""For every kind of patch: applied to its own result it changes nothing, and says so if it can."""

import difflib
import hashlib

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from imgbuild.errors import BadInput
from imgbuild.recipe.patch import Condition, Patch, read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.sources.objects import Objects
from imgbuild.sources.patches import diff
from imgbuild.sources.patches.series import apply_one
from imgbuild.sources.tree import Tree
from imgbuild.store.files import Store

# So few different lines that a file is full of near twins.
lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "-- d\n", "\n"]), min_size=1, max_size=14)


@pytest.fixture
def twice(ws):
    """The file after a patch, and the patch's state on that result, which it must leave alone."""
    objects = Objects(Store())

    def apply(before, name, content, **options):
        ws.write(name, content)
        file = read_patch(Workspace(ws.root), Patch(file=name, **options))
        once, first, _ = apply_one(Tree(objects, {}).with_files({"f": before.encode()}), file)
        again, second, _ = apply_one(once, file)
        assert again.hash == once.hash
        return once.read("f").decode(), first, second

    return apply


def unified(before, after, context=3):
    return "".join(difflib.unified_diff(before, after, "a/f", "b/f", n=context)).encode()


@settings(max_examples=60)
@given(lines, lines)
def test_a_diff(twice, before, after):
    assume(before != after)
    result, first, second = twice("".join(before), "p.diff", unified(before, after))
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


@given(lines, lines, st.integers(0, 3))
def test_the_diff_reader_finds_the_text_that_each_hunk_expects(before, after, context):
    files = diff.read(unified(before, after, context))
    assert [(file.old, file.new) for file in files] == [("a/f", "b/f")] * (before != after)
    for line, expected in files[0].hunks.items() if files else ():
        assert "".join(before[line - 1 :]).encode().startswith(expected)


@given(
    st.lists(
        st.sampled_from([b"--- a", b'+++ "b\\303', b"@@ -1,3 +0,0 @@", b"@@ -", b"+", b" ", b"\\"])
    )
)
def test_the_diff_reader_takes_any_lines(pieces):
    assert len(diff.read(b"\n".join(pieces))) <= pieces.count(b"--- a")
