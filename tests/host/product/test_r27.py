"""r27 cannot be fetched without GitHub, so its public relatives stand in for its trees."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

import pytest

from imgbuild import __version__
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.render import render
from imgbuild.inputs.apt.packages import archive_settings
from imgbuild.inputs.cmake.reader.declared import declared
from imgbuild.inputs.layout import Layout
from imgbuild.recipe.load import load
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.workspace import Workspace
from support.published import files_of

GOLDEN = Path(__file__).with_name("r27.Dockerfile")
CMAKE = r"CMakeLists\.txt|cmake/external_projects/.*"
PATCHED = r"setup\.py|vllm/platforms/cuda\.py|vllm/.*/(sparse_attn_indexer|rms_norm_tp)\.py"


def stand_in(*words, digits=40):
    """A hash for a test lock, in the place of one that only a real lock can know."""
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:digits]


def test_r27s_dockerfile_is_as_it_was(ws):
    """After a deliberate change, run this with UPDATE_GOLDEN=1 and read the diff."""
    recipe = load(Workspace(ws.root), "r27")

    def pin(name, given, url):
        commit, tree = (getattr(given, key) or stand_in(name, key) for key in ("commit", "tree"))
        return {"url": url, "commit": commit, "tree": tree, "result": stand_in(name, "result")}

    def files(**groups):
        return {
            name.partition("_")[0]: {
                "version": "1",
                "file": name,
                "sha256": stand_in(name, digits=64),
                "size": 1,
                "groups": used,
            }
            for name, used in ((name.replace("__", "."), used) for name, used in groups.items())
        }

    sources = {
        name: pin(name, source, source.url)
        | {"ref": source.ref, "native": stand_in(name, "native")}
        | {"package": {"name": name, "version": "1.0", "files": stand_in(name, digits=64)}}
        | {
            "deps": {
                dep: pin(dep, given, f"https://example.invalid/{dep}")
                for dep, given in source.deps.items()
            }
        }
        for name, source in recipe.release.sources.items()
    }
    wheels = files(
        torch_1__whl=["build", "run"], uv_1__whl=["installer"], instanttensor_1__tar__gz=["run"]
    )
    image, _, digest = recipe.release.base.partition("@")
    lock = Lock(
        format=1,
        release="r27",
        platform=recipe.release.platform,
        cuda_arch=recipe.release.cuda_arch,
        base={"image": image, "digest": digest},
        sources=sources,
        python={"inputs": stand_in("python", digits=64), "packages": wheels},
        apt={
            "inputs": stand_in("apt", digits=64),
            "packages": files(ccache_1__deb=["build"], python3_1__deb=["run"]),
        },
    )
    layouts = {
        name: Layout(
            stand_in(name, "native"),
            (name,),
            {part: stand_in(name, part) for part in ("python", "patched")},
            {f"{name}/model.py": 0o644},
            cuda_files=100 if name == "vllm" else 0,
        )
        for name in sources
    }
    rendering = render(Plan(recipe, lock, layouts, {}, archive_settings(recipe), base_layers=0))
    # The key follows every script, which would make this file change with each of them.
    dockerfile = rendering.files["Dockerfile"].decode().replace(rendering.key, "KEY")
    dockerfile = re.sub(r"(?<=imgbuild.jit.key=)\w+", "KEY", dockerfile)
    dockerfile = dockerfile.replace(f"imgbuild.version={__version__}", "imgbuild.version=VERSION")
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(dockerfile)
    assert dockerfile == GOLDEN.read_text()

    built = dockerfile.partition("# ---- Build")[2]
    assert len(re.findall(r"^RUN --network=none", built, re.MULTILINE)) == len(
        re.findall(r"^RUN", built, re.MULTILINE)
    )
    compiling = [stage for stage in built.split("\nFROM ") if "/ccache" in stage]
    assert [stage.count("ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16") for stage in compiling] == [
        1
    ] * 5


def test_r27s_python_packages_lock_for_aarch64(ws, repo, real_index):
    sources = {}
    for name, version in {"vllm": "0.28.0", "lmcache": "0.5.4", "b12x": "1.3.0"}.items():
        files = files_of(
            f"{name}-{version}",
            rf"pyproject\.toml|setup\.py|requirements/.*txt|(setup_extensions|{name})/__init__\.py",
        )
        sources[name] = repo(name, files).pin() | dict.fromkeys(("ref", "patches", "cmake", "deps"))
    ws.release(extends="versions/r27", apt=None, sources=sources)
    ws.run("lock", "r1")
    packages = ws.lock()["python"]["packages"]
    assert packages["torch"]["file"] == "torch-2.13.0-cp312-cp312-manylinux_2_28_aarch64.whl"
    assert [name for name, pin in packages.items() if not pin["file"].endswith(".whl")] == [
        "instanttensor"
    ]
    assert [packages[name]["version"] for name in ("flashinfer-python", "nvidia-cutlass-dsl")] == [
        "0.6.17",
        "4.6.2",
    ]
    assert "flashinfer-cubin" not in packages and len(packages) > 200


def as_cmake_has_it(text, folder):
    """The first clone that CMake itself would start, told by a FetchContent that stops there."""
    report = (
        'cmake_parse_arguments(A "" "GIT_REPOSITORY;GIT_TAG" "" ${ARGN})\n'
        'message("pin ${name} ${A_GIT_REPOSITORY} ${A_GIT_TAG}")\nmessage(FATAL_ERROR)'
    )
    (folder / "FetchContent.cmake").write_text(
        "".join(
            f"function(FetchContent_{verb} name)\n{report}\nendfunction()\n"
            for verb in ("Declare", "Populate")
        )
    )
    (folder / "script.cmake").write_text(
        f"cmake_minimum_required(VERSION 3.26)\ninclude(FetchContent)\n{text}"
    )
    variables = [f"-DCMAKE_MODULE_PATH={folder}", "-DVLLM_TARGET_DEVICE=cuda"]
    command = ["cmake", *variables, "-P", folder / "script.cmake"]
    return re.search(
        r"^pin (.*)", subprocess.run(command, capture_output=True, text=True).stderr, re.MULTILINE
    )[1]


@pytest.mark.parametrize(("version", "count"), [("0.28.0", 9), ("0.29.0", 9), ("0.30.0", 10)])
def test_every_source_that_vllms_cmake_declares_is_found_with_cmakes_own_pin(
    version, count, tmp_path
):
    files = dict(sorted(files_of(f"vllm-{version}", CMAKE).items()))
    top, *projects = files.values()
    cutlass = top[
        top.index("set(CUTLASS_REVISION") : top.index("FetchContent_MakeAvailable(cutlass)")
    ]
    found = declared(files, {"VLLM_TARGET_DEVICE": "cuda"}, {})
    assert {f"{d.name} {d.url} {d.tag}" for d in found.values()} == {
        as_cmake_has_it(text, tmp_path) for text in (cutlass, *projects)
    }
    assert len(found) == count


def test_a_bump_from_0_28_to_0_29_reports_all_that_follows(ws, repo):
    """Each real pin becomes a commit, of one stand-in repository, whose message is that pin."""
    deps, vllm = repo("deps"), repo("vllm")
    for tag in ("v4.4.2", "v3.5.1"):
        deps.change({"python/triton_kernels/triton_kernels/a": tag})
        deps.git("tag", tag)
    commits = {}

    def local(pin):
        return commits.get(pin[0]) or commits.setdefault(pin[0], deps.change({"pin": pin[0]}))

    for version in ("0.28.0", "0.29.0"):
        files = files_of(f"vllm-{version}", f"{CMAKE}|{PATCHED}")
        vllm.change(
            {name: re.sub(r"\b[0-9a-f]{40}\b", local, text) for name, text in files.items()},
            version,
        )
        vllm.git("tag", version)
    names = load(Workspace(ws.root), "r27").release.sources["vllm"].deps
    source = {"url": vllm.url, "ref": "0.28.0", "commit": None, "tree": None, "build": None}
    source["deps"] = {name: {"url": deps.url, "commit": None, "tree": None} for name in names}
    ws.release(
        extends="versions/r27",
        apt=None,
        python=None,
        sources={"vllm": source, "lmcache": None, "b12x": None},
    )
    ws.run("lock", "r1")

    ran = ws.run("bump", "r1", "vllm", "0.29.0", "--json")
    real = {commit[:12]: pin[:8] for pin, commit in commits.items()}
    moved = {
        c["subject"]: (real[c["old"]], real[c["new"]])
        for c in ran.json["changes"]
        if c["subject"].startswith("source vllm/")
    }
    assert moved == {
        "source vllm/flashkda": ("053de1b7", "ee0be888"),
        "source vllm/flashmla": ("a8f794d1", "0397728d"),
        "source vllm/vllm-flash-attn": ("f3e1a4f7", "06bdd47c"),
    }
    assert {patch["name"]: patch["state"] for patch in ws.lock()["sources"]["vllm"]["patches"]} == {
        **dict.fromkeys(
            ("keep-sm121-target", "fa3-only-on-hopper", "topk-fallback", "no-fused-norm-over-ipc"),
            "applied",
        ),
        **{f"drop-c2x-after-ada{form}": "skipped" for form in ("", "-until-0-35", "-until-0-31")},
        **dict.fromkeys(("indexer-topk-fallback", "b12x-sparse-mla"), "skipped"),
        **dict.fromkeys(("draft-head-on-sm121", "cast-checkpoint-scalars"), "skipped"),
    }
