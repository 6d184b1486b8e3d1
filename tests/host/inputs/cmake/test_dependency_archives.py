"""A dependency that CMake downloads as an archive is pinned from git."""

import hashlib

import pytest

from support.cmake import cmake_source, deps_of, edit_lock, pins


@pytest.fixture
def source(ws, repo):
    return cmake_source(ws, repo)


def by_url(url):
    return f"FetchContent_Declare(lib URL {url})\nFetchContent_MakeAvailable(lib)\n"


def test_an_archive_of_a_tag_is_pinned_from_git(ws, source, lib, git_server):
    source.release(by_url(f"{git_server.url(lib)}/archive/refs/tags/v1.tar.gz"))
    assert pins(ws) == {"lib": lib.tags["v1"]}


@pytest.mark.parametrize(
    ("kind", "keyword", "algorithm"),
    [("tar.gz", "URL_HASH SHA256=", "sha256"), ("zip", "URL_MD5 ", "md5")],
)
def test_an_archives_hash_must_stand_for_the_commit_of_its_tag(
    ws, source, lib, server, tmp_path, kind, keyword, algorithm
):
    def release(tag, holds, digest=None, **given):
        lib.git("archive", "-o", tmp_path / f"a.{kind}", holds)
        content = (tmp_path / f"a.{kind}").read_bytes()
        url = server.add(f"owner/lib/archive/{tag}.{kind}", content)
        digest = digest or hashlib.new(algorithm, content).hexdigest()
        source.release(by_url(f"{url} {keyword}{digest}"), deps={"lib": {"url": lib.url} | given})

    release("v1", "v1", digest="00")
    assert "CMake expects 00, and the server sent" in ws.check(code=1).about("app/lib")
    release("v1", "v1", digest="00", commit=lib.tags["v1"])
    ws.check()
    release("v2", "v1")
    assert f"that hash holds the commit {lib.tags['v1']}" in ws.check(code=1).about("app/lib")
    release("v1", "v1")
    assert pins(ws) == {"lib": lib.tags["v1"]}
    ws.run("check", "r1", "--locked", "--offline")


def test_bump_follows_the_tag_of_an_archive(ws, source, lib):
    url = "https://codeload.github.com/owner/lib/tar.gz/"
    source.release(by_url(f"{url}v1"), deps={"lib": {"url": lib.url, "commit": lib.tags["v1"]}})
    ws.run("lock", "r1")
    source.change({"CMakeLists.txt": by_url(f"{url}v2")})
    ws.run("bump", "r1", "app", "main")
    assert deps_of(ws.lock())["lib"]["commit"] == lib.tags["v2"]
    ws.run("check", "r1", "--locked", "--offline")


@pytest.mark.parametrize("lock", ["recorded", "without the record", "none"])
def test_bump_reports_a_moved_url_that_it_cannot_follow(ws, source, lib, lock):
    deps = {"lib": {"url": lib.url, "commit": lib.tags["v1"]}}
    source.release(by_url("http://127.0.0.1:1/lib-1.tar.xz"), deps=deps)
    if lock != "none":
        ws.run("lock", "r1")
    if lock == "without the record":
        edit_lock(ws, lambda deps: deps["lib"].pop("declared"))
    source.change({"CMakeLists.txt": by_url("http://127.0.0.1:1/lib-2.tar.xz")})
    said = ws.run("bump", "r1", "app", "main", "--json", code=1).about("app/lib")
    assert "has moved from 'URL http://127.0.0.1:1/lib-1.tar.xz' to" in said


def test_a_moved_url_stays_a_fault_until_the_release_gives_another_commit(ws, source, lib):
    def release(version, tag):
        deps = {"lib": {"url": lib.url, "commit": lib.tags[tag]}}
        source.release(by_url(f"http://127.0.0.1:1/lib-{version}.tar.xz"), deps=deps)

    release(1, "v1")
    ws.run("lock", "r1")
    release(2, "v1")
    assert "has moved" in ws.check(code=1).about("app/lib")
    release(2, "v2")
    assert pins(ws) == {"lib": lib.tags["v2"]}


@pytest.mark.parametrize("path", ["lib-1.tar.xz", "owner/lib/archive/v1.zip"])
def test_a_lock_without_the_record_of_a_url_stays_valid_offline(ws, source, lib, path):
    deps = {"lib": {"url": lib.url, "commit": lib.tags["v1"]}}
    source.release(by_url(f"http://127.0.0.1:1/{path}"), deps=deps)
    ws.run("lock", "r1")
    edit_lock(ws, lambda deps: [deps["lib"].pop(key, None) for key in ("declared", "ref")])
    assert "the lock does not confirm" in ws.run("check", "r1", "--locked", "--offline").text


def test_an_archive_that_the_tree_holds_is_left_to_cmake(ws, source):
    source.release("include(a.cmake)", {"a.cmake": by_url("${CMAKE_SOURCE_DIR}/lib.tar")})
    assert not ws.check().about("app/lib")
