"""Damage to the store's git files is repaired, and what a broken fetch leaves is collected."""

import shutil
import subprocess

import pytest


@pytest.fixture
def git(ws, repo, tmp_path):
    """The store's git folder, with a commit that its server no longer has."""
    app = repo()
    ws.release(sources={"app": app.pin()})
    ws.run("lock", "r1")
    shutil.rmtree(app.path)
    return tmp_path / "store/git"


@pytest.mark.parametrize("kept", [0, 500, -20])
def test_a_truncated_pack_index_is_made_again_from_its_pack(ws, git, kept):
    [index] = git.glob("objects/pack/*.idx")
    whole = index.read_bytes()
    index.unlink()
    index.write_bytes(whole[:kept])
    assert ws.checkout() == {"README": "app"}
    assert index.read_bytes() == whole


@pytest.mark.parametrize("name", ["HEAD", "config", "info/attributes"])
def test_an_emptied_file_of_the_repository_is_written_again(ws, git, name):
    whole = (git / name).read_bytes()
    (git / name).write_bytes(b"")
    assert ws.checkout() == {"README": "app"}
    assert (git / name).read_bytes() == whole


def test_a_server_is_fetched_from_after_the_head_of_its_repository_was_emptied(ws, repo, tmp_path):
    app = repo()
    ws.release(sources={"app": app.pin()})
    ws.run("lock", "r1")
    [head] = tmp_path.glob("store/git/servers/*/HEAD")
    head.write_bytes(b"")
    app.change({"README": "new"})
    ws.release(sources={"app": app.pin()})
    assert ws.checkout() == {"README": "new"}


@pytest.mark.programs("docker")
def test_gc_removes_the_pack_of_a_broken_fetch_and_keeps_the_whole_ones(ws, git):
    whole = set(git.glob("objects/pack/*"))
    broken = next(git.glob("objects/pack/*.pack")).read_bytes()[:-30]
    command = ["git", f"--git-dir={git}", "index-pack", "--stdin"]
    assert subprocess.run(command, input=broken, capture_output=True).returncode
    assert set(git.glob("objects/pack/*")) > whole
    ws.run("gc")
    assert set(git.glob("objects/pack/*")) == whole
