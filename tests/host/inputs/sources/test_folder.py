"""A source that is a folder of the workspace."""

import shutil

import pytest

from imgbuild.core.errors import BadInput
from imgbuild.engine.client import Engine
from imgbuild.operations.bisect.changes import Differences
from imgbuild.operations.bisect.sides import recipes_and_locks, side_of
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import projects
from support.git import Repo

FILES = {"app/model.py": "x = 1\n", "README": "mine\n"}
PATH = {"path": "../plugins/mine"}
WHEEL = {"build": "wheel"}


def write(ws, files, folder="plugins/mine"):
    for name, content in files.items():
        ws.write(f"{folder}/{name}", content.encode())


@pytest.fixture
def folder(ws):
    write(ws, FILES)
    ws.release(sources={"app": PATH})
    return ws.root / "plugins/mine"


def pin(ws, release="r1"):
    ws.run("lock", release)
    return ws.lock(release)["sources"]["app"]


def test_a_folder_is_locked_by_the_tree_that_git_would_give_it(ws, folder):
    write(ws, {"run me": "#!/bin/sh\r\n", "é.txt": ""})
    (folder / "run me").chmod(0o755)
    locked = pin(ws)
    clone = Repo(folder)
    clone.commit("all")
    assert locked["tree"] == clone.git("rev-parse", "HEAD^{tree}")
    assert pin(ws) == locked


@pytest.mark.parametrize(
    "edit",
    [
        lambda folder: (folder / "app/model.py").write_text("x = 2\n"),
        lambda folder: (folder / "new").touch(),
        lambda folder: (folder / "README").unlink(),
        lambda folder: (folder / "README").chmod(0o755),
    ],
    ids=["changed", "added", "deleted", "mode"],
)
def test_an_edit_fails_locked_and_changes_the_lock(ws, folder, edit):
    ws.release(sources={"app": PATH, "second": {"from": "app"}})
    before = pin(ws)
    ws.run("check", "r1", "--locked")  # After this, an unchanged repository would be skipped.
    edit(folder)
    assert "tree app" in ws.run("check", "r1", "--locked", code=1).text
    assert before["tree"] != pin(ws)["tree"] == ws.lock()["sources"]["second"]["tree"]


def test_a_new_requirement_of_the_project_is_locked(ws, folder, index):
    index.wheel("dep", "1.0")
    write(ws, projects.PURE)
    ws.release(sources={"app": PATH | WHEEL}, python=projects.PYTHON)
    ws.run("lock", "r1")
    ws.run("lock", "r1")
    write(ws, {"pyproject.toml": projects.requiring("dep")})
    ws.run("lock", "r1")
    assert "dep" in ws.lock()["python"]["packages"]


def test_a_developers_folder_has_the_tree_of_a_clean_checkout(ws, folder):
    ws.write(".gitignore", "*.so\n.venv/\n")
    write(ws, {".gitignore": "/build/\n!kept.so\n", "kept.so": ""})
    clean = pin(ws)
    litter = ["app/lib.so", "build/lib.linux-x86_64/old.py", "app.egg-info/PKG-INFO", ".venv/x"]
    write(ws, dict.fromkeys([*litter, "app/__pycache__/model.pyc"], ""))
    (folder / ".venv/python").symlink_to(ws.root.parent / "python")
    assert pin(ws) == clean == pin(ws)
    assert "left out by .gitignore: .venv, app/lib.so, build" in ws.check().about("app ignored")
    assert "kept.so" in ws.checkout()


def test_an_ignored_file_that_git_tracks_is_refused(ws, folder):
    write(ws, {"data/table.bin": ""})
    Repo(ws.root).commit("all")
    ws.write(".gitignore", "# Ours\ndata/\n")
    assert "data/table.bin (.gitignore:2)" in ws.check(code=1).about("app ignored")


def test_a_link_is_what_it_leads_to(ws, folder):
    write(ws, {"shared.py": "y = 1\n", "made.py": ""}, "common")
    ws.write(".gitignore", "/common/made.py\n")
    (folder / "app/common").symlink_to("../../../common")
    assert ws.checkout() == FILES | {"app/common/shared.py": "y = 1\n"}


