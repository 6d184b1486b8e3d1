import pytest

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.client import Engine
from imgbuild.operations.bump import move
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import projects

RELEASE = """\
# The head comment.
name: localhost/test
base: {base}

python: {{version: "3.11"}}   # odd spacing
sources:
  app:
    url: {url}
    commit: '{commit}'  # why this commit
    tree:   {tree}
    patches: [patches/fix.yaml]

    build: {{with: wheel}}
# The end.
"""


@pytest.fixture
def source(ws, app):
    made = app(projects.NATIVE)
    ws.edits("fix", ("app/model.py", "x = 1", "x = 2"))
    made.text = lambda: RELEASE.format(base=ws.defaults["base"], **made.pin())
    ws.write("versions/r1.yaml", made.text())
    ws.run("lock", "r1")
    return made


def test_bump_rewrites_the_pin_alone(ws, source, index):
    index.wheel("six", "1.0")
    source.change({"pyproject.toml": projects.requiring("six")}, "Need six")
    ws.run("bump", "r1", "app", "main")
    assert ws.read("versions/r1.yaml") == source.text()


def test_bump_relocks_what_follows_from_the_pin(ws, source, index):
    index.wheel("six", "1.0")
    source.change(
        {"pyproject.toml": projects.requiring("six"), "app/model.py": "x = 2\n"}, "Need six"
    )
    said = ws.run("bump", "r1", "app", "main").out
    for expected in (
        "Gains 1 commit:",
        "Need six",
        "python six: added (1.0)",
        "Dropped the patch fix of app, which has landed.",
        "To compile: app.",
    ):
        assert expected in said
    ws.run("check", "r1", "--locked")


def test_a_bump_that_only_edits_hidden_files_says_that_nothing_is_compiled(ws, source):
    source.change({"app/old.py": ""})
    ws.write("build/split.yaml", {"extends": "build/wheel", "not_native": ["/app/**"]})
    ws.release("r2", extends="versions/r1", sources={"app": {"build": "split"}})
    assert ws.run("bump", "r2", "app", source.head, "--json").json["compile"] == ["app"]
    commit = source.change({"app/old.py": "x = 1"})
    assert ws.run("bump", "r2", "app", commit[:9], "--json").json["compile"] == []
    assert ws.lock("r2")["sources"]["app"]["commit"] == commit


def test_a_bump_to_a_diverged_line_counts_what_it_loses(ws, source):
    side = source.aside("refs/heads/side", {"one": "1"})
    source.change({"two": "2"})
    source.change({"three": "3"})
    ws.run("bump", "r1", "app", "main")
    said = ws.run("bump", "r1", "app", side, "--dry-run").out
    assert "Gains 1 commit:" in said and "Loses 2 commits:" in said and "Wrote nothing" in said


def test_a_dry_run_writes_nothing(ws, source):
    side = source.aside("refs/heads/side", {"one": "1"})
    source.change({"two": "2"})
    source.change({"three": "3"})
    ws.run("bump", "r1", "app", "main")
    before = ws.read("versions/r1.yaml"), ws.lock()
    ws.run("bump", "r1", "app", side, "--dry-run")
    assert (ws.read("versions/r1.yaml"), ws.lock()) == before


def test_a_bump_that_makes_a_patch_drift_keeps_the_old_lock(ws, source):
    lock = ws.lock()
    source.change({"app/model.py": "y = 1\n"})
    ran = ws.run("bump", "r1", "app", "main", code=1)
    assert "drifted" in ran.out and "imgbuild lock r1" in ran.out
    assert (ws.read("versions/r1.yaml"), ws.lock()) == (source.text(), lock)


def test_pr_pins_a_request_at_its_latest_head(ws, source):
    for number in (5, 6, 5):
        head = source.pull_request(number, {f"pr{number}": source.git("for-each-ref")})
        ws.run("bump", "r1", "app", "--pr", number)
        assert f"{{pr: {number}, commit: {head}}}" in ws.read("versions/r1.yaml")
    assert [merge["ref"] for merge in ws.lock()["sources"]["app"]["merges"]] == [
        "refs/pull/5/head",
        "refs/pull/6/head",
    ]


