"""Skipping an unchanged input gives what checking it gives."""

import shutil

import pytest

from imgbuild.inputs.python import kind as python_kind
from imgbuild.inputs.sources.trees import SourceResolver
from imgbuild.store.store import Store
from support import projects
from support.index import wheel


@pytest.fixture
def release(ws, app, repo):
    """A locked and checked release with a patch, and a dependency that has one too."""
    lib = repo("lib", {"lib.h": "one\n"})
    declare = f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {lib.head})"
    cmake = f"project(app)\n{declare}\nFetchContent_MakeAvailable(lib)\n"
    source = app(projects.PURE | {"CMakeLists.txt": cmake, "notes": "one\n"})
    ws.write("versions/patches/whole", "whole\n")
    own = ws.edits("own", ("notes", "one", "two"), {"file": "added", "with": "whole"})
    deps = {"lib": {"patches": [ws.edits("dep", ("lib.h", "one", "two"))]}}

    def write(python=None, **keys):
        source.release({"patches": [own], "cmake": {}, "deps": deps} | keys, python)

    write()
    ws.run("lock", "r1")
    write.findings = ws.check().findings
    return write


def test_an_unchanged_release_is_not_read_again_and_has_the_same_findings(ws, release, monkeypatch):
    monkeypatch.setattr(SourceResolver, "source", None)
    monkeypatch.setattr(python_kind, "lock_python", lambda *_: pytest.fail("checked again"))
    assert ws.run("check", "r1", "--locked", "--json").findings == release.findings


def wrong_tree(ws, _):
    tree = ws.lock()["sources"]["app"]["deps"]["lib"]["tree"]
    ws.write("versions/r1.lock.json", ws.read("versions/r1.lock.json").replace(tree, "0" * 40))


@pytest.mark.parametrize(
    "change",
    [
        lambda ws, _: ws.edits("own", ("notes", "one", "three")),
        lambda ws, _: ws.edits("dep", ("lib.h", "absent", "two")),
        lambda ws, _: ws.write("versions/patches/whole", "other\n"),
        lambda ws, _: (ws.root / "versions/patches/whole").unlink(),
        lambda _, release: release(deps={"lib": {"skip": True}}),
        lambda _, release: release({"packages": ["absent"]}),
        wrong_tree,
    ],
)
def test_a_change_gives_what_a_store_with_no_memos_gives(ws, release, change):
    change(ws, release)
    warm = ws.run("check", "r1", "--locked", "--json", code=None)
    again = ws.run("check", "r1", "--locked", "--json", code=None)
    shutil.rmtree(Store().root / "memo")
    cold = ws.run("check", "r1", "--locked", "--json", code=None)
    assert cold.code and warm.json == again.json == cold.json


def test_a_script_runs_every_time_since_it_may_read_anything(ws, release):
    ws.write("versions/value", "1")
    ws.write("versions/set.sh", f"cp {ws.root}/versions/value notes\n")
    release(patches=["set.sh"])
    ws.run("lock", "r1")
    ws.run("check", "r1", "--locked")
    ws.write("versions/value", "2")
    assert "not up to date" in ws.run("check", "r1", "--locked", code=1).text


def test_lost_trees_are_fetched_again(ws, release, tmp_path):
    shutil.rmtree(Store().root / "git")
    ws.run("bundle", "r1", "-o", tmp_path / "r1.tar")
    ws.run("render", "r1", "--offline", "-o", tmp_path / "rendered")


def test_a_patch_that_is_saved_during_a_run_is_not_taken_for_the_earlier_one(
    ws, release, monkeypatch
):
    locked = ws.read("versions/patches/whole")
    ws.write("versions/patches/whole", "other\n")
    real = SourceResolver.source

    def saving_first(*arguments):
        ws.write("versions/patches/whole", locked)
        return real(*arguments)

    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(SourceResolver, "source", saving_first)
        ws.run("check", "r1", "--locked")
    ws.write("versions/patches/whole", "other\n")
    ws.run("check", "r1", "--locked", code=1)


def test_every_update_asks_the_index(ws, release, index):
    index.add(wheel("extra", "1.0"))
    release({"packages": ["extra"]})
    ws.run("lock", "r1")
    ws.run("lock", "r1", "--update", "extra")
    index.add(wheel("extra", "2.0"))
    ws.run("lock", "r1", "--update", "extra")
    assert ws.lock()["python"]["packages"]["extra"]["version"] == "2.0"
