"""Pull requests that are picked, reverted or merged in part, against git's own commands."""

import shutil

import pytest

from imgbuild.inputs.git import history
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.lock_reader import parse_lock
from imgbuild.store.store import Store

LINES = "".join(f"line {number}\n" for number in range(30))


@pytest.fixture
def project(ws, repo):
    """A tag, then more of main, then the two commits of #7."""
    made = repo("app", {"model.py": "x = 1\n", "notes": LINES, "tests/test.py": "t = 1\n"})
    made.tag = made.head
    made.change({"later": "1", "notes": LINES.replace("line 2\n", "two\n")})
    made.later = made.change({"tests/test.py": "t = 2\n"})
    first = made.pull_request(7, {"model.py": "x = 7\n"})
    edit = {"notes": (made.path / "notes").read_text().replace("line 20\n", "twenty\n")}
    made.own = [first, made.pull_request(7, edit, first)]
    made.change({"latest": "1"})

    def release(*merges, commit=made.tag):
        source = {"url": made.url, "commit": commit, "merge": list(merges)}
        ws.release(sources={"app": source})

    def by_git(start, *command):
        made.git("checkout", "--quiet", "--detach", start)
        made.git(*command)
        tree = made.git("rev-parse", "HEAD^{tree}")
        made.git("checkout", "--quiet", "main")
        return tree

    made.release = release
    made.by_git = by_git
    return made


def locked_tree(ws):
    ws.run("lock", "r1")
    return ws.lock()["sources"]["app"]["result"]


def test_a_pick_gives_the_tree_of_git_cherry_pick(ws, project):
    project.release({"pr": 7, "how": "pick"})
    assert locked_tree(ws) == project.by_git(project.tag, "cherry-pick", *project.own)
    assert "later" not in ws.checkout()


def test_a_pick_leaves_out_the_main_that_the_request_has_merged(ws, project):
    project.git("checkout", "--quiet", "--detach", project.own[-1])
    project.git("merge", "--quiet", "--no-edit", "main")
    last = project.pull_request(7, {"after": "1"})
    project.change({"newest": "1"})
    project.release({"pr": 7, "how": "pick"})
    assert locked_tree(ws) == project.by_git(project.tag, "cherry-pick", *project.own, last)


@pytest.mark.parametrize("landing", [("--no-ff", "--no-edit"), ("--squash",)])
def test_a_request_that_has_landed_can_be_picked_or_reverted(ws, project, landing):
    before = project.head
    project.git("merge", "--quiet", *landing, project.own[-1])
    project.change({"newest": "1"})
    project.release({"pr": 7, "how": "pick"})
    assert locked_tree(ws) == project.by_git(project.tag, "cherry-pick", *project.own)

    project.release({"pr": 7, "how": "revert"}, commit=project.head)
    assert locked_tree(ws) == project.by_git("main", "revert", "--no-edit", *project.own[::-1])
    assert ws.checkout()["model.py"] == project.git("show", f"{before}:model.py") + "\n"


def test_a_fast_forwarded_request_needs_its_base(ws, project):
    project.git("reset", "--quiet", "--hard", project.own[-1])
    project.release({"pr": 7, "how": "pick"})
    assert "as 'base'" in ws.check(code=1).about("app merge #7")
    project.release({"pr": 7, "how": "pick", "base": project.later})
    assert locked_tree(ws) == project.by_git(project.tag, "cherry-pick", *project.own)


def test_a_commit_alone_is_one_commit(ws, project):
    project.release({"commit": project.own[1], "how": "pick"})
    assert locked_tree(ws) == project.by_git(project.tag, "cherry-pick", project.own[1])
    project.release({"commit": project.later, "how": "revert"}, commit=project.head)
    assert locked_tree(ws) == project.by_git("main", "revert", "--no-edit", project.later)


def test_a_revert_of_what_is_not_there_warns(ws, project):
    project.release({"pr": 7, "how": "revert"})
    assert "warning: nothing to revert" in ws.check().about("app merge #7")


def test_a_merge_that_brings_commits_of_main_must_say_so(ws, project):
    for entry in ({"pr": 7}, {"commit": project.own[-1]}):
        project.release(entry)
        said = ws.check(code=1).out
        assert "with 4 commits, of which 2 came from its target branch" in said
        project.release(entry | {"how": "merge"})
        assert ws.checkout()["later"] == "1"
        project.release(entry, commit=project.later)
        ws.check()
    project.release({"ref": "main"})
    assert ws.check().about("app merge main").startswith("ok: merged")
    project.release({"commit": project.later})
    assert "may have come from its target branch" in ws.check(code=1).out


def test_a_merge_that_brings_commits_of_the_sources_own_branch_must_say_so(ws, project):
    first = project.aside("refs/heads/stable", {"one": "1"}, project.tag)
    project.pull_request(8, {"own": "1"}, project.aside("refs/heads/stable", {"two": "2"}, first))
    source = {"url": project.url, "ref": "stable", "commit": first, "merge": [{"pr": 8}]}
    ws.release(sources={"app": source})
    assert "of which 1 came from its target branch" in ws.check(code=1).about("app merge #8")


