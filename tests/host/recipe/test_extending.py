"""What a release keeps of the one that it extends."""

import json

import pytest

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace

OLD, NEW, TREE = "1" * 40, "2" * 40, "3" * 40
PIN = {"url": "https://localhost/a", "ref": "main", "commit": OLD, "tree": TREE}
FORK = "https://localhost/fork"


def extended(ws, parent, child):
    ws.release("r0", sources={"app": PIN | parent})
    ws.release(extends="versions/r0", sources={"app": child})
    return load(Workspace(ws.root), "r1").release.sources["app"]


def test_a_new_ref_is_built_instead_of_the_inherited_commit(ws, repo):
    fork = repo("fork", {"README": "the fork"})
    ws.release("r0", sources={"app": repo().pin()})
    ws.release(extends="versions/r0", sources={"app": {"url": fork.url, "ref": "main"}})
    assert ws.checkout() == {"README": "the fork"}


def test_a_lock_that_holds_the_inherited_commit_for_a_new_ref_is_refused(ws, repo):
    app = repo()
    pin = app.pin()
    app.aside("refs/heads/next", {"README": "next"})
    ws.release("r0", sources={"app": pin})
    ws.release(sources={"app": pin | {"ref": "next"}})
    ws.run("lock", "r1")
    ws.release(extends="versions/r0", sources={"app": {"ref": "next"}})
    ws.write("versions/r1.lock.json", json.dumps(ws.lock() | {"revision": 1}))
    assert "is inherited from versions/r0.yaml" in ws.check(code=1).about("app")
    ws.run("lock", "r1", "--update", "app")
    assert ws.checkout() == {"README": "next"}


def test_a_repeated_ref_that_has_left_the_inherited_commit_is_refused_by_an_update(ws, repo):
    app = repo()
    ws.release("r0", sources={"app": app.pin() | {"ref": "main"}})
    ws.release(extends="versions/r0", sources={"app": {"ref": "main"}})
    ws.run("lock", "r1")
    head = app.change({"README": "later"})
    ws.run("check", "r1", "--locked")
    assert "add 'commit: null'" in ws.run("lock", "r1", "--update", code=1).text
    ws.release(extends="versions/r0", sources={"app": {"ref": "main", "commit": None}})
    ws.run("lock", "r1", "--update")
    assert ws.lock()["sources"]["app"]["commit"] == head


def test_an_update_says_why_it_leaves_a_commit(ws, repo):
    ws.release("r0", sources={"app": repo().pin() | {"ref": "main"}})
    ws.release(extends="versions/r0")
    ws.run("lock", "r1")
    said = ws.run("lock", "r1", "--update").out
    assert "app: versions/r0.yaml:" in said and "imgbuild bump r1 app\n" in said
    assert "up to date" not in said


@pytest.mark.parametrize(
    ("child", "commit", "tree"),
    [
        ({"ref": "next"}, None, None),
        ({"url": FORK, "ref": "main"}, None, None),
        ({"url": FORK}, OLD, TREE),
        ({"ref": "main"}, OLD, TREE),
        ({"ref": None}, OLD, TREE),
        ({"commit": OLD}, OLD, TREE),
        ({"commit": NEW}, NEW, None),
        ({"commit": None}, None, None),
        ({"ref": "next", "tree": NEW}, None, NEW),
    ],
    ids=str,
)
def test_a_hash_is_inherited_only_with_what_it_stands_for(ws, child, commit, tree):
    source = extended(ws, {}, child)
    assert (source.commit, source.tree) == (commit, tree)


def test_a_dependency_with_a_new_commit_loses_the_inherited_tree(ws):
    parent = {"cmake": {}, "deps": {"lib": {"commit": OLD, "tree": TREE, "env": "LIB"}}}
    dep = extended(ws, parent, {"deps": {"lib": {"commit": NEW}}}).deps["lib"]
    assert (dep.commit, dep.tree, dep.env) == (NEW, None, "LIB")


def test_a_builder_given_by_name_alone_is_inherited(ws):
    build = extended(ws, {"build": "commands"}, {"build": {"run": ["make"]}}).build
    assert (build.with_, build.run) == ("commands", ("make",))


TWINS = {"patches": ["patches/attn/fix.yaml", "patches/moe/fix.yaml"]}


@pytest.mark.parametrize("name", ["patches/moe/fix.yaml", "moe/fix", "./patches/moe/fix.yaml"])
def test_only_the_named_patch_is_dropped(ws, name):
    patches = extended(ws, TWINS, {"patches": [{"drop": name}]}).patches
    assert [patch.file for patch in patches] == ["versions/patches/attn/fix.yaml"]


def test_a_script_that_is_marked_as_a_mod_is_dropped_by_its_folder(ws):
    parent = {"patches": [{"file": "mods/a/run.sh", "mod": "yes"}]}
    assert not extended(ws, parent, {"patches": [{"drop": "a"}]}).patches


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fix", "could be versions/patches/attn/fix.yaml or versions/patches/moe/fix.yaml"),
        ("patches/mla/fix.yaml", "there is no patch 'patches/mla/fix.yaml' to drop"),
        (["attn/fix", "moe/fix"], "'drop' takes the name or path of one patch"),
    ],
)
def test_a_drop_that_does_not_name_one_patch_is_refused(ws, name, message):
    ws.release("r0", sources={"app": PIN | TWINS})
    ws.release(extends="versions/r0", sources={"app": {"patches": [{"drop": name}]}})
    assert message in ws.run("check", "r1", code=2).err


def test_a_list_of_files_to_extend_is_refused_in_a_parent_too(ws):
    ws.release("r0", extends=["images/vllm-gb10"])
    ws.release(extends="versions/r0")
    assert "r0.yaml:3: 'extends' takes the name of one" in ws.run("check", "r1", code=2).err
