"""What the patches of images/vllm leave out of a compile, by vLLM's own setup.py and CMake."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from imgbuild.cuda import fatbin
from support import cuda
from support.published import files_of
from support.workspace import PROJECT

pytestmark = pytest.mark.programs("g++", "make")

ATTENTION = PROJECT / "scripts/rehearsal/stand-ins/vllm-flash-attn"
BUILD_FILES = (
    r"setup\.py|CMakeLists\.txt|cmake/[^/]*\.cmake|vllm/envs\.py|tools/build_rust\.py"
    r"|requirements/.*txt"
    r"|csrc/.*/(common\.hpp|scaled_mm_entry\.cu|marlin.*/generate_kernels\.py)"
)
# setup.py runs as it is, on stand-ins for the packages that it imports.
SETUP = """
import os, runpy, sys, setuptools
from unittest.mock import MagicMock

for name in ("setuptools_rust", "setuptools_rust.build", "setuptools_scm", "torch", "torch.utils"):
    sys.modules[name] = MagicMock()
sys.modules["setuptools_scm"].get_version.return_value = "1"
sys.modules["torch"].version = MagicMock(cuda="13.0", hip=None, xpu=None)
sys.modules["torch.utils.cpp_extension"] = MagicMock(CUDA_HOME=os.environ["CUDA_HOME"])

def build_attention(ext_modules, cmdclass, **_):
    attention = [module for module in ext_modules if module.name.endswith(("_fa2_C", "_fa3_C"))]
    command = cmdclass["build_ext"](setuptools.Distribution({"ext_modules": attention}))
    command.ensure_finalized()
    command.build_extensions()

setuptools.setup = build_attention
runpy.run_path("setup.py")
"""
# In place of vLLM's own, which needs torch.
CMAKE = f"""
cmake_minimum_required(VERSION 3.26)
set(CMAKE_CUDA_COMPILER_FORCED ON)
project(vllm CUDA)
include(cmake/utils.cmake)
set(CUDA_ARCHS $ENV{{TORCH_CUDA_ARCH_LIST}})
function(define_extension_target name DESTINATION folder LANGUAGE cuda SOURCES kernel)
  add_library(${{name}} OBJECT ${{kernel}})
  set_target_properties(${{name}} PROPERTIES CUDA_ARCHITECTURES OFF)
  install(FILES $<TARGET_OBJECTS:${{name}}> DESTINATION vllm COMPONENT ${{name}})
