"""Every line of a diff is applied where it belongs, or the diff is refused."""

import subprocess

import pytest

from imgbuild.core.errors import BadInput
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.series import Target, apply_one
from imgbuild.recipe.patch import Patch, read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

TEXT = "".join(f"line {number}\n" for number in range(1, 21))
FILES = {"pkg/a.txt": TEXT, "README": "hello\n"}
HEADER = "--- a/pkg/a.txt\n+++ b/pkg/a.txt\n"
HUNK = "@@ -2,3 +2,3 @@\n line 2\n-line 3\n+three\n line 4\n"
FIXED = {"pkg/a.txt": TEXT.replace("line 3\n", "three\n")}
NO_CONTEXT = ("diff", "-U0", "HEAD~")


@pytest.fixture
def app(repo):
    return repo(files=FILES)


@pytest.fixture
def patching(ws, app):
    def write(content, times=1, **keys):
        ws.write("versions/fix.diff", content)
        patches = [{"file": "fix.diff", **keys} for _ in range(times)]
        ws.release(sources={"app": app.pin() | {"patches": patches}})

    return write


def states(ws):
    ws.run("lock", "r1")
    return [patch["state"] for patch in ws.lock()["sources"]["app"]["patches"]]


def without_hashes(diff):
    return diff[diff.index(b"--- ") :]


