"""Servers that throttle, and how much is asked of a server."""

import base64
import functools
import os
import shutil
import subprocess
from http.server import SimpleHTTPRequestHandler

import pytest

from support.servers import serve
from support.workspace import PROJECT

BIG = 200_000


@pytest.fixture
def served(ws, repo, git_server):
    app = repo()
    ws.release(sources={"app": app.pin() | {"url": git_server.url(app)}})
    return app


@pytest.fixture
def heavy(repo):
    """Big files in its history and in a pull request, and none at its tip."""
    app = repo(files={"README": "app", "old": os.urandom(BIG)})
    app.change({"old": None})
    app.pull_request(1, {"unwanted": os.urandom(3 * BIG)})
    return app


@pytest.mark.parametrize("refusal", ["message", 401, 429])
def test_a_throttled_fetch_backs_off_until_it_is_served(ws, served, git_server, waits, refusal):
    git_server.refusal = refusal
    git_server.throttled = 3
    assert "trying again in 8 s" in ws.run("lock", "r1").err
    assert waits == [2, 4, 8]


@pytest.mark.parametrize("refusal", ["message", 401, 429])
def test_lasting_throttling_ends_with_how_to_authenticate(ws, served, git_server, waits, refusal):
    git_server.refusal = refusal
    git_server.throttled = 100
    said = ws.check(code=3).about("app")
    assert "throttl" in said and "gh auth setup-git" in said
    assert waits == ([2, 4, 8] if refusal == 401 else [2, 4, 8, 16, 32])


def test_retry_after_is_waited_for_or_else_named(ws, served, git_server, waits):
    git_server.refusal = 429
    git_server.throttled = 2
    git_server.retry_after = "3600"
    assert "Try again in 3600 s" in ws.check(code=3).about("app")
    git_server.retry_after = "45"
    ws.check()
    assert waits == [45]


def test_a_server_is_not_waited_for_if_the_store_has_the_pin(ws, served, git_server, waits):
    source = served.pin() | {"url": git_server.url(served), "ref": "main"}
    ws.release(sources={"app": source})
    ws.run("lock", "r1")
    git_server.throttled = 100
    assert "main was not checked" in ws.check().about("app")
    assert waits == []


def test_a_server_is_waited_for_once(ws, served, git_server, waits):
    source = served.pin() | {"url": git_server.url(served), "ref": "main"}
    ws.release(sources={"app": source})
    ws.run("lock", "r1")
    git_server.throttled = 100
    ws.release(sources={"app": source | {"merge": [{"pr": 1}, {"pr": 2}]}})
    ws.check(code=3)
    assert waits == [2, 4, 8, 16, 32]


@pytest.mark.parametrize("refusal", ["message", 401, 429])
def test_a_credential_helper_lifts_throttling_and_its_token_is_written_nowhere(
    ws, served, git_server, waits, tmp_path, refusal
):
    helper = "!echo username=me && echo password=s3cret && :"
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = {helper}\n")
    git_server.refusal = refusal
    git_server.throttled = 100
    said = ws.run("render", "r1", "-o", ws.root / "rendered").text.encode()
    assert set(git_server.logins) == {"me:s3cret"}
    assert waits == []
    files = [path for top in (ws.root, tmp_path / "store") for path in top.rglob("*")]
    written = said + b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"s3cret" not in written and base64.b64encode(b"me:s3cret") not in written