endfunction()
include({ATTENTION}/CMakeLists.txt)
"""


def tree_of(version, folder, *patches):
    files = dict(files_of(f"vllm-{version}", BUILD_FILES))
    for patch in patches:
        for edit in yaml.safe_load((PROJECT / patch).read_text())["edits"]:
            assert files[edit["file"]].count(edit["find"]) == edit.get("count", 1)
            files[edit["file"]] = files[edit["file"]].replace(edit["find"], edit["replace"])
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def build_attention(tree, arch):
    (tree / "CMakeLists.txt").write_text(CMAKE)
    shutil.copytree(ATTENTION / "csrc", tree / "csrc", dirs_exist_ok=True)
    (tree / "csrc/fa2.cu").write_text("__global__ void fa2() {}\n")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CUDA_HOME": str(cuda.TOOLKIT),
        "LIBRARY_PATH": str(cuda.TOOLKIT / "lib"),
        "CCACHE_DISABLE": "1",
        "NVCC_APPEND_FLAGS": cuda.LIGHTER,
        "VLLM_TARGET_DEVICE": "cuda",
        "VLLM_VERSION_OVERRIDE": "1",
        "TORCH_CUDA_ARCH_LIST": arch,
    }
    command = [sys.executable, "-c", SETUP]
    return subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True, check=False)


def targets(path):
    with path.open("rb") as file:
        return [target for unit in fatbin.units(file) for target in unit.targets()]


@pytest.mark.parametrize(
    ("version", "arch", "fa3"), [("0.28.0", "12.1a", None), ("0.36.0", "9.0a", ["sm_90a"])]
)
def test_flash_attention_3_is_built_only_for_hopper(tmp_path, version, arch, fa3):
    tree_of(version, tmp_path, "images/vllm/patches/fa3-only-on-hopper.yaml")
    ran = build_attention(tmp_path, arch)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    built = {path.name: targets(path) for path in tmp_path.glob("build/lib*/vllm/*.o")}
    assert "compute_80" in built["fa2.cu.o"]
    assert built.get("fa3.cu.o") == fa3


def test_without_the_patch_the_stand_in_fails_for_a_gb10(tmp_path):
    tree_of("0.36.0", tmp_path)
    ran = build_attention(tmp_path, "12.1a")
    assert ran.returncode != 0
    assert "built for a GPU other than Hopper" in ran.stdout + ran.stderr


def scaled_mm(tree, arch):
    """The sources that vLLM's CMake adds for CUTLASS 2, and the entry point's calls into them."""
    entry = next(tree.rglob("scaled_mm_entry.cu"))
    start = r"cuda_archs_loose_intersection\(SCALED_MM_2X|optional_cuda_sources\(scaled_mm_c2x"
    block = rf"({start}).*?\n  endif\(\)"
    block = re.search(block, (tree / "CMakeLists.txt").read_text(), re.DOTALL)[0]
    (tree / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.26)\nproject(vllm NONE)\ninclude(cmake/utils.cmake)\n"
        f"set(CUDA_ARCHS {arch})\nset(SCALED_MM_3X_ARCHS 9.0a 12.1a)\n{block}\n"
        f"get_property(own SOURCE {entry} PROPERTY COMPILE_DEFINITIONS)\n"
        "list(APPEND own ${VLLM_STABLE_EXT_DEFINES})\n"
        'list(TRANSFORM own PREPEND -D)\nlist(JOIN own " " own)\n'
        'file(WRITE sources "${VLLM_STABLE_EXT_SRC}")\n'
        'file(WRITE flags "${VLLM_GPU_FLAGS} ${own}")'
    )
    subprocess.run(["cmake", "-B", "build"], cwd=tree, check=True, capture_output=True)
    command = ["gcc", "-E", "-xc++", *(tree / "flags").read_text().split(), "-"]
    code = subprocess.check_output(
        command, input=re.sub("#include.*", "", entry.read_text()), text=True
    )
    calls = re.findall(r"^ +(cutlass_scaled_mm\w*_sm(?:75|80|89))\(", code, re.MULTILINE)
    return "scaled_mm_c2x.cu" in (tree / "sources").read_text(), len(calls)


@pytest.mark.parametrize("arch", ["12.1a", "12.0", "9.0a", "8.9", "8.0"])
@pytest.mark.parametrize(
    ("version", "form"), [("0.28.0", "-until-0-31"), ("0.35.0", "-until-0-35"), ("0.36.0", "")]
)
def test_scaled_mm_c2x_stays_only_up_to_ada(tmp_path, version, form, arch):
    tree_of(version, tmp_path)
    unpatched = scaled_mm(tmp_path, arch)
    assert unpatched[0] and unpatched[1] >= 4
    tree_of(version, tmp_path, f"images/vllm/patches/drop-c2x-after-ada{form}.yaml")
    assert scaled_mm(tmp_path, arch) == (unpatched if arch.startswith("8") else (False, 0))


@pytest.mark.parametrize(
    ("version", "form", "rehearsal"), [("0.28.0", "-until-0-31", ""), ("0.36.0", "", "upstream/")]
)
def test_the_rehearsals_patch_applies_on_top(tmp_path, version, form, rehearsal):
    ours = f"images/vllm/patches/drop-c2x-after-ada{form}.yaml"
    tree_of(version, tmp_path, ours, f"scripts/rehearsal/{rehearsal}patches/fewer-kernels.yaml")
    assert scaled_mm(tmp_path, "12.1a") == (False, 0)
