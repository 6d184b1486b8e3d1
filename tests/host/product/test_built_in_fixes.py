"""A tree that has the fault of a built-in fix takes the fix, or is refused."""

import json
import re
import zipfile

import pytest

from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.faults import faults
from imgbuild.inputs.patches.series import Target, apply_one
from imgbuild.recipe.load import load
from imgbuild.recipe.patch import Patch, read_patch
from imgbuild.recipe.workspace import LATEST_REVISION, Workspace
from imgbuild.store.store import Store
from support import published
from support.marks import repetition
from support.workspace import PROJECT

VERSIONS = re.findall(r"vllm-([\d.]+)\.tar", published.LIST.read_text())
FOLDER = "images/vllm-gb10/patches"
INDEXER = "vllm/model_executor/layers/sparse_attn_indexer.py"
FILES = (
    r"CMakeLists\.txt|setup\.py|vllm/platforms/cuda\.py|vllm/v1/attention/backends/registry\.py"
    r"|vllm/model_executor/.*(indexer|minimax).*\.py|csrc/.*/(common\.hpp|scaled_mm_entry\.cu)"
)
CHOICE = "use_persistent_topk = current_platform.is_cuda() and"
REWORDED = "use_persistent_topk = current_platform.is_cuda_alike() and"
GUARDED = "use_persistent_topk = not current_platform.is_device_capability_family(120) and"
# The lines of the fork that its two patches are about.
FORK = {
    "vllm/models/glm5next/nvidia/mtp_draft_head.py": (
        "major, minor = capability()\nif (major, minor) != (12, 0):\n    refuse()\n"
    ),
    "vllm/v1/worker/gpu/boundary_checkpoint.py": (
        "def _restore_state(\n    block, slot\n):\n    source = pool_ptr + block.to(tl.int64)\n"
        "    destination = (base + slot.to(tl.int64))\n\n\ndef _copy():\n    block.to(tl.int64)\n"
    ),
}


def tree_of(files):
    return Tree(Objects(Store()), {}).with_files({n: text.encode() for n, text in files.items()})


def fixed(ws, tree, name):
    return apply_one(
        tree, read_patch(Workspace(ws.root), Patch(file=name)), Target(run_script=None)
    )


def test_each_built_in_patch_is_a_fix_with_a_test_or_only_saves_time(ws):
    patches = [
        patch
        for name in ("r27", "sglang-gb10")
        for patch in load(Workspace(ws.root), name).patches()
    ]
    shipped = {str(path.relative_to(PROJECT)) for path in PROJECT.glob("images/*/patches/*")}
    assert {patch.file for patch in patches} == shipped
    assert {patch.file for patch in patches if not patch.optional} == faults().keys()
    assert all(patch.name.startswith(("fa3-", "drop-c2x-")) for patch in patches if patch.optional)


@pytest.mark.parametrize("version", [VERSIONS[0], *map(repetition, VERSIONS[1:-1]), VERSIONS[-1]])
def test_a_real_vllm_has_a_fault_until_it_takes_the_fix(ws, version):
    tree = tree_of(published.files_of(f"vllm-{version}", FILES) | FORK)
    names = [name for name in faults() if name.startswith(FOLDER)]
    is_early = version < "0.30"
    absent = [
        f"{FOLDER}/{name}.yaml" for name in ("indexer-topk-fallback", "b12x-sparse-mla") if is_early
    ]
    assert [name for name in names if not faults()[name].is_in(tree, "12.1a")] == absent
    for name in names:
        outcome = fixed(ws, tree, name)
        assert not outcome.guesses
        tree = outcome.tree
    assert [name for name in names if faults()[name].is_in(tree, "12.1a")] == []


def test_sglang_has_its_fault_until_it_takes_the_fix(ws):
    name = "images/sglang-gb10/patches/tiles-for-gb10.yaml"
    path = "kernels/ops/attention/dsa/tilelang_kernel.py"
    with zipfile.ZipFile(published.download("sglang-*.whl")) as wheel:
        tree = tree_of({path: wheel.read(f"sglang/{path}").decode()})
    assert faults()[name].is_in(tree, "12.1a")
    assert not faults()[name].is_in(fixed(ws, tree, name).tree, "12.1a")


@pytest.fixture
def fork(ws, repo):
    """Writes a release of vLLM with the built-in patches of a revision, and one line reworded."""

    def release(line=CHOICE, *patches, version="0.28.0", revision=LATEST_REVISION, **keys):
        files = dict(published.files_of(f"vllm-{version}", FILES))
        files[INDEXER] = files[INDEXER].replace(CHOICE, line)
        source = repo("vllm", files).pin() | dict.fromkeys(("ref", "build", "cmake", "deps"))
        sources = {"vllm": source | {"patches": list(patches)}, "lmcache": None, "b12x": None}
        ws.release()
        ws.run("lock", "r1")
        ws.write("versions/r1.lock.json", json.dumps(ws.lock() | {"revision": revision}))
        ws.release(extends="images/vllm-gb10", apt=None, python=None, sources=sources, **keys)

    return release


@pytest.mark.parametrize("revision", [1, 2, LATEST_REVISION])
def test_a_fork_that_rewords_the_line_at_fault_is_refused(ws, fork, revision):
    fork(REWORDED, revision=revision)
    said = ws.check(code=1).about("vllm patch topk-fallback")
    assert "seems to have its fault: persistent top-k" in said and REWORDED in said
    assert "{drop: topk-fallback}" in said
    assert ("imgbuild lock r1 --update built-in" in said) == (revision < LATEST_REVISION)


@pytest.mark.parametrize("revision", [1, 2, 3])
def test_a_fork_that_fixes_the_fault_in_its_own_words_needs_no_key(ws, fork, revision):
    fork(GUARDED, revision=revision)
    assert [f for f in ws.check().findings if f["kind"] == "patch" and f["level"] != "ok"] == []
    ws.run("lock", "r1")
    pins = ws.lock()["sources"]["vllm"]["patches"]
    assert [pin["state"] for pin in pins if pin["name"] == "topk-fallback"] == ["skipped"]


def test_a_later_patch_may_fix_the_fault(ws, fork):
    fork(REWORDED, ws.edits("mine", (INDEXER, REWORDED, GUARDED)))
    assert "does not have its fault" in ws.check().about("vllm patch topk-fallback")


def test_a_fix_may_be_dropped(ws, fork):
    fork(REWORDED, {"drop": "topk-fallback"})
    assert ws.check().about("vllm patch topk-fallback") == ""


def test_another_gpu_does_not_have_the_fault(ws, fork):
    fork(REWORDED, cuda_arch="9.0a")
    assert "does not have its fault" in ws.check().about("vllm patch topk-fallback")


def test_a_first_revision_lock_of_a_later_vllm_is_mended_by_the_newest_fixes(ws, fork):
    fork(version="0.36.0", revision=1)
    assert "--update built-in" in ws.check(code=1).about("vllm patch topk-fallback")
    ws.run("lock", "r1", "--update", "built-in")
    ran = ws.check()
    assert ran.about("vllm patch indexer-topk-fallback") == "ok: applied"
    assert [f for f in ran.findings if f["kind"] == "patch" and f["level"] != "ok"] == []


def test_a_workspace_cannot_replace_the_tests_for_faults(ws):
    ws.write("images/lib/faults.yaml", "{}\n")
    ws.release()
    assert "no workspace can replace" in ws.run("check", "r1", code=2).text
