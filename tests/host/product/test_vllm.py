"""images/vllm on vLLM's real source distributions. EXHAUSTIVE=1 takes every version, not two."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from imgbuild.inputs.cmake.reader.declared import declared
from imgbuild.recipe.jit_key import jit_key
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.workspace import Workspace
from support import published
from support.git import Repo
from support.workspace import PROJECT, UNBUILT_BASE

VERSIONS = re.findall(r"vllm-([\d.]+)\.tar", published.LIST.read_text())
OLDEST_AND_NEWEST = [VERSIONS[0], VERSIONS[-1]]
# It has the conditional download of the real one.
CUTLASS = PROJECT / "scripts/rehearsal/stand-ins/cutlass/CMakeLists.txt"
GITHUB = "https://github.com/"


@pytest.fixture
def github(tmp_path):
    """Puts a version of vLLM where git looks for GitHub, with a stand-in for each dependency."""
    root = tmp_path / "github"
    Path(os.environ["GIT_CONFIG_GLOBAL"]).write_text(f'[url "{root}/"]\ninsteadOf = {GITHUB}\n')

    def publish(version):
        vllm = Repo(root / "vllm-project/vllm")
        vllm.git("rm", "-r", "--quiet", "--ignore-unmatch", ".")
        vllm.unpack_sdist(published.download(f"vllm-{version}.tar.gz"))
        paths = [vllm.path / "CMakeLists.txt", *vllm.path.glob("cmake/external_projects/*")]
        texts = {str(path.relative_to(vllm.path)): path.read_text() for path in paths}
        deps = declared(texts, {"VLLM_TARGET_DEVICE": "cuda"}, {})
        for dep in deps.values():
            stand_in = Repo(root / dep.url.removeprefix(GITHUB))
            if dep.name == "vllm-flash-attn":
                for path in ("csrc/composable_kernel", "third_party/aiter"):
                    stand_in.submodules[path] = ("../only-for-rocm", "1" * 40)
            if dep.name == "cutlass":
                shutil.copy(CUTLASS, stand_in.path)
            commit = stand_in.change({"python/triton_kernels/triton_kernels/a.py": version})
            if re.fullmatch("[0-9a-f]{40}", dep.tag):
                texts = {name: text.replace(dep.tag, commit) for name, text in texts.items()}
            else:
                stand_in.git("tag", "--force", dep.tag)
        vllm.change(texts, f"vLLM {version}")
        vllm.git("tag", f"v{version}")
        return set(deps)

    return publish


@pytest.mark.parametrize("version", VERSIONS if os.environ.get("EXHAUSTIVE") else OLDEST_AND_NEWEST)
def test_what_init_writes_is_a_complete_release(ws, github, real_index, tmp_path, version):
    deps = github(version)
    ws.run("init", "--vllm", f"v{version}")
    written, _, reuse = ws.read("versions/r1.yaml").partition("    build:\n")
    assert len(written.splitlines()) == 6 and reuse.endswith("reuse: true\n")
    # The servers of an index may disagree about a package that is only hours old.
    written = re.sub(r"as_of: \S+", "as_of: 2026-12-25", written)
    # Docker's registry and Ubuntu's snapshots are not asked by a test.
    offline = f"base: {UNBUILT_BASE}\napt: null\n"
    ws.write("versions/r1.yaml", written + offline)

    assert [f for f in ws.check().findings if f["level"] != "ok" and f["subject"] != "base"] == []

    ws.run("lock", "r1")
    lock = ws.lock()
    vllm, packages = lock["sources"]["vllm"], lock["python"]["packages"]
    assert set(vllm["deps"]) == deps
    assert vllm["package"]["version"] == f"{version}+g{vllm['commit'][:8]}"
    tree = tmp_path / "github/vllm-project/vllm"
    assert f'"torch == {packages["torch"]["version"]}"' in (tree / "pyproject.toml").read_text()
    named = json.loads((tree / "docker/versions.json").read_text())["variable"]
    assert packages["nvidia-nccl-cu13"]["version"] == named["NCCL_VERSION"]["default"]
    assert packages["nvidia-cublas"]["version"] == "13.8.2.12"
    assert packages["torch"]["file"].endswith("aarch64.whl")
    for subject in ("topk", "fa3", "c2x"):
        states = [patch["state"] for patch in vllm["patches"] if subject in patch["name"]]
        assert states.count("applied") == 1

    ws.run("render", "r1", "--locked", "-o", tmp_path / "out")
    dockerfile = (tmp_path / "out/Dockerfile").read_text()
    assert ("vllm/*qutlass*.so" in dockerfile) == ("qutlass" in deps)
    assert "AS vllm.dry-run" in dockerfile and "IMGBUILD_RETARGET=1" in dockerfile
    predicted = (tmp_path / "out/inputs/vllm.pins.cmake").read_text()
    assert set(re.findall(r"imgbuild_pin\(\[=\[(\S+)\]=\] ", predicted)) == deps
    assumed = re.findall(r"\[(?:CACHE|ENV)\]=\] \[=\[(\w+)", predicted)
    assert assumed == ["VLLM_TARGET_DEVICE"]
    assert not (tmp_path / "out/inputs/vllm.downloads").exists()
    assert "~/.cache/b12x" in dockerfile and "~/.humming" in dockerfile
    release = load(Workspace(ws.root), "r1").release
    other = ws.lock()
    other["python"]["packages"]["apache-tvm-ffi"]["sha256"] = packages["torch"]["sha256"]
    assert jit_key(release, Lock(**other), {}) != jit_key(release, Lock(**lock), {})

    assert packages["nvidia-cuda-nvcc"]["version"].startswith("13.0.")

    # The real wheel fits, and has the tree's Python. But our repository has another commit.
    ws.write("versions/r1.yaml", f"{written}    build:\n{reuse}{offline}")
    [doubt] = [f for f in ws.check(code=1).findings if f["level"] == "error"]
    assert re.search(
        r"aarch64.whl may not be built from \S+ it names the commit \w+$", doubt["detail"]
    )
    accepted = f"accept: {{wheel-commit: [{doubt['doubt'][1]}]}}\n"
    ws.write("versions/r1.yaml", ws.read("versions/r1.yaml") + accepted)
    ws.run("lock", "r1")
    origins = ws.lock()["sources"]["vllm"]["reuse"]["libraries"]
    for library in ("_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn/_vllm_fa2_C"):
        assert origins[f"vllm/{library}.abi3.so"] == "wheel"

    rtx_pro_6000 = 'platform: linux/amd64\ncuda_arch: "12.0"\n'
    ws.write("versions/r1.yaml", written + offline + rtx_pro_6000)
    ws.run("lock", "r1")
    assert ws.lock()["python"]["packages"]["torch"]["file"].endswith("x86_64.whl")


def test_fit_stops_at_the_last_version_that_takes_every_patch(ws, github, real_index, tmp_path):
    """vLLM 0.32 removed the variable that our own patch changes."""
    some = ["0.28.0", "0.31.0", "0.32.0", "0.33.0"]
    first, *later = VERSIONS if os.environ.get("EXHAUSTIVE") else some
    github(first)
    vllm = Repo(tmp_path / "github/vllm-project/vllm")
    timeout = '"VLLM_ENGINE_ITERATION_TIMEOUT_S", "60"'
    envs = (vllm.path / "vllm/envs.py").read_text().replace(timeout, timeout.replace("60", "600"))
    ws.write("versions/patience.diff", vllm.diff({"vllm/envs.py": envs}))
    source = {"ref": "main", "patches": ["patience.diff"], "build": {"version": "0.28+g{commit}"}}
    ws.release(extends="images/vllm", as_of="2026-09-07", apt=None, sources={"vllm": source})
    ws.run("lock", "r1")
    for version in later:
        github(version)

    result = ws.run("bump", "r1", "vllm", "--fit", "--json").json
    assert result["gained"][0].endswith("vLLM 0.31.0")
    [cause] = result["blocked"]["findings"]
    assert (result["blocked"]["subject"], cause["subject"]) == (
        "vLLM 0.32.0",
        "vllm patch patience",
    )
    assert "vllm/envs.py" in cause["detail"]
    assert ws.lock()["sources"]["vllm"]["commit"] == vllm.git("rev-parse", "v0.31.0")
    assert [note.split()[:2] for note in result["notes"]] == [["Moved", "'as_of'"]]
    ws.run("check", "r1", "--locked")
