"""A lock keeps the revision of the built-in files that it was made with."""

import hashlib
import json

import pytest
import yaml

from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches import faults
from imgbuild.inputs.patches.series import Target, apply_one
from imgbuild.recipe.load import load
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.workspace import LATEST_REVISION, Workspace
from imgbuild.store.store import Store
from support.published import files_of
from support.workspace import PROJECT

TREE = (
    r"pyproject\.toml|setup\.py|requirements/.*txt|(setup_extensions|lmcache|vllm|b12x)/__init__\.py"
    r"|vllm/platforms/cuda\.py|vllm/.*/(sparse_attn_indexer|rms_norm_tp)\.py|CMakeLists\.txt"
)
OF_THE_FORK = {"vllm": {"vllm/v1/attention/backends/registry.py": "B12X = 'b12x'\n"}}


@pytest.fixture
def locked_by_the_first_release(ws, repo, real_index, earlier_release):
    sources = {}
    for name, version in {"vllm": "0.28.0", "lmcache": "0.5.4", "b12x": "1.3.0"}.items():
        pin = repo(name, files_of(f"{name}-{version}", TREE) | OF_THE_FORK.get(name, {})).pin()
        sources[name] = pin | dict.fromkeys(("ref", "cmake", "deps"))
    ws.release(extends="versions/r27", apt=None, sources=sources)
    earlier_release("first")[1]("lock", "r1", cwd=ws.root)


def states(ws):
    return {patch["name"]: patch["state"] for patch in ws.lock()["sources"]["vllm"]["patches"]}


def test_a_lock_of_the_first_release_stands_until_it_is_moved_on(ws, locked_by_the_first_release):
    def retargets():
        return load(Workspace(ws.root), "r1").release.toolchain.retarget

    def rdma():
        ws.write("versions/r1.yaml", release.replace("apt: null", ""))
        has = "rdma-core" in load(Workspace(ws.root), "r1").release.apt.run
        ws.write("versions/r1.yaml", release)
        return has

    release, lock = ws.read("versions/r1.yaml"), ws.read("versions/r1.lock.json")
    said = ws.run("check", "r1", "--locked", "--json").about("built-in")
    assert "no rdma-core" in said and "imgbuild lock r1 --update built-in" in said
    ws.run("lock", "r1")
    assert ws.read("versions/r1.lock.json") == lock
    assert (rdma(), states(ws)["b12x-sparse-mla"]) == (True, "applied")
    assert ws.lock()["python"]["packages"]["nvidia-cublas"]["version"] == "13.1.1.3"
    assert not retargets() and "fa3-only-on-hopper" not in states(ws)

    assert (
        f"built-in revision: 1 -> {LATEST_REVISION}"
        in ws.run("lock", "r1", "--update", "built-in").out
    )
    assert (rdma(), states(ws)["b12x-sparse-mla"]) == (False, "applied")
    assert retargets() and states(ws)["fa3-only-on-hopper"] == "applied"
    # It is newer than r27's `as_of`.
    assert ws.lock()["python"]["packages"]["nvidia-cublas"]["version"] == "13.8.2.12"
    lmcache = ws.lock()["sources"]["lmcache"]
    assert lmcache["package"]["version"].endswith(lmcache["commit"][:8])
    assert ws.run("check", "r1", "--locked", "--json").about("built-in") == ""


def with_revision(ws, revision):
    ws.release()
    ws.run("lock", "r1")
    ws.write("versions/r1.lock.json", json.dumps(ws.lock() | {"revision": revision}))


def test_a_revision_that_changes_none_of_a_releases_files_is_not_mentioned(ws):
    with_revision(ws, 1)
    assert ws.run("check", "r1", "--locked", "--json").about("built-in") == ""
    ws.run("lock", "r1", "--update")
    assert ws.lock()["revision"] == LATEST_REVISION


def test_an_image_that_is_newer_than_the_lock_brings_its_revision(ws):
    with_revision(ws, 1)
    ws.release(extends="images/vllm", as_of="2026-12-01", sources={"vllm": {"ref": "v0.35.0"}})
    assert load(Workspace(ws.root), "r1").workspace.revision == 2


@pytest.mark.parametrize("revision", range(1, LATEST_REVISION + 1))
def test_ptx_that_the_driver_refuses_blocks_the_tag_in_every_revision(ws, revision):
    with_revision(ws, revision)
    ws.release(extends="versions/r27")
    recipe = load(Workspace(ws.root), "r1")
    gate = recipe.release.gates["ptx"]
    assert (recipe.workspace.revision, gate.advisory, gate.optional) == (revision, False, False)


@pytest.mark.parametrize("revision", range(1, LATEST_REVISION + 1))
def test_no_revision_chooses_a_backend_that_the_tree_lacks(ws, revision):
    with_revision(ws, revision)
    ws.release(extends="versions/r27")
    recipe = load(Workspace(ws.root), "r1")
    [patch] = (patch for patch in recipe.patches() if patch.name == "b12x-sparse-mla")
    files = files_of("vllm-0.28.0", r"vllm/(platforms/cuda|v1/attention/backends/registry)\.py")
    tree = Tree(Objects(Store()), {}).with_files({n: text.encode() for n, text in files.items()})
    assert (
        apply_one(tree, read_patch(recipe.workspace, patch), Target(run_script=None)).state
        == "skipped"
    )


def test_a_lock_from_a_later_imgbuild_is_refused(ws):
    with_revision(ws, LATEST_REVISION + 1)
    assert "Upgrade imgbuild" in ws.run("check", "r1", code=2).err


def test_the_built_in_settings_change_only_with_a_new_revision():
    """If this fails after such a change, follow revisions/README.md, then update both values."""
    folders = (PROJECT / name for name in ("build", "images", "versions"))
    paths = sorted(path for folder in folders for path in folder.rglob("*.yaml"))
    paths.remove(faults.FILE)  # It holds for every revision.
    settings = repr([yaml.load(path.read_text(), yaml.BaseLoader) for path in paths])
    assert (LATEST_REVISION, hashlib.sha256(settings.encode()).hexdigest()[:12]) == (
        4,
        "383311d59f46",
    )
