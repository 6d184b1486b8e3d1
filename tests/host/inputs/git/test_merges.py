import shutil

import pytest

LINES = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def base(repo):
    return repo(files={"a.py": "a = 1\n", "notes": LINES})


def merging(ws, base, *merges):
    ws.release(sources={"app": base.pin() | {"merge": list(merges)}})


def test_requests_of_several_repositories_merge_in_order(ws, base, tmp_path):
    first = base.pull_request(1, {"notes": LINES.replace("line 1\n", "one\n")})
    fork = type(base)(shutil.copytree(base.path, tmp_path / "fork"))
    fork.aside("refs/heads/topic", {"notes": LINES.replace("line 18\n", "eighteen\n")})
    base.change({"a.py": "a = 2\n"})
    merging(ws, base, {"pr": 1, "commit": first}, {"url": fork.url, "ref": "topic"})
    expected = LINES.replace("line 1\n", "one\n").replace("line 18\n", "eighteen\n")
    assert ws.checkout() == {"a.py": "a = 2\n", "notes": expected}


def test_a_request_that_the_base_has_is_named_as_contained_or_squashed(ws, base):
    base.pull_request(1, {"one": "1"})
    base.pull_request(2, {"two": "2"})
    base.pull_request(3, {"a.py": "a = 3\n"})
    base.git("merge", "--quiet", "refs/pull/1/head")
    base.change({"two": "2"}, "squash 2")
    base.change({"a.py": "a = 3\n"}, "squash 3")
    base.change({"a.py": "a = 4\n"}, "and change it again")
    merging(ws, base, {"pr": 1}, {"pr": 2}, {"pr": 3})
    ws.run("lock", "r1")
    source = ws.lock()["sources"]["app"]
    assert [merge["state"] for merge in source["merges"]] == ["contained", "squashed", "squashed"]
    assert source["result"] == source["tree"]
    assert "contained by a squash" in ws.check().about("app merge #2")


def test_a_conflict_hides_no_other_request(ws, base):
    base.pull_request(1, {"a.py": "a = 2\n"})
    base.pull_request(2, {"two": "2"})
    base.change({"a.py": "a = 3\n"})
    merging(ws, base, {"pr": 1}, {"pr": 2})
    ran = ws.check(code=1)
    assert "conflicts in a.py" in ran.about("app merge #1")
    assert "ok: merged" in ran.about("app merge #2")


def test_a_conflict_prevents_a_checkout(ws, base):
    base.pull_request(1, {"a.py": "a = 2\n"})
    base.pull_request(2, {"two": "2"})
    base.change({"a.py": "a = 3\n"})
    merging(ws, base, {"pr": 1}, {"pr": 2})
    ws.run("checkout", "r1", "app", ws.root / "out", code=1)
    assert not (ws.root / "out").exists()


def test_the_same_merges_give_the_same_lock_elsewhere(ws, base, tmp_path, monkeypatch):
    merging(
        ws, base, *({"pr": n, "commit": base.pull_request(n, {f"file{n}": "x"})} for n in (1, 2))
    )
    ws.run("lock", "r1")
    first = ws.read("versions/r1.lock.json")
    (ws.root / "versions/r1.lock.json").unlink()
    for name, value in {
        "IMGBUILD_STORE": tmp_path / "other",
        "TZ": "Asia/Tokyo",
        "GIT_COMMITTER_DATE": "2030-01-01T00:00:00Z",
    }.items():
        monkeypatch.setenv(name, str(value))
    ws.run("lock", "r1")
    assert ws.read("versions/r1.lock.json") == first


def test_a_request_that_has_advanced_is_named(ws, base):
    first = base.pull_request(1, {"one": "1"})
    merging(ws, base, {"pr": 1})
    ws.run("lock", "r1")
    base.pull_request(1, {"one": "more"}, start=first)
    assert "has advanced" in ws.check().about("app merge #1")
    assert ws.checkout()["one"] == "1"


def test_a_request_that_was_force_pushed_keeps_its_pin(ws, base):
    base.pull_request(1, {"one": "1"})
    merging(ws, base, {"pr": 1})
    ws.run("lock", "r1")
    base.pull_request(1, {"one": "rewritten"})
    assert "was force-pushed" in ws.check().about("app merge #1")
    assert ws.checkout()["one"] == "1"


def test_a_merge_that_leaves_python_unparsable_fails(ws, base):
    merging(ws, base, {"pr": 1, "commit": base.pull_request(1, {"a.py": "a = 1\ndef (\n"})})
    assert "a.py:2: does not parse" in ws.check(code=1).about("app syntax")
