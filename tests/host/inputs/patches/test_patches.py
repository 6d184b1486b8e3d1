import hashlib
import subprocess

import pytest

MODEL = "import os\n\n\ndef top_k(count):\n    return min(count, 62)\n"
FILES = {"pkg/model.py": MODEL, "pkg/other.py": "a = 1\nb = 1\n", "README": "hello\n"}
FIXED = MODEL.replace("62", "48")


@pytest.fixture
def app(repo):
    return repo(files=FILES)


@pytest.fixture
def patching(ws, app):
    return lambda *patches: ws.release(sources={"app": app.pin() | {"patches": list(patches)}})


def states(ws):
    ws.run("lock", "r1")
    return [patch["state"] for patch in ws.lock()["sources"]["app"]["patches"]]


def test_every_drifted_patch_shows_its_nearest_text(ws, patching):
    patching(
        ws.edits("gone", ("pkg/model.py", "return min(count, 64)", "return 1")),
        ws.edits("twice", ("pkg/other.py", " = 1", " = 2")),
        ws.edits("moved", ("lib/model.py", "a", "b")),
        ws.edits("fine", ("README", "hello", "bye")),
    )
    ran = ws.check(code=1)
    assert "pkg/model.py:5:\n    5 |     return min(count, 62)" in ran.about("app patch gone")
    assert "2 times, not 1: see line 1, 2" in ran.about("app patch twice")
    assert "the nearest is pkg/model.py" in ran.about("app patch moved")
    assert ran.about("app patch fine") == "ok: applied"


def test_a_diff_that_is_in_the_tree_changes_nothing(ws, app, patching):
    change = {"pkg/model.py": MODEL + "extra = 1\n"}
    ws.write("versions/fix.diff", app.diff(change))
    app.change(change)
    patching("fix.diff")
    assert states(ws) == ["present"]
    assert ws.checkout() == FILES | change


def test_a_whole_file_replaces_only_the_version_that_it_was_made_for(ws, app, patching):
    ws.write("versions/patches/model.py", FIXED)
    edit = {
        "file": "pkg/model.py",
        "with": "model.py",
        "was": hashlib.sha256(MODEL.encode()).hexdigest(),
    }
    patching(patch := ws.edits("whole", edit, {"file": "pkg/new.py", "with": "model.py"}))
    assert ws.checkout() == FILES | {"pkg/model.py": FIXED, "pkg/new.py": FIXED}
    app.change({"pkg/model.py": MODEL + "# newer\n"})
    patching(patch)
    assert f"was made for {edit['was']}" in ws.check(code=1).about("app patch whole")


def test_of_two_coupled_edits_neither_is_made_if_one_does_not_fit(ws, patching):
    patch = ws.edits("pair", ("README", "hello", "bye"), ("pkg/model.py", "absent", "x"))
    patching({"file": patch, "optional": True})
    assert states(ws) == ["skipped"]
    assert ws.checkout() == FILES
    assert "warning: skipped" in ws.check().about("app patch pair")


def test_a_script_that_changes_nothing_has_drifted_unless_it_can_tell(ws, patching):
    ws.write("versions/quiet.sh", "true\n")
    patching("quiet.sh")
    assert "the script changed nothing" in ws.check(code=1).about("app patch quiet")
    patching({"file": "quiet.sh", "present_when": {"file": "README", "contains": "hello"}})
    assert states(ws) == ["present"]


def test_a_script_that_changes_more_on_a_second_run_is_an_error_even_if_optional(ws, patching):
    ws.write("versions/grow.sh", "echo more >>README\n")
    patching({"file": "grow.sh", "optional": True})
    assert "a second run of the script changes README again" in ws.check(code=1).about(
        "app patch grow"
    )


def test_a_script_runs_in_a_copy_of_the_tree_with_only_its_own_env(ws, patching, monkeypatch):
    monkeypatch.setenv("LEAK", "leaked")
    script = (
        "import os, pathlib\n"
        "pathlib.Path(os.environ['TARGET']).write_text(os.environ.get('LEAK', 'a = 2'))\n"
    )
    ws.write("versions/fix.py", script.replace("\n", "\r\n"))
    ws.write("versions/remove.sh", "rm -f README\r\n")
    patching({"file": "fix.py", "env": {"TARGET": "pkg/other.py"}}, "remove.sh")
    assert ws.checkout() == {"pkg/model.py": MODEL, "pkg/other.py": "a = 2"}


def test_a_patch_that_leaves_python_unparsable_fails_at_that_line(ws, patching):
    patching(ws.edits("typo", ("pkg/model.py", "top_k(count):", "top_k(count)")))
    assert "pkg/model.py:4: does not parse" in ws.check(code=1).about("app syntax")


def test_obsolete_when_is_looked_at_only_if_the_patch_does_not_apply(ws, patching):
    condition = {"file": "README", "contains": "hello"}
    patching(
        ws.edits("fits", ("pkg/model.py", "62", "48"), obsolete_when=condition),
        ws.edits("old", ("pkg/model.py", "absent", "gone"), obsolete_when=condition),
    )
    assert states(ws) == ["applied", "obsolete"]


def test_an_edit_that_keeps_its_find_is_not_made_twice(ws, patching):
    patch = ws.edits("add", ("pkg/model.py", "import os\n", "import os\nimport re\n"))
    patching(patch, patch)
    assert states(ws) == ["applied", "present"]


