"""The releases of examples/spark, each built to a tag with small stand-ins for what it names."""

import shutil
import subprocess

import pytest
import yaml

import support.workspace
from imgbuild.cuda import fatbin
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support import cuda, projects
from support.index import wheel
from support.workspace import PROJECT, STAND_INS

ENVS = "import os\nenvironment_variables = {'VLLM_ENGINE_READY_TIMEOUT_S': None}\n"
VLLM = {"vllm/__init__.py": "", "vllm/envs.py": ENVS, "vllm/model.py": "x = 1\n"}
VLLM_SETUP = """\
import os
from setuptools import Extension, setup
version = os.environ["VLLM_VERSION_OVERRIDE"]
setup(name="vllm", version=version, packages=["vllm"], ext_modules=[Extension("vllm._C", ["c.c"])])
"""
KERNEL = '__global__ void k(int* x) { *x = 1; }\nextern "C" int version() { return 2; }\n'
FP8 = "__global__ void reduce(int* x) { *x = 8; }\n"
NCCL = """\
install:
\tmkdir -p $(PREFIX)/lib/pkgconfig $(PREFIX)/include
\tnvcc $(NVCC_GENCODE) -Xcompiler -fPIC -c nccl.cu
\tnvcc -gencode=arch=compute_100f,code=sm_100f -Xcompiler -fPIC -c fp8.cu
\tg++ -shared nccl.o fp8.o -L/usr/local/cuda/lib -lcudart_static -Wl,-soname,libnccl.so.2 -o made
\tcp made $(PREFIX)/lib/libnccl.so.2.30
\tln -s libnccl.so.2.30 $(PREFIX)/lib/libnccl.so.2
\techo prefix=$(PREFIX) >$(PREFIX)/lib/pkgconfig/nccl.pc
\ttouch $(PREFIX)/include/nccl.h
"""
TORCH = "import ctypes\nnccl = ctypes.CDLL(__path__[0] + '/../nvidia/nccl/lib/libnccl.so.2')\n"
# As real modules do, this one leaves a symbol to the library that loads it.
MODULE = KERNEL + 'extern "C" int TVMFFIGet();\nint get() { return TVMFFIGet(); }\n'
AOT = """\
import importlib.util, os, subprocess
assert not importlib.util.find_spec("flashinfer_jit_cache")
gen_norm_module = gen_page_module = None

def compile_and_package_modules(folder, *_, **__):
    arch = os.environ["FLASHINFER_CUDA_ARCH_LIST"].replace(".", "")
    (folder / "k").mkdir(parents=True)
    for command in (
        f"nvcc -gencode=arch=compute_{arch},code=sm_{arch} -Xcompiler=-fPIC -c ../k.cu",
        f"g++ -shared k.o -L/usr/local/cuda/lib -lcudart_static -o {folder}/k/k.so",
    ):
        subprocess.run(command.split(), check=True)
"""


@pytest.fixture
def example(ws, docker, index):
    """Writes r1 as an example, with other URLs, on this machine's base and with no GPU."""
    shutil.copytree(PROJECT / "examples/spark", ws.root, dirs_exist_ok=True)

    def write(name, urls=None, **keys):
        text = ws.read(f"versions/{name}.yaml")
        for old, new in (urls or {}).items():
            assert old in text
            text = text.replace(old, new)
        ws.write(f"versions/{name}.yaml", text)
        recipe = load(Workspace(ws.root), name)
        keys |= {"extends": f"versions/{name}", "platform": None}
        if recipe.release.python:
            keys["python"] = projects.PYTHON | {"glibc": "2.36"}
        if recipe.release.extends:
            real = [
                n for n, gate in recipe.release.gates.items() if gate.gpu or n in ("torch", "jit")
            ]
            gates = dict.fromkeys(real) | {"imports": {"args": {"modules": ["vllm"]}}}
            keys |= {"apt": None, "toolchain": None, "gates": gates | keys.get("gates", {})}
        ws.release(**keys)

    return write


def pyproject(name, *dependencies):
    return projects.requiring(*dependencies).replace('"app"', f'"{name}"')


