"""`bump --fit` takes the newest commit on which all fits, and names what blocks the next."""

import random

import pytest

FILES = {name: f"{name[0]} = 0\n" for name in ("a.py", "b.py", "c.py")}


@pytest.fixture
def source(ws, following):
    made = following(FILES)
    ws.write("versions/a.diff", made.diff({"a.py": "a = 1\n"}))
    ws.write("versions/a.yaml", {"edits": [{"file": "a.py", "find": "a = 0", "replace": "a = 1"}]})
    ws.write("versions/a.sh", "sed -i 's/a = 0/a = 1/' a.py")
    made.pull_request(1, {"a.py": "a = 1\n"})
    return made


def fit(ws, *options, code=0):
    return ws.run("bump", "r1", "app", "--fit", "--json", *options, code=code).json


def pinned(ws):
    return ws.lock()["sources"]["app"]["commit"]


CARRIED = [{"patches": [name]} for name in ("a.diff", "a.yaml", "a.sh")] + [{"merge": [{"pr": 1}]}]


@pytest.mark.parametrize("carried", CARRIED, ids=str)
def test_it_takes_the_newest_fit_though_an_older_commit_does_not_fit(ws, source, carried):
    source.release(**carried)
    source.change({"a.py": "broken\n"})
    source.change({"a.py": "a = 0\n"})
    newest = source.change({"b.py": "b = 1\n"})
    blocking = source.change({"a.py": "rewritten\n"}, "Rewrite a")
    source.change({"a.py": "again\n"})
    source.change({"c.py": "c = 1\n"})
    blocked = fit(ws)["blocked"]
    assert pinned(ws) == newest
    assert (blocked["commit"], blocked["subject"], blocked["remaining"]) == (
        blocking,
        "Rewrite a",
        3,
    )
    assert [f["subject"] for f in blocked["findings"]] in (["app patch a"], ["app merge #1"])
    ws.run("check", "r1", "--locked")

    before = ws.read("versions/r1.yaml")
    said = ws.run("bump", "r1", "app", "--fit", code=1).out
    assert f"{blocking[:12]} Rewrite a" in said and "Wrote nothing" in said
    assert ws.read("versions/r1.yaml") == before
    head = source.change({"a.py": "a = 0\n"})
    assert (fit(ws)["blocked"], pinned(ws)) == (None, head)


def test_it_goes_back_from_a_bump_that_failed(ws, source):
    source.release(patches=["a.diff"])
    newest = source.change({"b.py": "b = 1\n"})
    source.change({"a.py": "broken\n"})
    ws.run("bump", "r1", "app", code=1)
    fit(ws)
    assert pinned(ws) == newest


def test_a_commit_short_of_a_tag_is_not_called_by_it(ws, source):
    source.git("tag", "v1")
    source.release(patches=["a.diff"], ref="v1")
    newest = source.change({"b.py": "b = 1\n"})
    source.git("tag", "v2", source.change({"a.py": "broken\n"}))
    fit(ws, "v2")
    assert (pinned(ws), ws.lock()["sources"]["app"]["ref"]) == (newest, "v1")


def test_it_takes_no_commit_of_a_side_branch(ws, source):
    source.release(patches=["a.diff"])
    side = source.aside("refs/heads/side", {"b.py": "b = 1\n"})
    side = source.aside("refs/heads/side", {"a.py": "broken\n"}, start=side)
    newest = source.change({"c.py": "c = 1\n"})
    source.git("merge", "--no-edit", side)
    assert (fit(ws)["blocked"]["commit"], pinned(ws)) == (source.head, newest)


def test_a_patch_of_a_dependency_must_fit_too(ws, source, lib):
    def declare(tag):
        cmake = f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {lib.tags[tag]})"
        return source.change({"CMakeLists.txt": cmake})

    declare("v1")
    patch = ws.edits("mine", ("version", "v1", "mine"))
    source.release(cmake={}, deps={"lib": {"commit": lib.tags["v1"], "patches": [patch]}})
    newest = source.change({"b.py": "b = 1\n"})
    blocking = declare("v2")
    source.change({"c.py": "c = 1\n"})
    assert (fit(ws)["blocked"]["commit"], pinned(ws)) == (blocking, newest)


@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_trying_every_commit(ws, source, seed):
    """One patch stands alone, one builds on it, and one builds on a request."""
    rng = random.Random(seed)
    source.pull_request(2, {"c.py": "c = 1\n"})
    edits = [("a.py", "a = 1", "a = 2"), ("b.py", "b = 0", "b = 1"), ("c.py", "c = 1", "c = 2")]
    patches = ["a.diff", *(ws.edits(f"p{n}", edit) for n, edit in enumerate(edits))]
    source.release(merge=[{"pr": 2}], patches=patches)
    files, fitting = dict(FILES), [source.head]
    for number in range(25):
        name = rng.choice([*FILES, "other"])
        if name in FILES:
            files[name] = FILES[name] if rng.random() < 0.6 - number / 60 else f"x{number}\n"
        commit = source.change(files | {"other": str(number)})
        fitting += [commit] if files == FILES else []
    fit(ws, code=None)
    assert pinned(ws) == fitting[-1]


def test_a_patch_that_landed_and_was_then_edited_blocks_only_once(ws, source):
    source.release(patches=["a.diff"])
    landing = source.change({"a.py": "a = 1\n"})
    head = source.change({"a.py": "a = 2\n"})
    assert "another bump can go further" in fit(ws)["notes"][-1]
    assert pinned(ws) == landing
    assert (fit(ws)["blocked"], pinned(ws)) == (None, head)


def test_it_follows_a_file_of_a_request_through_a_rename(ws, source):
    lines = "".join(f"line {number}\n" for number in range(20))
    source.change({"old": lines})
    source.pull_request(2, {"old": f"ours\n{lines}"})
    source.release(merge=[{"pr": 2}])
    source.change({"old": None, "new": lines})
    source.change({"new": f"theirs\n{lines}"})
    newest = source.change({"new": lines})
    source.change({"new": f"again\n{lines}"})
    fit(ws)
    assert pinned(ws) == newest


def test_an_earlier_script_may_make_a_patch_fit(ws, source):
    ws.write("versions/rename.sh", "touch made; sed -i s/renamed/a/ a.py")
    source.release(patches=["rename.sh", "a.diff"])
    source.change({"a.py": "broken\n"})
    newest = source.change({"a.py": "renamed = 0\n"})
    source.change({"a.py": "broken\n"})
    fit(ws)
    assert pinned(ws) == newest
