import os
import shutil
import socket
import subprocess

import pytest


def test_a_wrong_tree_fails_with_both_hashes(ws, repo):
    app, other = repo(), repo("other")
    ws.release(sources={"app": app.pin() | {"tree": other.pin()["tree"]}})
    said = ws.check(code=1).about("app")
    assert app.pin()["tree"] in said and other.pin()["tree"] in said and "r1.yaml:7" in said
    ws.run("lock", "r1", code=1)
    assert not ws.has_lock()


def test_a_tree_that_is_left_out_is_recorded(ws, repo):
    app = repo()
    ws.release(sources={"app": {"url": app.url, "commit": app.head}})
    ws.run("lock", "r1")
    tree = ws.lock()["sources"]["app"]["tree"]
    assert tree == app.pin()["tree"]


def test_a_recorded_tree_must_match(ws, repo):
    app = repo()
    ws.release(sources={"app": {"url": app.url, "commit": app.head}})
    ws.run("lock", "r1")
    tree = ws.lock()["sources"]["app"]["tree"]
    ws.write("versions/r1.lock.json", ws.read("versions/r1.lock.json").replace(tree, tree[::-1]))
    assert "the lock expects the tree" in ws.check(code=1).about("app")


@pytest.mark.parametrize("hint", ["side", "main", None])
def test_a_commit_below_another_branch_is_found_on_a_server_that_refuses_hashes(
    ws, repo, git_server, hint
):
    app = repo()
    wanted = app.aside("refs/heads/side", {"README": "wanted"})
    app.aside("refs/heads/side", {"README": "the tip"}, start=wanted)
    git_server.old_protocol = True
    ws.release(sources={"app": {"url": git_server.url(app), "commit": wanted, "ref": hint}})
    assert ws.checkout() == {"README": "wanted"}


def test_a_commit_that_the_server_lacks_is_never_replaced_by_a_tip(ws, repo, git_server):
    app, absent = repo(), repo("other").head
    ws.release(sources={"app": {"url": git_server.url(app), "commit": absent, "ref": "main"}})
    assert f"has no commit {absent}" in ws.check(code=1).about("app")


def test_a_pin_survives_its_deleted_remote(ws, repo):
    app = repo()
    ws.release(sources={"app": {"url": app.url, "commit": app.pull_request(7, {"README": "of 7"})}})
    ws.run("lock", "r1")
    shutil.rmtree(app.path)
    ws.run("check", "r1", "--locked")
    assert ws.checkout() == {"README": "of 7"}


def test_a_pin_stands_until_it_is_updated(ws, repo):
    app = repo()
    first = app.head
    app.git("tag", "--annotate", "--message=one", "v1")
    ws.release(sources={"app": {"url": app.url, "ref": "v1"}})
    ws.run("lock", "r1")
    second = app.change({"README": "moved"})
    app.git("tag", "--force", "v1")
    assert f"v1 has moved to {second[:12]}" in ws.check().about("app")
    assert "up to date" in ws.run("lock", "r1").out
    assert ws.lock()["sources"]["app"]["commit"] == first
    ws.run("lock", "r1", "--update", "app")
    assert ws.lock()["sources"]["app"]["commit"] == second


def test_check_says_that_a_ref_is_gone(ws, repo):
    app = repo()
    app.git("tag", "--annotate", "--message=one", "v1")
    ws.release(sources={"app": {"url": app.url, "ref": "v1"}})
    ws.run("lock", "r1")
    app.git("tag", "--delete", "v1")
    assert "v1 is gone" in ws.check().about("app")


def test_nested_submodules_are_each_filled_at_their_own_revision(ws, repo):
    cutlass = repo("cutlass", {"version": "old"})
    old, new = cutlass.head, cutlass.change({"version": "new"})
    attention = repo("attention")
    attention.submodules["csrc/cutlass"] = ("../cutlass", old)
    app = repo()
    app.submodules = {
        "attention": (attention.url, attention.commit("add")),
        "cutlass": (cutlass.url, new),
    }
    app.submodules["rocm"] = ("../absent", old)
    app.commit("add")
    ws.release(sources={"app": app.pin() | {"skip_submodules": ["roc*"]}})
    files = ws.checkout()
    assert (files["attention/csrc/cutlass/version"], files["cutlass/version"]) == ("old", "new")
    ws.run("lock", "r1")
    pins = ws.lock()["sources"]["app"]["submodules"]
    assert {path: pin["commit"] for path, pin in pins.items()} == {
        "attention": attention.head,
        "attention/csrc/cutlass": old,
        "cutlass": new,
    }


def test_a_submodule_to_skip_must_exist(ws, repo):
    pin = repo().pin()
    ws.release(sources={"app": pin | {"skip_submodules": ["rocm"]}})
    assert "no submodule matches 'rocm'" in ws.check(code=2).about("app submodules")
    ws.release(sources={"app": pin | {"skip_submodules": ["*"]}})
    assert ws.check().about("app submodules") == ""


def test_a_submodule_with_no_url_is_refused_if_the_tree_names_it(ws, repo):
    app = repo()

    def release(files, **keys):
        app.change(files)
        app.git("update-index", "--add", "--cacheinfo", f"160000,{app.head},vendor/kernels")
        app.git("commit", "--quiet", "--amend", "--no-edit")
        ws.release(sources={"app": app.pin() | keys})

    release({".gitignore": "kernels/"})
    assert ws.check().about("app submodule vendor/kernels").startswith("ok: left out")
    release({"vendor/Makefile": "-include kernels/rules.mk"})
    assert "named in vendor/Makefile" in ws.check(code=1).about("app submodule vendor/kernels")
    release({"README": "again"}, skip_submodules=["vendor/kernels"])
    ws.check()