def test_a_request_on_the_published_libraries(ws, docker, example, index, server, repo, tmp_path):
    index.wheel("ray", "2.0", requires=["six; extra == 'default'"])
    index.wheel("six", "1.0")
    server.add("encodings/o200k_base.tiktoken", "tokens")
    setup = VLLM_SETUP.replace('["c.c"]', '["c.c"], py_limited_api=True')
    vllm = repo("vllm", VLLM | {"requirements/cuda.txt": "", "setup.py": setup, "c.c": "int c;"})
    vllm.git("tag", "v0.36.0")
    vllm.pull_request(12345, {"vllm/model.py": "x = 2\n"})
    link = ("-L", cuda.TOOLKIT / "lib", "-lcudart_static", "-lstdc++")
    library = cuda.library(tmp_path / "k.so", "sm_120f", "sm_90a", link=link).read_bytes()
    index.wheel("vllm", "0.36.0", VLLM | {"vllm/_C.abi3.so": library})
    urls = {
        "ref: v0.36.0": f"ref: v0.36.0\n    url: {vllm.url}",
        "https://openaipublic.blob.core.windows.net": server.url,
    }
    stand_in = {"patches": None, "cmake": None, "deps": None}
    arch = {"args": {"contains": ["vllm/_C*.so"]}}
    example("reuse", urls, sources={"vllm": stand_in}, gates={"arch": arch})

    gates = ws.build().gates
    assert gates["reuse"]["detail"].endswith(".whl: _C.abi3.so\ncompiled: nothing")
    assert gates["arch"]["detail"].endswith("vllm: 1 native, 1 for other GPUs")
    script = f"pwd; ls /opt/templates; cat {projects.SITE}/vllm/model.py $TIKTOKEN_ENCODINGS_BASE/*"
    assert docker.shell(ws.tag, script).split("\n") == [
        "/workspace",
        "chat.jinja",
        "x = 2",
        "tokens",
    ]


def test_prebuilt_wheels_are_gated_like_a_build(ws, docker, example, server, tmp_path):
    source = STAND_INS / "driver.c"
    driver = ws.write("driver/libcuda.so.1", "")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", driver], check=True)
    stand_in = {"gpu": False, "mounts": {"/d": "driver"}, "env": {"LD_LIBRARY_PATH": "/d"}}
    link = ("-L", cuda.TOOLKIT / "lib", "-lcudart_static", "-lstdc++")
    made = cuda.library(tmp_path / "k.so", "sm_120f", "sm_90a", "compute_80", link=link)
    with made.open("rb") as file:
        version = fatbin.units(file)[2].offset + 40

    def build(ptx_minor, code):
        library = bytearray(made.read_bytes())
        library[version] = ptx_minor
        files = VLLM | dict.fromkeys(("vllm/_C.so", "vllm/_moe_C.so"), bytes(library))
        python = {"packages": [server.add(*wheel("vllm", f"0.36.{ptx_minor}", files))]}
        prebuilt = {"extends": "images/vllm", "name": "a", "sources": {"vllm": None}}
        ws.write("versions/prebuilt.yaml", prebuilt | {"as_of": "2026-12-25", "python": python})
        example("prebuilt", gates={"units": stand_in, "ptx": stand_in})
        return {name: gate["detail"] for name, gate in ws.build(code=code).gates.items()}

    assert "vllm/_C.so: unit 3: it is broken (CUDA error 222)" in build(2, code=1)["ptx"]
    assert "r1" not in docker.tags(ws.name)
    details = build(0, code=0)
    assert details["arch"].endswith("vllm: 2 native, 2 PTX-only, 2 for other GPUs")
    assert details["units"] == "2 native units loaded"
    assert details["symbols"] == "all symbols resolve in 2 libraries"


