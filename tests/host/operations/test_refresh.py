"""A drifted patch is mended in one loop, and a release that extends another changes only itself."""

import pytest

from support.git import Repo


def text(**changed):
    return "".join(f"{changed.get(f'n{n}', f'value_{n} = {n}')}\n" for n in range(1, 41))


OURS = {"n5": "first = 1", "n20": "second = 2", "n35": "third = 3"}
THEIRS = {"n20": "value_20 = 'theirs'"}
MENDED = text(**OURS | {"n20": "both = 2"})


@pytest.fixture
def source(ws, repo):
    """r1 has a patch of three hunks. r2 extends it, at a commit where the second has drifted."""
    made = repo("app", {"a.py": text(), "b.py": "b = 0\n"})
    ws.write("versions/p/fix.diff", b"Why it is needed.\n\n" + made.diff({"a.py": text(**OURS)}))
    made.old = made.pin()
    made.parent = lambda *patches: ws.release(sources={"app": made.old | {"patches": [*patches]}})
    made.parent("p/fix.diff")
    made.change({"a.py": text(**THEIRS)})
    made.child = lambda *patches: ws.release(
        "r2", extends="versions/r1", sources={"app": made.pin() | {"patches": [*patches]}}
    )
    made.child()
    return made


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


def patches_of(ws, release):
    ws.run("lock", release)
    return [(p["name"], p["state"]) for p in ws.lock(release)["sources"]["app"]["patches"]]


@pytest.mark.parametrize("kind", ["git diff", "diff -u", "edit list"])
def test_a_checkout_has_all_that_fits_and_markers_for_the_rest(ws, source, work, kind):
    if kind == "diff -u":
        ws.write("versions/p/fix.diff", "--- " + ws.read("versions/p/fix.diff").split("--- ", 1)[1])
    elif kind == "edit list":
        edits = (("a.py", f"value_{n[1:]} = {n[1:]}\n", f"{new}\n") for n, new in OURS.items())
        source.parent(ws.edits("fix", *edits))
    assert ws.run("checkout", "r2", "app", work, "--edit", "fix", "--json").json["conflicts"] == [
        "a.py"
    ]
    conflict = (
        "<<<<<<< the tree\nvalue_20 = 'theirs'\n||||||| what the patch expects\nvalue_20 = 20\n"
        "=======\nsecond = 2\n>>>>>>> the patch"
    )
    assert (work / "a.py").read_text() == text(**OURS | {"n20": conflict})
    assert "unresolved conflicts in a.py" in ws.run("refresh", work, code=1).err
    (work / "a.py").write_text(MENDED)
    ws.run("refresh", work)
    assert patches_of(ws, "r2") == [("fix", "applied")]


@pytest.mark.parametrize("entry", ["p/fix.diff", "p"])
def test_following_the_advice_leaves_the_parent_as_it_is(ws, source, work, entry):
    source.parent(entry, ws.edits("later", ("a.py", "third = 3", "third = 4")))
    ws.run("lock", "r1")
    said = ws.run("check", "r2", code=1).out
    assert "imgbuild checkout r2 app DIR --edit fix" in said and "imgbuild refresh DIR" in said
    before = ws.files()
    ws.run("checkout", "r2", "app", work, "--edit", "fix")
    (work / "a.py").write_text(MENDED)
    written = ws.run("refresh", work, "--json").json["written"]
    assert written == ["versions/r2.patches/fix.diff", "versions/r2.yaml"]
    assert {name for name, content in ws.files().items() if before.get(name) != content} == {
        *written
    }
    assert ws.read(written[0]).startswith("Why it is needed.\n")
    assert patches_of(ws, "r2") == [("fix", "applied"), ("later", "applied")]
    ws.run("check", "r1", "--locked")

    (work / "new.py").write_text("new = 1\n")
    assert ws.run("refresh", work, "--json").json["written"] == written[:1]
    ws.run("checkout", "r2", "app", work.with_name("result"))
    assert (work.with_name("result") / "new.py").exists()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_releases_own_patch_is_rewritten_unless_another_lists_it(ws, source, work, is_shared):
    (ws.root / "versions/r2.yaml").unlink()
    if is_shared:
        ws.write("versions/other.yaml", ws.read("versions/r1.yaml"))
    ws.run("bump", "r1", "app", "main", code=1)
    ws.run("checkout", "r1", "app", work, "--edit", "fix")
    (work / "a.py").write_text(MENDED)
    ws.run("refresh", work)
    assert ("both" in ws.read("versions/p/fix.diff")) != is_shared
    assert ws.checkout()["a.py"] == MENDED


def test_a_refresh_that_would_reach_a_release_with_its_own_pin_is_refused(ws, source, work):
    ws.run("checkout", "r1", "app", work, "--edit", "fix")
    (work / "b.py").write_text("b = 1\n")
    before = ws.files()
    assert "r2 extends versions/r1.yaml" in ws.run("refresh", work, code=1).err
    assert ws.files() == before


