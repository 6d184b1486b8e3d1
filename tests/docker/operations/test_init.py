import hashlib

import pytest

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support import engines

A, B, C = (hashlib.sha1(letter).hexdigest() for letter in (b"a", b"b", b"c"))
CLEAN = f"""\
VLLM_REPO=http://127.0.0.1:1/vllm
VLLM_PIN={A}
VLLM_TREE={B}
FLASH_MLA_PIN={C}
MY_TOOL_REPO=http://127.0.0.1:1/tool
MY_TOOL_PIN=v1.0
TORCH_CUDA_ARCH_LIST=12.1a
MAX_JOBS=8
NCCL_PIN={C}
MODEL=glm
"""
TYPED = f"""\
#!/bin/bash
# Our pins, déjà vu.
export HOST="http://127.0.0.1:1"
export VLLM_REPO="${{HOST}}/vllm"
export VLLM_PIN='{A.upper()}'   # it's the release
VLLM_TREE = {B}

FLASH_MLA_PIN="${{FLASH_MLA_PIN:-{C}}}"
MY_TOOL_REPO=$HOST/tool
MY_TOOL_PIN="v1.0" # "the first"
TORCH_CUDA_ARCH_LIST="12.1A"
  MAX_JOBS=8
NCCL_PIN={C}
MODEL=glm
STAMP=$(touch ran)
"""


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode(), TYPED.encode(), TYPED.replace("\n", "\r\n").encode("utf-16")],
    ids=["clean", "typed", "UTF-16"],
)
def test_a_versions_env_is_carried_over(ws, content):
    ws.run("init", "r9", "--from", ws.write("versions.env", content), "--json")
    recipe = load(Workspace(ws.root), "r9")
    release, vllm = recipe.release, recipe.release.sources["vllm"]
    assert vllm.url == "http://127.0.0.1:1/vllm"
    assert vllm.commit == A
    assert vllm.tree == B
    assert vllm.build.with_ == "vllm"
    assert (vllm.deps["flashmla"].commit, vllm.deps["flashmla"].env) == (C, "FLASH_MLA_SRC_DIR")
    assert (list(release.sources), release.sources["my-tool"].ref) == (["vllm", "my-tool"], "v1.0")
    assert (release.cuda_arch, release.jobs.max) == ("12.1a", 8)
    assert not [gate for gate in recipe.gates if gate.startswith(("b12x", "lmcache"))]
    assert not (ws.root / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode(), TYPED.encode(), TYPED.replace("\n", "\r\n").encode("utf-16")],
    ids=["clean", "typed", "UTF-16"],
)
def test_what_cannot_be_carried_over_is_listed(ws, content):
    left = ws.run("init", "r9", "--from", ws.write("versions.env", content), "--json").json["left"]
    assert left.keys() - {"HOST", "STAMP"} == {"NCCL_PIN", "MODEL"}


def test_a_variable_with_two_values_is_ambiguous(ws):
    path = ws.write("versions.env", f"{CLEAN}VLLM_PIN={C}\n")
    said = ws.run("init", "--from", path, code=2).err
    assert "versions.env:11: VLLM_PIN is given another value on line 2" in said


def test_init_overwrites_nothing(ws):
    ws.write("versions/r1.yaml", "mine")
    assert "would be overwritten" in ws.run("init", code=2).err
    assert [path.name for path in ws.root.rglob("*")] == ["versions", "r1.yaml"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"CUTLASS_PIN={A}\nCUTLASS_REF=v4", "CUTLASS_REF"),
        ("VLLM_REF=", "VLLM_REF"),
        ("VLLM_REF=main OTHER=1", "VLLM_REF"),
        ("VLLM_REF=main;", "VLLM_REF"),
        ("source more.env", "line 11"),
    ],
)
def test_a_line_that_is_not_carried_over_is_listed(ws, line, name):
    path = ws.write("versions.env", f"{CLEAN}{line}\n")
    assert name in ws.run("init", "--from", path, "--json").json["left"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"VLLM_COMMIT={C}", "VLLM_PIN and VLLM_COMMIT give different values of 'commit'"),
        ("MY_TOOL_BRANCH=main", "MY_TOOL_PIN and MY_TOOL_BRANCH give different values of 'ref'"),
        (f"FLASHMLA_PIN={A}", "FLASH_MLA_* and FLASHMLA_* name the same source"),
    ],
)
def test_two_variables_for_one_key_are_ambiguous(ws, line, message):
    path = ws.write("versions.env", f"{CLEAN}{line}\n")
    assert message in ws.run("init", "--from", path, code=2).err