def test_vllm_with_a_picked_request_on_libraries_built_from_source(
    ws, docker, example, index, repo, tmp_path, new_engine, monkeypatch
):
    theirs = tmp_path / "libnccl.so.2"
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", theirs],
        input=b"int version() { return 1; }",
        check=True,
    )
    for name in ("ninja", "apache-tvm-ffi"):
        index.wheel(name, "1.0")
    index.wheel("nvidia-nccl-cu13", "2.29", {"nvidia/nccl/lib/libnccl.so.2": theirs.read_bytes()})
    index.wheel("torch", "2.13", {"torch/__init__.py": TORCH}, requires=["nvidia-nccl-cu13"])
    requirements = {"requirements/cuda.txt": "torch\nflashinfer-python\n"}
    vllm = repo("vllm", VLLM | requirements | {"setup.py": VLLM_SETUP, "c.c": "int c;"})
    vllm.git("tag", "v0.28.0")
    vllm.change({"vllm/main.py": ""})
    vllm.pull_request(12345, {"vllm/model.py": "x = 2\n", "tests/test_model.py": ""})
    flashinfer = repo(
        "flashinfer",
        {
            "pyproject.toml": pyproject("flashinfer-python", "torch")
            + '[tool.setuptools]\npackages = ["flashinfer"]',
            "flashinfer/__init__.py": "import torch\n",
            "flashinfer/aot.py": AOT,
            "k.cu": MODULE,
            "version.txt": "1.0",
        },
    )
    for folder in PROJECT.glob("scripts/rehearsal/builders/flashinfer-jit-cache*"):
        shutil.copytree(folder, flashinfer.path / folder.name)
    flashinfer.change({"README": "With the folders of 0.7."})
    flashinfer.git("tag", "v0.6.17")
    nccl = repo("nccl", {"src/Makefile": NCCL, "src/nccl.cu": KERNEL, "src/fp8.cu": FP8})
    nccl.git("tag", "v2.30.7-1")
    urls = {
        "https://github.com/flashinfer-ai/flashinfer": flashinfer.url,
        "https://github.com/NVIDIA/nccl": nccl.url,
        "ref: v0.28.0": f"ref: v0.28.0\n    url: {vllm.url}",
    }
    stand_in = {"patches": None, "cmake": None, "deps": None}
    arch = {"args": {"contains": ["libnccl.so.2.30", "flashinfer_jit_cache/*.so"]}}
    example("from-source", urls, sources={"vllm": stand_in}, gates={"arch": arch})

    built = ws.build()
    assert "no machine code" not in built.err
    assert built.gates["arch"]["detail"].startswith("ours: 2 native, 1 excused")
    assert built.gates["nccl"]["detail"] == "torch loads our /usr/local/lib/libnccl.so.2.30"
    code = "import torch, vllm.model; print(torch.nccl.version(), vllm.model.x)"
    said = docker.shell(
        ws.tag, f"python -c '{code}'; find /opt/venv -name main.py -path '*/vllm/*'"
    )
    assert said == "2 2"

    # What one source excuses, it excuses in its own files alone.
    release = ws.read("versions/r1.yaml")
    swapped = {
        "nccl": {"targets": None, "symbols": {"TVMFFI*": "Why."}},
        "flashinfer-jit-cache": {"targets": {"sm_100f": "Why."}, "symbols": None},
    }
    changed = yaml.safe_load(release)
    changed["sources"] |= {name: {"build": {"excused": one}} for name, one in swapped.items()}
    ws.write("versions/r1.yaml", changed)
    gates = ws.run("verify", "r1", "--only=arch", "--only=symbols", "--json", code=1).gates
    assert gates["arch"]["detail"].endswith("libnccl.so.2.30: unit 2 of 2 has only sm_100f")
    assert gates["symbols"]["detail"].endswith("k/k.so: TVMFFIGet is not found")
    ws.write("versions/r1.yaml", release)

    step = f"RUN cd {projects.SITE}/nvidia/nccl/lib && "
    step += "cp --remove-destination /usr/local/lib/libnccl.so.2.30 libnccl.so.2"
    copied = ws.run(
        "verify", docker.derive(f"{ws.name}:x", f"FROM {ws.tag}\n{step}"), "--json", code=1
    )
    assert [copied.gates[name]["state"] for name in ("identity", "nccl")] == ["fail", "fail"]

    ws.run("bundle", "r1", "-o", tmp_path / "all.tar", "--with-base")
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "empty"))
    monkeypatch.setenv("DOCKER_HOST", new_engine("containerd", isolated=True).host)
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple")
    shutil.rmtree(tmp_path / "remotes")
    other = support.workspace.Workspace(tmp_path / "other")
    other.run("bundle", "--load", tmp_path / "all.tar")
    assert other.build("--offline", "--locked").json["identity"] == built.json["identity"]


def test_a_python_refresh_of_a_published_image(ws, docker, base, example, repo):
    base(wheel("vllm", "0.28.0", VLLM | {"vllm/_C.so": "compiled"}))
    fork = repo("vllm", VLLM)
    fork.git("tag", "v0.28.0")
    fork.aside("refs/heads/releases/v0.28.0", {"vllm/model.py": "x = 2\n"})
    example("refresh", {"https://github.com/vllm-project/vllm": fork.url})
    ws.build()
    assert (
        docker.shell(ws.tag, f"cd {projects.BASE_SITE}/vllm; cat model.py _C.so")
        == "x = 2\ncompiled"
    )


def test_an_overlay_with_a_script_that_imports_the_package(ws, docker, base, example):
    base(wheel("vllm", "0.28.0", VLLM), wheel("flashinfer-jit-cache", "0.6"))
    example("overlay")
    ws.build()
    code = "import os, vllm.envs; print(os.environ['VLLM_ENGINE_READY_TIMEOUT_S'])"
    assert docker.shell(ws.tag, f'python3 -c "{code}"; ls {projects.BASE_SITE}').split() == [
        "3600",
        "vllm",
        "vllm-0.28.0.dist-info",
    ]