@pytest.mark.parametrize(
    ("target", "message"),
    [("../../..", "leaves the workspace"), ("gone", "broken"), ("../../versions", "the lock")],
)
def test_a_link_that_cannot_be_followed_is_refused(ws, folder, target, message):
    (folder / "link").symlink_to(target)
    assert message in ws.check(code=2).about("app")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../.gitignore": "mine/"}, "plugins/.gitignore:1 ignores plugins/mine"),
        ({".gitignore": "*"}, "has no files"),
        ({".GIT/x": ""}, "a git tree cannot hold .GIT/x"),
        ({"build/bdist.linux-x86_64/x": ""}, "plugins/mine/build is left from a build"),
        ({"app/_c.cpython-311-x86_64-linux-gnu.so": ""}, "gnu.so is left from a build"),
    ],
)
def test_a_folder_that_would_give_a_doubtful_tree_is_refused(ws, folder, files, message):
    write(ws, files)
    assert message in ws.check(code=2).about("app")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "plugins/mine"}, "there is no file or folder versions/plugins/mine"),
        ({"path": "../plugins/mine/README"}, "is a file"),
        ({"path": "../.."}, "outside the workspace"),
        ({"path": ".."}, "holds the lock"),
        ({"path": ""}, "sources.app.path"),
        ({"url": "../plugins/mine"}, "'url' is for a repository"),
        ({"ref": "main"}, "'ref' is for a repository"),
        ({"commit": "a" * 40}, "'commit' is for a repository"),
        ({"merge": [{"pr": 1}]}, "'merge' is for a repository"),
        ({"skip_submodules": ["*"]}, "'skip_submodules' is for a repository"),
        ({"from": "other"}, "with 'from', the 'path'"),
        ({"build": {"with": "wheel", "reuse": True}}, "'build.reuse' needs a repository"),
    ],
)
def test_keys_that_make_no_folder_source_are_refused(ws, folder, keys, message):
    python = {"python": projects.PYTHON} if "build" in keys else {}
    ws.release(sources={"app": PATH | keys}, **python)
    assert message in ws.run("check", "r1", code=2).text


def test_python_from_a_folder_is_refused(ws, folder):
    overlay = {"packages": {"app": {"python_from": "second"}}}
    ws.release(sources={"app": PATH, "second": {"from": "app"}}, overlay=overlay)
    assert "'python_from' needs a repository" in ws.run("check", "r1", code=2).text


def test_a_given_tree_holds_the_folder_to_it_before_patches(ws, folder):
    patches = [ws.edits("fix", ("app/model.py", "1", "2"))]
    ws.release(sources={"app": PATH | {"tree": pin(ws)["tree"], "patches": patches}})
    assert ws.checkout()["app/model.py"] == "x = 2\n"
    write(ws, {"README": "edited"})
    assert "expects the tree" in ws.run("lock", "r1", "--update", "app", code=1).text


def test_a_file_of_credentials_is_a_doubt_unless_it_is_ignored(ws, folder):
    write(ws, {".env": "TOKEN=1"})
    assert "may hold secrets" in ws.check(code=1).about("secret plugins/mine/.env")
    write(ws, {".gitignore": ".env"})
    ws.check()


def test_a_folder_and_a_repository_replace_each_other_in_a_child(ws, folder, repo):
    upstream = repo("upstream", {"app/model.py": "x = 1  # theirs\n"})
    tree = upstream.git("rev-parse", "HEAD^{tree}")
    patches = [ws.edits("fix", ("app/model.py", "1", "2"))]
    ws.release("r0", sources={"app": upstream.pin() | {"tree": tree, "patches": patches}})
    ws.release(extends="versions/r0", sources={"app": PATH})
    assert ws.checkout()["app/model.py"] == "x = 2\n"

    ws.release(extends="versions/r0", sources={"app": PATH | {"tree": pin(ws)["tree"]}})
    ws.release("r2", extends="versions/r1", sources={"app": {"url": upstream.url, "ref": "main"}})
    assert pin(ws, "r2")["tree"] == tree
    write(ws, FILES | {"more": ""}, "plugins/other")
    ws.release("r2", extends="versions/r1", sources={"app": {"path": "../plugins/other"}})
    assert pin(ws, "r2")["url"] == "./plugins/other"