def test_a_locked_merge_that_this_store_has_not_examined_is_examined(ws, project):
    project.release({"pr": 7, "how": "merge"})
    ws.run("lock", "r1")
    shutil.rmtree(Store().root / "memo/examined-merges")
    project.release({"pr": 7})
    assert "'how: merge'" in ws.check(code=1).about("app merge #7")


def test_bump_keeps_a_merge_that_was_written_out(ws, project):
    project.release({"pr": 7, "how": "merge"})
    ws.write("versions/r2.yaml", "extends: versions/r1\n")
    ws.run("bump", "r2", "app", "--pr", "7")
    assert "how: merge" in ws.read("versions/r2.yaml")


@pytest.mark.parametrize("how", ["merge", "pick"])
@pytest.mark.parametrize("landing", ["--no-ff", "--squash"])
@pytest.mark.parametrize("then", ["reverted", "reverted, edited", "edited", "restored, edited"])
def test_a_request_that_was_reverted_is_applied_or_refused(ws, project, how, landing, then):
    project.git("merge", "--quiet", "--no-commit", landing, project.own[-1])
    project.git("commit", "--quiet", "--message=land")
    if then != "edited":
        project.git("revert", "--no-edit", "--mainline=1", "HEAD")
    if "restored" in then:
        project.git("revert", "--no-edit", "HEAD")
    if "edited" in then:
        project.change({"model.py": "x = 8\n"})
    project.release({"pr": 7, "how": how}, commit=project.head)
    if "reverted" not in then:
        assert "warning: contained" in ws.check().about("app merge #7")
    elif "edited" in then or (how, landing) == ("merge", "--no-ff"):
        assert "has since undone its changes to model.py" in ws.check(code=1).about("app merge #7")
    else:
        assert ws.checkout()["model.py"] == "x = 7\n"


@pytest.mark.parametrize("reverted", [0, 1])
def test_a_fast_forwarded_request_with_a_reverted_commit_is_refused(ws, project, reverted):
    project.git("reset", "--quiet", "--hard", project.own[-1])
    project.release({"pr": 7}, commit=project.change({"newest": "1"}))
    assert "warning: contained" in ws.check().about("app merge #7")
    project.git("revert", "--no-edit", project.own[reverted])
    project.release({"pr": 7}, commit=project.head)
    assert "has since reverted" in ws.check(code=1).about("app merge #7")


def test_a_changed_way_is_not_taken_from_the_lock(ws, project):
    trees = set()
    for keys in ({"how": "merge"}, {"how": "pick"}, {"how": "pick", "exclude": ["notes"]}):
        project.release({"pr": 7, **keys})
        trees.add(locked_tree(ws))
    assert len(trees) == 3


@pytest.mark.parametrize("how", ["pick", "merge"])
def test_a_conflict_in_an_excluded_path_does_not_count(ws, project, how):
    tag = project.aside("refs/tags/v1", {"tests/test.py": "t = 'v1'\n"}, project.tag)
    changes = {"tests/test.py": "t = 3\n", "tests/new.py": "", "app/tests/kept.py": ""}
    project.pull_request(8, changes)
    project.release({"pr": 8, "how": how}, commit=tag)
    assert "conflicts in tests/test.py" in ws.check(code=1).about("app merge #8")
    project.release({"pr": 8, "how": how, "exclude": ["tests/"]}, commit=tag)
    files = ws.checkout()
    assert files["tests/test.py"] == "t = 'v1'\n"
    assert "tests/new.py" not in files and "app/tests/kept.py" in files


def test_a_pick_needs_no_network_after_a_bundle(ws, project, elsewhere):
    project.release({"pr": 7, "how": "pick", "exclude": ["docs/"]})
    elsewhere().run("check", "r1", "--offline", "--locked")


def test_bump_keeps_how_a_request_is_taken(ws, project):
    project.release({"pr": 7, "how": "pick", "exclude": ["tests/", "*.md"]})
    ws.write("versions/r2.yaml", "extends: versions/r1\n")
    project.pull_request(7, {"more": "1"}, project.own[-1])
    ws.run("bump", "r2", "app", "--pr", "7")
    [merge] = ws.lock("r2")["sources"]["app"]["merges"]
    assert (merge["how"], merge["exclude"]) == ("pick", ["tests", "*.md"])


def test_only_a_picks_own_commits_are_held(ws, project):
    def pin():
        ws.run("lock", "r1")
        return parse_lock(ws.read("versions/r1.lock.json").encode(), "lock").sources["app"]

    remotes = Remotes(Objects(Store()), ws.root)
    project.release({"pr": 7, "how": "pick"})
    assert history.holds_commit(remotes, pin(), project.own[0])
    assert not history.holds_commit(remotes, pin(), project.later)

    project.git("merge", "--quiet", "--no-ff", "--no-edit", project.own[-1])
    project.release({"commit": project.head, "how": "revert"}, commit=project.head)
    assert not history.holds_commit(remotes, pin(), project.own[0])
    assert not history.holds_request(remotes, pin(), 7)