@pytest.mark.parametrize("release", ["r1", "r2"])
def test_every_request_that_is_named_is_merged(ws, source, release):
    ws.write("versions/r2.yaml", "extends: versions/r1\n")
    for number in (5, 6):
        source.pull_request(number, {f"pr{number}": ""})
    ws.run("bump", release, "app", "--pr", 6, "--pr", 5, "--pr", 6)
    merges = ws.lock(release)["sources"]["app"]["merges"]
    assert [merge["ref"] for merge in merges] == ["refs/pull/6/head", "refs/pull/5/head"]


def test_an_inherited_pin_is_moved_only_in_the_release(ws, source):
    parent = ws.read("versions/r1.yaml")
    ws.write("versions/r2.yaml", "extends: versions/r1\r\n# mine\r\n".encode("utf-16"))
    source.change({"app/new.py": ""})
    ws.run("bump", "r2", "app", "main")
    assert ws.lock("r2")["sources"]["app"]["tree"] == source.pin()["tree"]
    assert ws.read("versions/r1.yaml") == parent
    assert "\r\n# mine\r\n" in (ws.root / "versions/r2.yaml").read_bytes().decode()


def test_the_expected_pins_of_cmake_dependencies_move_with_their_source(ws, repo):
    lib = repo("lib")
    cmake = f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {lib.head})"
    app = repo(files={"CMakeLists.txt": cmake})
    old = lib.head
    deps = {"lib": {"commit": old, "tree": lib.pin()["tree"]}}
    ws.release(sources={"app": app.pin() | {"cmake": {}, "deps": deps}})
    new = lib.change({"README": "newer"})
    app.change({"CMakeLists.txt": (app.path / "CMakeLists.txt").read_text().replace(old, new)})
    assert f"source app/lib: {old[:12]} -> {new[:12]}" in ws.run("bump", "r1", "app", "main").out
    assert new in ws.read("versions/r1.yaml")
    ws.run("check", "r1", "--locked")


def save_while_resolving(ws, monkeypatch, times):
    """An editor that adds a line to the release each time that the bump is under way."""
    resolve = move.resolve
    saves = iter(range(times))

    def interrupted(*arguments):
        if (number := next(saves, None)) is not None:
            ws.write("versions/r1.yaml", ws.read("versions/r1.yaml") + f"# Edit {number}.\n")
        return resolve(*arguments)

    monkeypatch.setattr(move, "resolve", interrupted)


def test_an_edit_that_is_saved_during_a_bump_is_kept(ws, source, monkeypatch):
    source.change({"app/new.py": ""})
    save_while_resolving(ws, monkeypatch, 1)
    ws.run("bump", "r1", "app", "main")
    assert ws.read("versions/r1.yaml") == source.text() + "# Edit 0.\n"
    ws.run("check", "r1", "--locked")


def test_a_release_that_keeps_changing_is_left_alone(ws, source, monkeypatch):
    text, lock = source.text(), ws.lock()
    source.change({"app/new.py": ""})
    save_while_resolving(ws, monkeypatch, 3)
    assert "keeps changing" in ws.run("bump", "r1", "app", "main", code=1).err
    assert ws.read("versions/r1.yaml") == f"{text}# Edit 0.\n# Edit 1.\n# Edit 2.\n"
    assert ws.lock() == lock


@pytest.mark.parametrize("name", ["r1.yaml", "r1.lock.json"])
def test_a_private_file_behind_a_link_is_rewritten_as_it_is(ws, source, tmp_path, name):
    link = ws.root / "versions" / name
    target = link.rename(tmp_path / name)
    target.chmod(0o600)
    link.symlink_to(target)
    commit = source.change({"app/new.py": ""})
    ws.run("bump", "r1", "app", "main")
    assert link.is_symlink()
    assert commit in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_run_that_waited_behind_a_bump_does_not_lock_the_old_pin(ws, source):
    waiting = Task(load(Workspace(ws.root), "r1"), Store(), Engine())
    commit = source.change({"app/new.py": ""})
    ws.run("bump", "r1", "app", "main")
    with pytest.raises(CheckFailed, match="was changed while"):
        waiting.relock()
    assert ws.lock()["sources"]["app"]["commit"] == commit