def test_the_change_of_a_missing_file_is_not_lost(ws, source, work):
    source.change({"a.py": None, ".gitignore": "*.rej\n"})
    source.child()
    ws.run("checkout", "r2", "app", work, "--edit", "fix")
    assert "+second = 2" in (work / "a.py.rej").read_text()
    assert "a.py.rej" in ws.run("refresh", work, code=1).err
    (work / "a.py.rej").unlink()
    assert "has no changes" in ws.run("refresh", work, code=1).err


def test_two_patches_are_mended_side_by_side(ws, source, work):
    source.child(ws.edits("second", ("b.py", "b = 9", "b = 1")))
    other = work.with_name("other")
    ws.run("checkout", "r2", "app", work, "--edit", "fix")
    ws.run("checkout", "r2", "app", other, "--edit", "second")
    (work / "a.py").write_text(MENDED)
    (other / "b.py").write_text("b = 1\n")
    ws.run("refresh", work)
    assert ws.run("refresh", other, "--json").json["files"] == ["b.py"]
    assert patches_of(ws, "r2") == [("fix", "applied"), ("second", "applied")]


def test_a_patch_that_was_edited_since_the_checkout_is_not_overwritten(ws, source, work):
    ws.run("checkout", "r1", "app", work, "--edit", "fix")
    ws.write("versions/p/fix.diff", "More words.\n" + ws.read("versions/p/fix.diff"))
    assert "has changed since" in ws.run("refresh", work, code=1).err
    assert "not checked out to edit" in ws.run("refresh", ws.root, code=2).err


@pytest.mark.parametrize("entry", [{"replace": "idle"}, {"file": "p/idle.sh"}], ids=str)
def test_a_child_gives_an_inherited_script_a_key(ws, source, entry):
    ws.write("versions/p/idle.sh", "true")
    source.parent({"file": "p/idle.sh", "args": ["x"]}, ws.edits("last", ("b.py", "0", "1")))
    assert "{replace: idle, may_skip: true}" in ws.run("check", "r2", code=1).out
    source.child(entry | {"may_skip": True})
    assert patches_of(ws, "r2") == [("idle", "skipped"), ("last", "applied")]


def test_an_inherited_script_with_other_arguments_runs_twice(ws, source):
    ws.write("versions/p/make.sh", 'touch "$1"')
    source.parent({"file": "p/make.sh", "args": ["x"]})
    source.child({"file": "p/make.sh", "args": ["y"], "may_skip": True})
    assert patches_of(ws, "r2") == [("make", "applied")] * 2


def test_a_replacement_keeps_the_conditions_unless_it_removes_them(ws, source):
    source.parent(
        {"file": "p/fix.diff", "strip": 1, "only_when": {"file": "b.py", "contains": "x"}}
    )
    new = ws.edits("new", ("b.py", "0", "1"))
    source.child({"replace": "fix", "file": new})
    assert patches_of(ws, "r2") == [("new", "skipped")]
    source.child({"replace": "fix", "file": new, "only_when": None})
    assert patches_of(ws, "r2") == [("new", "applied")]
    source.child({"replace": "fxi", "file": new})
    assert "Did you mean 'fix'?" in ws.run("check", "r2", code=2).err


def test_a_diff_that_was_saved_with_its_conflicts_is_refused(ws, source, work):
    source.change({"notes.txt": "theirs\n"})
    source.child({"drop": "fix"}, ws.edits("notes", ("notes.txt", "old", "ours")))
    ws.run("checkout", "r2", "app", work, "--edit", "notes")
    ws.write("versions/notes.diff", Repo(work).git("diff") + "\n")
    source.child({"drop": "fix"}, "notes.diff")
    assert "notes.txt has conflict markers" in ws.run("check", "r2", code=1).out


def test_a_patch_that_is_skipped_keeps_its_hunks(ws, source, work):
    (ws.root / "versions/r2.yaml").unlink()
    source.parent({"file": "p/fix.diff", "only_when": {"file": "b.py", "contains": "absent"}})
    ws.run("checkout", "r1", "app", work, "--edit", "fix")
    (work / "b.py").write_text('"""\nExample\n=======\n"""\n')
    (work / ".gitignore").write_text("*.json\n")
    (work / "tuned.json").write_text("{}")
    result = ws.run("refresh", work, "--json").json
    assert (result["files"], result["ignored"]) == ([".gitignore", "a.py", "b.py"], ["tuned.json"])


def test_a_folder_of_another_pin_is_not_written_back(ws, source, work):
    ws.run("checkout", "r2", "app", work, "--edit", "fix")
    (work / "a.py").write_text(MENDED)
    source.change({"b.py": "b = 5\n"})
    source.child()
    assert "the tree before the patch has changed" in ws.run("refresh", work, code=1).err


@pytest.mark.parametrize("name", ["p/fix.diff", "p/fix"])
def test_patches_of_one_name_are_told_apart_by_their_paths(ws, source, work, name):
    source.child(ws.edits("fix", ("b.py", "0", "1")))
    assert "could be" in ws.run("checkout", "r2", "app", work, "--edit", "fix", code=2).err
    ws.run("checkout", "r2", "app", work, "--edit", name)
    (work / "a.py").write_text(MENDED)
    ws.run("refresh", work)
    assert patches_of(ws, "r2") == [("fix", "applied")] * 2