def test_a_login_does_not_follow_a_redirect(ws, served, git_server, waits, stack):
    class Moved(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(301)
            self.send_header("Location", f"http://{git_server.address}{self.path}")
            self.end_headers()

    address = stack.enter_context(serve(Moved))
    ws.release(sources={"app": served.pin() | {"url": f"http://me:s3cret@{address}/app"}})
    git_server.throttled = 1
    ws.check()
    assert (git_server.logins, waits) == ([], [2])


@pytest.mark.parametrize(("old_protocol", "most"), [(False, BIG / 10), (True, 2 * BIG)])
@pytest.mark.parametrize("key", ["commit", "ref"])
def test_a_wrong_hash_costs_nothing_or_at_most_a_clone(
    ws, heavy, git_server, old_protocol, most, key
):
    git_server.old_protocol = old_protocol
    wrong = heavy.head[::-1]
    ws.release(sources={"app": {"url": git_server.url(heavy), "ref": "main", key: wrong}})
    assert f"has no commit {wrong}" in ws.check(code=1).about("app")
    assert git_server.sent < most


def test_a_server_that_gives_out_only_tips_is_searched(ws, heavy, git_server):
    git_server.old_protocol = True
    heavy.git("config", "uploadpack.allowTipSHA1InWant", "true")
    wanted = heavy.head
    heavy.change({"README": "later"})
    ws.release(sources={"app": {"url": git_server.url(heavy), "commit": wanted}})
    assert ws.checkout() == {"README": "app"}


def test_a_folder_on_a_plain_web_server_is_fetched(ws, repo, stack):
    app = repo()
    app.git("update-server-info")

    class Files(SimpleHTTPRequestHandler):
        __init__ = functools.partialmethod(SimpleHTTPRequestHandler.__init__, directory=app.path)

    url = f"http://{stack.enter_context(serve(Files))}/.git"
    ws.release(sources={"app": app.pin() | {"url": url}})
    assert ws.checkout() == {"README": "app"}


@pytest.mark.parametrize(("filters", "most"), [("true", BIG / 10), ("false", 2 * BIG)])
def test_a_short_hash_is_looked_up_without_the_pull_requests(ws, heavy, git_server, filters, most):
    heavy.git("config", "uploadpack.allowFilter", filters)
    url = git_server.url(heavy)
    wanted = heavy.head
    heavy.change({"README": "later"})
    request = heavy.git("rev-parse", "refs/pull/1/head")
    for commit, advice in [(wanted, wanted), (request, request), (wanted[::-1], "all 40 digits")]:
        git_server.sent = 0
        ws.release(sources={"app": {"url": url, "commit": commit[:9]}})
        assert advice in ws.check(code=2).about("app")
        assert git_server.sent < most
    ws.release(sources={"app": {"url": url, "ref": wanted[:9]}})
    assert ws.checkout() == {"README": "app"}


@pytest.mark.parametrize("old_protocol", [False, True])
@pytest.mark.parametrize("pinned_before", [False, True])
def test_a_merge_from_a_fork_fetches_only_what_is_new(
    ws, heavy, git_server, old_protocol, pinned_before
):
    git_server.old_protocol = old_protocol
    fork = type(heavy)(shutil.copytree(heavy.path, heavy.path.with_name("fork")))
    if pinned_before:
        ws.release("r0", sources={"app": fork.pin() | {"url": git_server.url(fork)}})
        ws.run("lock", "r0")
    first = fork.aside("refs/heads/topic", {"new": "1"})
    heavy.change({"README": "the fork has not seen this"})
    merge = {"url": git_server.url(fork), "ref": "topic"}
    ws.release(sources={"app": heavy.pin() | {"merge": [merge]}})
    ws.run("lock", "r1")
    assert ws.checkout()["new"] == "1"
    fork.aside("refs/heads/topic", {"new": "2"}, start=first)
    assert "has advanced" in ws.check().text
    assert git_server.sent < BIG / 10


def test_the_fetch_stage_backs_off(heavy, git_server, tmp_path):
    script = (PROJECT / "fetch/lib/clone.sh").read_text().replace("=/git", f"={tmp_path}/git")
    script = f'sleep() {{ echo "$1"; }}\n{script}'

    def clone(commit):
        arguments = [git_server.url(heavy), commit, heavy.pin()["tree"], ""]
        command = ["bash", "-c", script, "clone.sh", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    git_server.throttled = 8
    assert "--secret id=gitconfig" in clone(heavy.head).stderr
    served = clone(heavy.head)
    assert (served.returncode, served.stdout.split()) == (0, ["2", "4"])


def test_the_fetch_stage_spares_the_pull_requests(heavy, git_server, tmp_path):
    script = (PROJECT / "fetch/lib/clone.sh").read_text().replace("=/git", f"={tmp_path}/git")
    script = f'sleep() {{ echo "$1"; }}\n{script}'

    def clone(commit):
        arguments = [git_server.url(heavy), commit, heavy.pin()["tree"], ""]
        command = ["bash", "-c", script, "clone.sh", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert "cannot get the commit" in clone(heavy.head[::-1]).stderr
    assert git_server.sent < BIG / 10
    git_server.old_protocol = True
    assert "cannot get the commit" in clone(heavy.head[::-1]).stderr
    assert git_server.sent < 2 * BIG
