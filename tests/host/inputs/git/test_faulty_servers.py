"""A git server's own faults are never taken for faults of the store."""

import random

import pytest


def git_files(tmp_path):
    store = tmp_path / "store/git"
    return {path for part in ("objects/pack", "servers") for path in (store / part).rglob("*")}


@pytest.mark.parametrize("fault", ["blob is missing", "tree is missing", "blob is corrupt"])
def test_a_server_with_a_broken_object_is_blamed_and_nothing_is_deleted(
    ws, repo, git_server, tmp_path, fault
):
    sound = repo("sound")
    ws.release(sources={"sound": sound.pin()})
    ws.check()
    before = git_files(tmp_path)
    broken = repo("broken", {"sub/data": random.Random(0).randbytes(5000)})
    name = broken.git("rev-parse", "HEAD:sub" if fault.startswith("tree") else "HEAD:sub/data")
    loose = broken.path / ".git/objects" / name[:2] / name[2:]
    content = loose.read_bytes()
    loose.unlink()
    if fault.endswith("corrupt"):
        loose.write_bytes(content[:2000])
    ws.release(sources={"broken": {"url": git_server.url(broken), "commit": broken.head}})
    ran = ws.check(code=3)
    assert "The fault is the server's" in ran.about("broken")
    assert "store is damaged" not in ran.text
    assert before <= git_files(tmp_path)


@pytest.mark.parametrize("words", ["corrupt loose object", "No space left on device"])
def test_what_a_server_says_is_not_about_the_store(ws, repo, git_server, monkeypatch, words):
    monkeypatch.setattr("support.git.THROTTLING", f"ERR {words}".encode())
    git_server.throttled = 100
    app = repo()
    ws.release(sources={"app": {"url": git_server.url(app), "commit": app.head}})
    ran = ws.check(code=3)
    assert words in ran.about("app")
    assert "store is damaged" not in ran.text
    assert "is full" not in ran.text


def test_a_tag_of_a_file_is_refused_as_no_commit(ws, repo):
    app = repo()
    app.git("tag", "key", "HEAD:README")
    ws.release(sources={"app": {"url": app.url, "ref": "key"}})
    assert "is a file, not a commit" in ws.check(code=1).about("app")