def test_a_submodule_at_a_lost_commit_is_named(ws, repo):
    app = repo()
    app.submodules["lib"] = (repo("lib").url, repo("other").head)
    app.commit("add")
    ws.release(sources={"app": app.pin()})
    assert "skip_submodules" in ws.check(code=1).about("app submodule lib")


@pytest.mark.parametrize("login", ["", "me:s3cret@"])
@pytest.mark.usefixtures("waits")
def test_a_remote_that_wants_a_password_is_named_without_the_secret(ws, repo, git_server, login):
    app = repo()
    git_server.wants_password = True
    ws.release(sources={"app": app.pin() | {"url": git_server.url(app, login)}})
    ran = ws.run("check", "r1", code=3)
    assert f"{git_server.url(app)} requires authentication" in ran.out and "s3cret" not in ran.text


def test_a_remote_that_fails_twice_is_retried(ws, repo, git_server):
    app = repo()
    ws.release(sources={"app": app.pin() | {"url": git_server.url(app)}})
    git_server.failures = 2
    ws.check()


def test_a_remote_that_always_fails_is_given_up(ws, repo, git_server):
    app = repo()
    ws.release(sources={"app": app.pin() | {"url": git_server.url(app)}})
    git_server.failures = 100
    assert "503" in ws.check(code=3).about("app")
    assert git_server.requests == 3


def test_a_remote_that_hangs_is_given_up(ws, repo, monkeypatch):
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/app"
        ws.release(sources={"app": repo().pin() | {"url": url}})
        assert f"cannot reach {url}: timed out after 1 s" in ws.check(code=3).about("app")


def test_an_lfs_pointer_is_named(ws, repo):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4' * 64}\nsize 12345\n"
    ws.release(sources={"app": repo(files={"weights.bin": pointer, "other": "x" * 130}).pin()})
    assert ws.check().about("app lfs").endswith("installs them: weights.bin")


def test_a_pin_is_fetched_without_its_history(ws, repo, tmp_path):
    app = repo()
    first = app.head
    app.change({"README": "second"})
    ws.release(sources={"app": app.pin()})
    ws.check()

    def stored(commit):
        command = ["git", "-C", tmp_path / "store/git", "cat-file", "-e", commit]
        return subprocess.run(command).returncode == 0

    assert (stored(app.head), stored(first)) == (True, False)


@pytest.mark.parametrize("key", ["commit", "tree"])
def test_a_short_hash_is_refused_with_the_full_one(ws, repo, key):
    pin = repo().pin()
    ws.release(sources={"app": pin | {key: pin[key][:8]}})
    assert f"is a short hash Write it in full: {pin[key]}" in ws.check(code=2).about("app")


def test_a_url_may_gain_dot_git(ws, repo, git_server):
    app = repo(files={"dé jà/a b.txt": "x"})
    ws.release(sources={"app": {"url": git_server.url(app), "ref": "main"}})
    ws.run("lock", "r1")
    app.change({"dé jà/a b.txt": "moved on"})
    ws.release(sources={"app": {"url": git_server.url(app) + ".git", "ref": "main"}})
    assert ws.checkout() == {"dé jà/a b.txt": "x"}


def test_the_users_git_settings_decide_only_transport(ws, repo, tmp_path):
    attributes = "* text eol=crlf ident filter=upper\nhidden export-ignore\n"
    app = repo(files={"a.txt": "$Id$\nline\n", "hidden": "here\n"})
    app.change({".gitattributes": attributes})
    (tmp_path / "hooks").mkdir()
    hook = tmp_path / "hooks/reference-transaction"
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/hook-ran\n")
    hook.chmod(0o755)
    (tmp_path / "gitconfig").write_text(
        f'[url "{app.path.parent}/"]\ninsteadOf = http://127.0.0.1:1/\n'
        f"[core]\nautocrlf = true\nhooksPath = {hook.parent}\n"
        '[filter "upper"]\nsmudge = tr a-z A-Z\n'
    )
    ws.release(sources={"app": app.pin() | {"url": "http://127.0.0.1:1/app"}})
    assert ws.checkout() == {
        "a.txt": "$Id$\nline\n",
        "hidden": "here\n",
        ".gitattributes": attributes,
    }
    assert not (tmp_path / "hook-ran").exists()


@pytest.mark.parametrize("damage", ["flipped", "cut short", "deleted"])
def test_a_damaged_git_object_is_fetched_again(ws, repo, tmp_path, damage):
    content = os.urandom(20_000).hex()
    ws.release(sources={"app": repo(files={"big": content}).pin()})
    ws.run("lock", "r1")
    [pack] = (tmp_path / "store/git/objects/pack").glob("*.pack")
    data = pack.read_bytes()
    pack.unlink()
    if damage != "deleted":
        pack.write_bytes(data[:5000] + (b"\0" * 100 + data[5100:] if damage == "flipped" else b""))
    assert ws.checkout() == {"big": content}


def test_offline_says_what_the_store_lacks(ws, repo):
    ws.release(sources={"app": repo().pin()})
    assert "imgbuild fetch" in ws.run("check", "r1", "--offline", code=3).out
    ws.run("fetch", "r1")
    ws.run("check", "r1", "--offline", "--locked")
