"""`toolchain.cuda`, and the wheels that the image and the toolchain share."""

import os

import pytest

from imgbuild.recipe import toolkit
from support import cuda, engines, projects
from support.index import wheel

PROGRAM = """
#include <cstdio>
#include <cuda.h>
__global__ void kernel() {}
int main(int count, char**) {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  printf("%d", version);
}
"""
DRIVER_USER = "#include <cuda.h>\nint start() { return cuInit(0); }\n"
EXTRAS = toolkit.requirements("13.0")[0].partition("[")[2].partition("]")[0].split(",")


def add_toolkit(index, version="13.0.3"):
    """Stands in for NVIDIA's wheels, with the real compiler and run-time library in one."""
    paths = (path for path in cuda.TOOLKIT.rglob("*") if path.is_file() and not path.is_symlink())
    data = f"nvidia_cuda_nvcc-{version}.data/platlib"
    files = {f"{data}/nvidia/cu13/{p.relative_to(cuda.TOOLKIT)}": p.read_bytes() for p in paths}
    programs = [name for name in files if "/bin/" in name]
    index.add(wheel("nvidia-cuda-nvcc", version, files, programs=programs))
    index.wheel("nvidia-cuda-cuobjdump", "13.2.0")
    requires = [f'nvidia-cuda-nvcc; extra == "{extra}"' for extra in EXTRAS]
    index.wheel("cuda-toolkit", version, requires=requires)


@pytest.fixture
def plain_base(ws, docker):
    steps = "RUN --network=none rm /usr/local/cuda /etc/ld.so.conf.d/*cuda* && ldconfig\n"
    steps += "ENV PATH=/usr/sbin:/usr/bin LD_LIBRARY_PATH= LIBRARY_PATH= NVIDIA_VISIBLE_DEVICES="
    ws.write("base/Dockerfile", f"FROM {engines.BASE}\n{steps}\n")
    docker("buildx", "build", f"--tag={ws.name}:base", ws.root / "base")
    ws.defaults["base"] = f"{ws.name}:base"


def test_the_wheels_compile_in_the_build_and_in_the_image(ws, docker, index, repo, plain_base):
    add_toolkit(index)
    source = repo("tool", {"main.cu": PROGRAM, "driver.cc": DRIVER_USER})
    run = [
        "mkdir $OUT/opt && cp main.cu $OUT/opt",
        "nvcc -arch=sm_121a -cudart=shared main.cu -o $OUT/opt/built",
        "g++ -shared -fPIC -Wl,-z,defs -I$CUDA_HOME/include driver.cc -lcuda -o driver.so",
    ]
    ws.release(
        sources={"tool": source.pin() | {"build": {"with": "commands", "run": run}}},
        python=projects.PYTHON,
        toolchain={"cuda": "13.0"},
        env={"PATH": "/opt:$PATH", "HEADERS": "$CUDA_HOME/include"},
        gates={"arch": None, "jit": {"args": {"headers": ["cuda.h"], "libraries": ["cudart"]}}},
    )
    assert ws.build().gates["jit"]["state"] == "pass"
    script = """built; echo; echo $HEADERS $NVIDIA_VISIBLE_DEVICES; command -v nvcc python
        find /opt /usr/local/cuda -name cicc -type f -printf '%n\n'"""
    output = docker("run", "--rm", "--entrypoint=bash", ws.tag, "-ec", script)
    assert output.splitlines() == [
        "13000",
        "/usr/local/cuda/include all",
        "/usr/local/cuda/bin/nvcc",
        "/opt/venv/bin/python",
        "1",
    ]


def test_a_base_with_a_toolkit_of_its_own_is_refused(ws, docker, index):
    index.wheel("nvidia-cuda-cuobjdump", "13.2.0")
    index.wheel("cuda-toolkit", "13.0.3", requires=[f'setuptools; extra == "{e}"' for e in EXTRAS])
    ws.release(python=projects.PYTHON, toolchain={"cuda": "13.0"})
    assert "or set 'toolchain: {cuda: null}'" in ws.build(code=4).json["error"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [({}, "needs 'python.version'"), ({"python": projects.PYTHON}, "no nvcc for CUDA 12.8")],
)
def test_a_toolkit_that_cannot_be_had_is_refused(ws, keys, problem):
    ws.release(toolchain={"cuda": "12.8"}, **keys)
    assert problem in ws.run("check", "r1", code=2).text


def test_a_large_wheel_is_installed_once_for_the_image_and_the_build(ws, docker, index, app):
    index.wheel("large", "1", {"large/__init__.py": "", "large/data": os.urandom(9 << 20)})
    index.wheel("small", "1")
    files = {"pyproject.toml": projects.requiring("large", "small", to_build=["large"])}
    app(projects.PURE | files | {"setup.py": "import large, setuptools; setuptools.setup()"})
    ws.build()
    docker("run", "--rm", "--entrypoint=python", ws.tag, "-c", "import app, large, small")
    ws.run("render", "r1", "-o", ws.root / "rendered")
    listings = (ws.root / "rendered/inputs").glob("python.*-wheels")
    assert [path.name for path in listings if "large" in path.read_text()] == [
        "python.shared-wheels"
    ]
