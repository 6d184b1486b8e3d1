"""A diff whose context has changed is merged, where the file that it was made for can be had."""

import pytest


def text(**changed):
    return "".join(f"{changed.get(f'n{n}', f'line {n}')}\n" for n in range(1, 21))


@pytest.fixture
def source(ws, repo):
    made = repo("app", {"a.txt": text()})
    ws.write("versions/fix.diff", made.diff({"a.txt": text(n10="ours")}))
    made.release = lambda **keys: ws.release(
        sources={"app": made.pin() | {"patches": [{"file": "fix.diff", **keys}]}}
    )
    return made


def forget_history(source):
    source.git("reset", source.git("commit-tree", "HEAD^{tree}", "-m", "All in one"))


def test_it_is_merged_and_another_machine_gets_the_same_tree(
    ws, source, elsewhere, monkeypatch, tmp_path
):
    old = source.head
    source.change({"a.txt": text(n8="theirs")})
    source.release()
    assert ws.check().about("app patch fix") == "ok: applied, by a three-way merge"
    assert ws.checkout() == {"a.txt": text(n8="theirs", n10="ours")}
    ws.run("lock", "r1")
    assert ws.lock()["sources"]["app"]["patches"][0]["made_on"] == [old]
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "empty-store"))
    ws.run("check", "r1", "--locked")
    elsewhere().run("check", "r1", "--locked", "--offline")


def test_a_diff_from_a_newer_commit_is_merged_into_an_older_one(ws, source):
    source.release()
    source.change({"a.txt": text(n8="newer")})
    ws.write("versions/fix.diff", source.diff({"a.txt": text(n8="newer", n10="ours")}))
    assert ws.checkout() == {"a.txt": text(n10="ours")}


def test_each_commit_of_a_diff_is_merged(ws, source):
    source.change({"a.txt": text(n10="one")})
    source.change({"a.txt": text(n10="two")})
    ws.write("versions/fix.diff", source.git("format-patch", "--stdout", "-2") + "\n")
    source.git("reset", "--hard", "HEAD~2")
    source.change({"a.txt": text(n8="theirs")})
    source.release()
    assert ws.checkout() == {"a.txt": text(n8="theirs", n10="two")}


@pytest.mark.parametrize(
    ("upstream", "state"),
    [({"n10": "theirs"}, "error: drifted"), ({"n8": "theirs", "n10": "ours"}, "ok: present")],
)
def test_a_merge_finds_a_conflict_or_the_change_itself(ws, source, upstream, state):
    source.change({"a.txt": text(**upstream)})
    source.release()
    assert ws.check(code=None).about("app patch fix").startswith(state)


def test_an_old_file_that_only_this_store_has_does_not_count(ws, source):
    source.release()
    ws.run("lock", "r1")
    source.change({"a.txt": text(n8="theirs")})
    forget_history(source)
    source.release()
    assert "drifted" in ws.check(code=1).about("app patch fix")


def test_a_diff_that_was_edited_is_not_merged_by_its_old_hash(ws, source):
    ws.write("versions/fix.diff", ws.read("versions/fix.diff").replace("-line 10", "-other"))
    source.change({"a.txt": text(n8="theirs")})
    source.release()
    assert "drifted" in ws.check(code=1).about("app patch fix")


def test_a_patch_that_is_obsolete_or_locked_as_skipped_stays_out(ws, source):
    old = source.head
    source.change({"a.txt": text(n8="theirs")})
    source.release(obsolete_when={"file": "a.txt", "contains": "theirs"})
    assert ws.check().about("app patch fix") == "ok: obsolete"
    forget_history(source)
    source.release(optional=True)
    ws.run("lock", "r1")
    source.git("reset", "--hard", old)
    assert "skipped" in ws.run("check", "r1", "--locked").out


BODY = "".join(f"    step_{n}()\n" for n in range(6))
LOAD = f"import os\n\n\ndef load():\n{BODY}"


@pytest.mark.parametrize(
    ("old", "ours", "theirs", "message"),
    [
        (
            LOAD,
            LOAD.replace("step_2", "ours"),
            LOAD.replace("load", "peek") + "\n\ndef load():\n" + BODY.replace("step_0", "theirs"),
            "in another function",
        ),
        (text(), text(n10="line 10\nadded"), text(n12="line 12\nadded"), "is there twice"),
        (
            text(),
            text().replace("line 10\n", ""),
            text(n8="theirs", n20="line 20\nline 10").replace("line 10\n", "", 1),
            "is still there",
        ),
    ],
    ids=["twin", "added elsewhere", "moved"],
)
def test_a_clean_merge_that_does_something_else_is_a_doubt(ws, source, old, ours, theirs, message):
    source.change({"a.py": old})
    ws.write("versions/fix.diff", source.diff({"a.py": ours}))
    source.change({"a.py": theirs})
    source.release()
    assert message in ws.check(code=1).about("app patch fix")