def test_an_edit_fits_a_file_with_crlf(ws, app, patching):
    app.change({"README": "one\r\ntwo\r\n"})
    patching(ws.edits("lines", ("README", "one\ntwo", "1\n2")))
    assert ws.checkout()["README"] == "1\r\n2\r\n"


def unified(folder, old, new, *options):
    """What `diff -u` prints for the model under two names."""
    for name, content in ((old, MODEL), (new, FIXED)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return subprocess.run(
        ["diff", "-u", *options, old, new], cwd=folder, capture_output=True
    ).stdout


DIFFS = {
    "git diff": lambda app, _: app.diff({"pkg/model.py": FIXED}),
    "no prefix": lambda app, _: app.diff({"pkg/model.py": FIXED}, "diff", "--no-prefix", "HEAD~"),
    "format-patch": lambda app, _: app.diff(
        {"pkg/model.py": FIXED}, "format-patch", "--stdout", "-1"
    ),
    "CRLF": lambda app, _: app.diff({"pkg/model.py": FIXED}).replace(b"\n", b"\r\n"),
    "UTF-16": lambda app, _: (
        app.diff({"pkg/model.py": FIXED}).decode().replace("\n", "\r\n").encode("utf-16")
    ),
    "no last newline": lambda app, _: app.diff({"pkg/model.py": FIXED}).rstrip(),
    "diff -u of a backup": lambda _, tmp: unified(tmp, "pkg/model.py.orig", "pkg/model.py"),
    "diff -u of two trees": lambda _, tmp: unified(tmp, "old/pkg/model.py", "new/pkg/model.py"),
    "diff -u when installed": lambda _, tmp: unified(
        tmp, f"{tmp}/site/pkg/model.py.bak", f"{tmp}/site/pkg/model.py"
    ),
}


@pytest.mark.parametrize("make", DIFFS.values(), ids=DIFFS)
def test_a_diff_applies_as_people_have_it_though_its_lines_have_moved(
    ws, app, patching, tmp_path, make
):
    ws.write("versions/my fix.patch", make(app, tmp_path))
    app.change({"pkg/model.py": "# Licence\n" * 9 + MODEL})
    patching("my fix.patch", "my fix.patch")
    assert states(ws) == ["applied", "present"]
    assert ws.checkout()["pkg/model.py"] == "# Licence\n" * 9 + FIXED


def test_a_diff_can_change_the_list_of_files(ws, app, patching):
    change = {
        "README": None,
        "pkg/model.py": None,
        "pkg/renamed é.py": FIXED,
        "pkg/README": "new\n",
    }
    ws.write("versions/all.diff", app.diff(change))
    patching("all.diff", "all.diff")
    assert states(ws) == ["applied", "present"]
    assert ws.checkout() == {path: text for path, text in (FILES | change).items() if text}


def test_a_drifted_diff_shows_the_nearest_text(ws, app, patching):
    ws.write("versions/fix.diff", app.diff({"pkg/model.py": FIXED}))
    app.change({"pkg/model.py": MODEL.replace("62", "64")})
    patching("fix.diff")
    assert "5 |     return min(count, 64)" in ws.check(code=1).about("app patch fix")


def test_a_broken_diff_is_bad_input(ws, patching):
    ws.write("versions/fix.diff", "<html>Sign in</html>\n")
    patching("fix.diff")
    assert "cannot be read as a diff" in ws.check(code=2).about("app patch fix")


def test_a_patch_reaches_into_a_submodule(ws, app, repo, patching):
    lib = repo("lib", {"a.h": "#define N 1\n"})
    app.submodules["lib"] = (lib.url, lib.head)
    app.commit("add")
    patching(ws.edits("header", ("lib/a.h", "N 1", "N 2")))
    assert ws.checkout()["lib/a.h"] == "#define N 2\n"


def test_a_patch_can_be_refreshed_in_a_checkout(ws, app, patching, tmp_path):
    def git_diff(folder):
        return subprocess.check_output(["git", "diff"], cwd=folder)

    patching(first := ws.edits("first", ("README", "hello", "bye")))
    ws.run("checkout", "r1", "app", tmp_path / "new")
    (tmp_path / "new/pkg/model.py").write_text(FIXED)
    ws.write("versions/mine.diff", git_diff(tmp_path / "new"))
    patching(first, "mine.diff")

    ws.run("checkout", "r1", "app", tmp_path / "again", "--edit", "mine")
    (tmp_path / "again/README").write_text("bye now\n")
    ws.write("versions/mine.diff", git_diff(tmp_path / "again"))
    assert ws.checkout() == FILES | {"README": "bye now\n", "pkg/model.py": FIXED}
    assert "is not empty" in ws.run("checkout", "r1", "app", tmp_path / "again", code=2).err


def test_a_patch_that_cannot_be_read_prevents_a_checkout(ws, repo, tmp_path):
    ws.write("versions/empty.diff", b"")
    ws.release(sources={"app": repo().pin() | {"patches": ["empty.diff"]}})
    assert "cannot be read as a diff" in ws.run("checkout", "r1", "app", tmp_path / "o", code=2).err
    assert not (tmp_path / "o").exists()