def test_a_hash_sign_inside_a_word_is_no_comment(ws):
    ws.run("init", "--from", ws.write("versions.env", f"{CLEAN}VLLM_REF=fix#12 # the 'fix'\n"))
    assert load(Workspace(ws.root), "r1").release.sources["vllm"].ref == "fix#12"


@pytest.mark.parametrize("from_file", [False, True])
def test_the_python_version_is_that_of_the_base(ws, docker, from_file):
    script = r"printf '#!/bin/sh\necho 3.13\n' | install /dev/stdin /usr/local/bin/python3"
    base = docker.derive(f"{ws.name}:base", f"FROM {engines.DEBIAN}\nRUN {script}")
    pins = ws.write("versions.env", f"TOOL_REPO=http://127.0.0.1:1/tool\nTOOL_PIN={A}\n")
    ws.run("init", "--base", base, *(["--from", pins] if from_file else []))
    assert load(Workspace(ws.root), "r1").release.python.version == "3.13"


def test_a_base_with_no_python_gets_apts(ws, docker, index):
    image = {"sources": {"tool": {}}, "apt": {"run": ["python3"]}, "python": {"version": "3.9"}}
    ws.write("images/tool/image.yaml", image)
    pins = ws.write("versions.env", f"TOOL_REPO=http://127.0.0.1:1/tool\nTOOL_PIN={A}\n")
    ws.run("init", "--base", engines.DEBIAN, "--from", pins)
    assert load(Workspace(ws.root), "r1").release.python.version == "3.11"


def test_check_refuses_another_python_than_apts(ws, docker, index):
    ws.release(base=engines.DEBIAN, apt={"run": ["python3"]}, python={"version": "3.12"})
    assert "will have Python 3.11, not 3.12" in ws.check(code=1).about("python")


def test_init_says_when_it_cannot_ask_the_base(ws):
    assert "check 'python.version'" in ws.run("init", "--base", "localhost/mine:1").err


def test_variables_that_pin_no_repository_are_carried_over(ws):
    digest = hashlib.sha256().hexdigest()
    more = (
        f"CUDA_BASE_IMAGE=localhost/cuda:13\nCUDA_BASE_DIGEST=sha256:{digest}\nPYTHON_VERSION=3.13.1\n"
        "TORCH_VERSION=2.11.0\nTVM_FFI_VERSION=0.1.9\nRAY_VERSION=latest\nCUDA_VERSION=13.2\n"
        "VLLM_VERSION=0.28.0\n"
    )
    left = ws.run("init", "--from", ws.write("versions.env", CLEAN + more), "--json").json["left"]
    release = load(Workspace(ws.root), "r1").release
    assert (release.base, release.python.version) == (f"localhost/cuda:13@sha256:{digest}", "3.13")
    assert release.python.packages == ("torch==2.11.0", "apache-tvm-ffi==0.1.9")
    assert left.keys() - {"NCCL_PIN", "MODEL"} == {"RAY_VERSION", "CUDA_VERSION", "VLLM_VERSION"}


def test_the_builder_is_chosen_from_the_tree(ws, repo):
    trees = {
        "A": ["src/nccl.h.in", "Makefile"],
        "B": ["python/pyproject.toml", "python/sglang/launch_server.py"],
        "C": ["lib/setup.py"],
        "D": ["CMakeLists.txt"],
        "E": ["pyproject.toml", "CMakeLists.txt"],
    }
    urls = {name: repo(name, dict.fromkeys(paths, "")).url for name, paths in trees.items()}
    pins = "".join(f"{name}_REPO={url}\n{name}_REF=main\n" for name, url in urls.items())
    ws.run("init", "--from", ws.write("versions.env", pins))
    builds = load(Workspace(ws.root), "r1").release.builds.values()
    assert [(build.with_, build.subdir) for build in builds] == [
        ("nccl", None),
        ("sglang", "python"),
        ("wheel", "lib"),
        ("commands", None),
        ("wheel", None),
    ]