def test_a_folder_does_not_silently_drop_inherited_merges(ws, folder, repo):
    ws.release("r0", sources={"app": repo().pin() | {"merge": [{"pr": 1}]}})
    ws.release(extends="versions/r0", sources={"app": PATH})
    assert "'merge' is for a repository" in ws.run("check", "r1", code=2).text
    ws.release(extends="versions/r0", sources={"app": PATH | {"merge": None}})
    ws.check()


def test_a_path_starts_at_the_file_that_gives_it(ws):
    write(ws, FILES, "images/mine/plugin")
    ws.write("images/mine/image.yaml", {"sources": {"app": {"path": "plugin"}}})
    ws.release(extends="images/mine")
    assert ws.checkout() == FILES


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({}, "write 'path' in place of 'url'"),
        ({"ref": "main"}, "write 'path: ../plugins/mine'"),
        ({"commit": "a" * 40}, "write 'path: ../plugins/mine'"),
    ],
)
def test_a_url_that_is_a_plain_folder_is_shown_the_right_key(ws, folder, keys, advice):
    ws.release(sources={"app": {"url": "../plugins/mine"} | keys})
    assert advice in ws.run("check", "r1", code=1 if keys else 2).text


@pytest.mark.parametrize(
    "spelling", ["../plugins/mine", "-e ../plugins/mine[a]", "mine @ file:../plugins/mine"]
)
def test_a_folder_among_the_packages_is_shown_as_a_source(ws, spelling):
    ws.release(python=projects.PYTHON | {"packages": [spelling]})
    output = ws.run("check", "r1", code=2).text
    assert "sources: {mine: {path: ../plugins/mine, build: wheel}}" in output


def test_a_bundle_carries_the_folder_without_its_ignored_files(ws, folder, elsewhere):
    ws.write(".gitignore", "*.log\n")
    write(ws, {"run": "", "private.log": ""})
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("README")
    other = elsewhere()
    other.run("check", "r1", "--offline", "--locked")
    assert other.checkout() == FILES | {"run": "", "link": "mine\n"}


def test_diff_lists_a_folders_files_and_no_commits(ws, folder):
    pin(ws)
    write(ws, {"app/new.py": ""})
    ran = ws.run("diff", "versions/r1.lock.json", "r1", "--files")
    assert "A app/app/new.py" in ran.out and "commit" not in ran.text


def differences(ws, *names):
    workspace = Workspace(ws.root)
    ends = recipes_and_locks(workspace, names)
    tasks = [Task(recipe, Store(), Engine()) for recipe, _ in ends]
    other = load(workspace, "r1")
    sides = [side_of(task, lock, other) for task, (_, lock) in zip(tasks, ends, strict=True)]
    return Differences(*sides, tasks[0].origins.remotes)


@pytest.mark.parametrize("names", [("r0", "r1"), ("r1", "r0"), ("r1", "r2")])
def test_bisect_takes_another_folder_or_a_repository_as_one_change(ws, folder, repo, names):
    write(ws, {"other": ""}, "plugins/other")
    ws.release("r0", sources={"app": repo().pin()})
    ws.release("r2", sources={"app": {"path": "../plugins/other"}})
    between = differences(ws, *names)
    (change,) = between.all()
    change.apply(draft := between.start())
    assert draft.data["sources"] == between.bad.data["sources"]


def test_bisect_refuses_a_lock_of_a_folder_that_is_no_longer_so(ws, folder, repo):
    pin(ws)
    shutil.copy(ws.root / "versions/r1.lock.json", ws.root / "old.json")
    write(ws, {"new": ""})
    with pytest.raises(BadInput, match="no longer matches that lock: source app"):
        differences(ws, "old.json", "r1")
    ws.release(sources={"app": repo().pin()})
    with pytest.raises(BadInput, match="app is a folder in that lock"):
        differences(ws, "old.json", "r1")


def test_a_rendering_carries_the_folder_as_a_repository(ws, folder, tmp_path):
    ws.release(sources={"app": PATH | {"build": {"with": "commands", "run": ["cp README $OUT"]}}})
    ws.run("render", "r1", "-o", tmp_path / "out")
    commit = ws.lock()["sources"]["app"]["commit"]
    assert f"remotes/{commit}" in (tmp_path / "out/Dockerfile").read_text()
    assert (tmp_path / f"out/remotes/{commit}/refs/heads/main").read_text().strip() == commit