REFUSED = {
    "an added line beyond the count": (HEADER + HUNK + "+lost\n", "8: this line is beyond"),
    "a removed line beyond the count": (HEADER + HUNK + " line 5\n-line 6\n", "9: this line is"),
    "a line after a blank one": (HEADER + HUNK + "\n+lost\n", "9: this line is beyond"),
    "a line before the next file": (HEADER + HUNK + "+x\n" + HEADER + HUNK, "8: this line is"),
    "a line before a signature": (HEADER + HUNK + "+x\n-- \n2.39.5\n", "8: this line is"),
    "too few lines": (HEADER + HUNK.replace(",3", ",5"), "3: the hunk has 3 old and 3 new"),
    "too many of one side": (HEADER + HUNK.replace("+three", "+3\n+3\n+3"), "3: the hunk has"),
    "text between hunks": (HEADER + HUNK + "and also:\n" + HUNK, "9: this hunk follows neither"),
    "a hunk without numbers": (HEADER + HUNK + "@@\n-line 9\n", "8: expected a hunk header"),
    "a file without hunks": (HEADER + "@@ ... @@\n-x\n" + HEADER + HUNK, "3: expected a hunk"),
    "a cut-off file": (HEADER + HUNK + "diff --git a/README b/README\n", "8: the changes to b/"),
    "a file that diff -r left out": ("Only in b/pkg: new.py\n" + HEADER + HUNK, "1: the diff does"),
    "a binary file of diff -r": (
        HEADER + HUNK + "Binary files a/x.png and b/x.png differ\n",
        "8: the diff does not hold this change: Binary files a/x.png",
    ),
    "a context diff": (
        "*** a/README\n--- b/README\n***************\n*** 1 ****\n! hello\n" + HEADER + HUNK,
        "4: this part is not a unified diff",
    ),
    "a submodule": (
        "diff --git a/lib b/lib\nnew file mode 160000\n--- /dev/null\n+++ b/lib\n"
        f"@@ -0,0 +1 @@\n+Subproject commit {'1' * 40}\n",
        "1: a diff cannot pin the submodule b/lib",
    ),
    "a new file under an unknown folder": (
        "--- /dev/null\n+++ new/pkg/b.txt\n@@ -0,0 +1 @@\n+b\n",
        "1: cannot tell where new/pkg/b.txt belongs",
    ),
    "a deletion from a larger repository": (
        "--- a/python/README\n+++ /dev/null\n@@ -1 +0,0 @@\n-hello\n",
        "1: cannot tell where a/python/README belongs",
    ),
    "a file outside the tree": (
        HEADER.replace("/pkg", "/python/pkg")
        + HUNK
        + "--- /dev/null\n+++ b/docs/x\n@@ -0,0 +1 @@\n+x\n",
        "8: b/python/pkg/a.txt and b/docs/x are not in the same tree",
    ),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_diff_that_would_lose_a_change_is_refused_by_line(ws, patching, content, message):
    patching(content, optional=True)
    assert f"versions/fix.diff:{message}" in ws.check(code=2).about("app patch fix")


def test_a_leftover_that_diff_mentions_is_no_part_of_the_change(ws, patching):
    patching("Only in b/pkg: __pycache__\n" + HEADER + HUNK)
    assert ws.check().about("app patch fix") == "ok: applied"


@pytest.mark.parametrize("space", ["  ", " \t", "\r"])
def test_spaces_after_the_paths_do_not_matter(ws, app, patching, space):
    change = FIXED | {"README": None, "READ ME": "hello\n", "pkg/new file": "x\n"}
    headers = ("diff ", "--- ", "+++ ", "index ", "rename ", "new file")
    lines = app.diff(change).decode().splitlines()
    patching("".join(f"{line}{space if line.startswith(headers) else ''}\n" for line in lines))
    assert ws.checkout() == {path: text for path, text in change.items() if text}


def test_spaces_after_the_paths_of_a_plain_diff_do_not_matter(ws, patching):
    patching(HEADER.replace("\n", "  \n") + HUNK)
    assert ws.checkout() == FILES | FIXED


def test_a_binary_file_without_its_content_is_named(ws, app, patching):
    patching(app.diff(FIXED | {"logo.png": b"\0\1"}))
    assert "is missing the binary file b/logo.png" in ws.check(code=2).about("app patch fix")


def test_a_binary_file_with_its_content_is_added(ws, app, patching):
    change = FIXED | {"logo.png": "\0\1", "z.png": "\0\2"}
    patching(app.diff(change, "format-patch", "--stdout", "-1"), times=2)
    assert states(ws) == ["applied", "present"]
    assert ws.checkout() == FILES | change


@pytest.mark.parametrize("upstream", [{}, FIXED], ids=["alone", "beside a change that is there"])
def test_a_change_of_mode_is_applied(ws, app, patching, tmp_path, upstream):
    if upstream:
        app.change(upstream)
    mode = "diff --git a/pkg/a.txt b/pkg/a.txt\nold mode 100644\nnew mode 100755\n"
    patching(mode + (HEADER + HUNK if upstream else ""), times=2)
    assert states(ws) == ["applied", "present"]
    ws.run("checkout", "r1", "app", tmp_path / "out")
    assert (tmp_path / "out/pkg/a.txt").stat().st_mode & 0o100


@pytest.mark.parametrize(
    "command", [("format-patch", "--stdout", "-3"), ("log", "-p", "--reverse", "--format=", "-3")]
)
def test_each_commit_applies_to_the_result_of_the_one_before(ws, app, patching, command):
    start = app.head
    app.change(FIXED | {"scratch": "x\n"}, "first\n\n- a list\n+ of things\n@@ here")
    app.change({"pkg/a.txt": None, "pkg/b.txt": FIXED["pkg/a.txt"]}, "second\n\n- more")
    app.change({"scratch": None})
    series = subprocess.check_output(["git", *command, "-M"], cwd=app.path)
    app.git("reset", "--quiet", "--hard", start)
    patching(series, times=2)
    assert states(ws) == ["applied", "present"]
    assert ws.checkout() == {"README": "hello\n", "pkg/b.txt": FIXED["pkg/a.txt"]}


CHANGES = {
    "a replacement": FIXED["pkg/a.txt"],
    "an insertion": TEXT.replace("line 5\n", "line 5\nnew\n"),
    "an insertion at the top": "new\n" + TEXT,
    "a deletion": TEXT.replace("line 5\n", ""),
    "all three": "new\n" + FIXED["pkg/a.txt"].replace("line 9\n", "").rstrip(),
}


@pytest.mark.parametrize("text", CHANGES.values(), ids=CHANGES)
def test_a_diff_without_context_is_applied_once(ws, app, patching, text):
    patching(app.diff({"pkg/a.txt": text}, *NO_CONTEXT), times=2)
    assert states(ws) == ["applied", "present"]
    assert ws.checkout()["pkg/a.txt"] == text


@pytest.mark.parametrize("change", ["an insertion", "all three"])
@pytest.mark.parametrize("upstream", [TEXT, "top\nnew\n" + TEXT], ids=["same", "has such a line"])
def test_an_insertion_with_neither_context_nor_hashes_is_refused(
    ws, app, patching, change, upstream
):
    diff = without_hashes(app.diff({"pkg/a.txt": CHANGES[change]}, *NO_CONTEXT))
    app.change({"pkg/a.txt": upstream, "README": "later\n"})
    patching(diff, optional=True)
    assert "adds lines and has no context" in ws.check(code=1).about("app patch fix")


def test_a_hunk_with_context_only_between_its_changes_is_applied(ws, app, patching):
    text = FIXED["pkg/a.txt"].replace("line 5\n", "five\n")
    patching(app.diff({"pkg/a.txt": text}, *NO_CONTEXT, "--inter-hunk-context=3"))
    assert ws.checkout()["pkg/a.txt"] == text


@pytest.mark.parametrize("make", [bytes, without_hashes])
def test_a_replacement_without_context_follows_its_only_match(ws, app, patching, make):
    app.change({"pkg/a.txt": TEXT + "limit = 62\n"})
    diff = make(app.diff({"pkg/a.txt": TEXT + "limit = 48\n"}, *NO_CONTEXT))
    app.change({"pkg/a.txt": f"top\n{TEXT}limit = 62\n"})
    patching(diff, times=2)
    assert states(ws) == ["applied", "present"]
    assert ws.checkout()["pkg/a.txt"] == f"top\n{TEXT}limit = 48\n"


@pytest.mark.parametrize(
    ("change", "upstream", "message"),
    [
        ("a replacement", "line 2\nline 3\n" + TEXT, "fits at lines 2, 5"),
        ("an insertion", "top\n" + TEXT, "the file has changed since the diff was made"),
        ("a deletion", TEXT.replace("line 5", "line five"), "does not fit"),
    ],
)
def test_a_hunk_without_context_is_not_placed_by_guess(
    ws, app, patching, change, upstream, message
):
    diff = app.diff({"pkg/a.txt": CHANGES[change]}, *NO_CONTEXT)
    app.change({"pkg/a.txt": upstream})
    app.git("reset", app.git("commit-tree", "HEAD^{tree}", "-m", "No old file to merge with"))
    patching(diff)
    assert message in ws.check(code=1).about("app patch fix")


@pytest.mark.parametrize(
    ("hunk", "cause"),
    [
        (HUNK.replace("line 2\n", "line 2\r\n"), "differs only in spaces or line ends"),
        ("@@ -2,2 +2,2 @@\n line 2\n-line 3\n+three\n", "must be at the end of the file"),
        (HUNK.replace("2,3", "1,3"), "must be at the top of the file"),
    ],
)
def test_a_misfit_that_cannot_be_seen_is_explained(ws, patching, hunk, cause):
    patching(HEADER + hunk)
    assert cause in ws.check(code=1).about("app patch fix")


def test_a_new_folder_that_may_be_a_prefix_needs_strip(ws, patching):
    patching(adding("tools/run"))
    assert "'strip: 0' for tools/run or 'strip: 1' for run" in ws.check(code=2).about(
        "app patch fix"
    )
    patching(adding("tools/run"), strip=0)
    assert ws.checkout() == FILES | {"tools/run": "new\n"}


def test_a_diff_that_fits_both_ways_is_not_taken_for_present(ws, app, patching):
    app.change({"pkg/a.txt": "x\n" * 9})
    patching(HEADER + "@@ -2,2 +2,3 @@\n x\n+x\n x\n")
    assert "fits as well in reverse" in ws.check(code=1).about("app patch fix")


@pytest.fixture
def overlaid(ws):
    """The paths of the installed package `eng` after a diff."""

    def apply(diff, *paths):
        ws.write("p.diff", diff)
        tree = Tree(Objects(Store()), {}).with_files(dict.fromkeys(paths, b"x\n"))
        file = read_patch(Workspace(ws.root), Patch(file="p.diff"))
        return set(apply_one(tree, file, Target(None, "eng", is_installed=True))[0].entries)

    return apply


def adding(path):
    return f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n"


@pytest.mark.parametrize("top", ["b/eng", "b/python/eng", "eng", "/opt/site-packages/eng", "b"])
@pytest.mark.parametrize("path", ["models/new.py", "fresh/new.py", "new.py"])
def test_a_file_that_an_overlay_adds_lands_where_it_imports(overlaid, top, path):
    assert overlaid(adding(f"{top}/{path}"), "models/old.py") == {"models/old.py", path}


def test_an_overlay_deletes_by_a_path_from_above_the_package(overlaid):
    diff = "--- a/eng/old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"
    assert overlaid(diff, "old.py", "kept.py") == {"kept.py"}


def test_an_overlay_cannot_delete_a_compiled_file(app, overlaid):
    app.change({"eng/_C.so": b"\0\1"})
    with pytest.raises(BadInput, match=r"p\.diff:1: _C\.so would stay"):
        overlaid(app.diff({"eng/_C.so": None}, "diff", "--binary", "HEAD~"))


def test_an_overlay_renames_by_a_path_from_above_the_package(overlaid):
    diff = "diff --git a/eng/a.py b/eng/b.py\nrename from eng/a.py\nrename to eng/b.py\n"
    assert overlaid(diff, "a.py") == {"b.py"}


def test_a_package_with_a_folder_of_its_own_name_needs_strip(overlaid):
    with pytest.raises(BadInput, match=r"cannot tell where b/eng/new\.py belongs"):
        overlaid(adding("b/eng/new.py"), "eng/old.py")


def test_a_file_from_outside_the_package_is_not_put_into_it(overlaid):
    with pytest.raises(BadInput, match="are not in the same tree"):
        overlaid(adding("b/tests/test_new.py") + adding("b/eng/new.py"), "old.py")
