"""A project with two CUDA libraries, and the wheel that its makers published."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from support import cuda, projects
from support.index import wheel

SETUP = """
import subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Make(build_ext):
    def run(self):
        subprocess.run(["make", "-j2", f"TO={self.build_lib}/app"], check=True)

setup(packages=["app"], ext_modules=[Extension("app.liba", [])], cmdclass={"build_ext": Make})
"""
MAKEFILE = """\
ARCH = $(subst .,,$(TORCH_CUDA_ARCH_LIST))
A_FLAGS ?= -gencode arch=compute_$(ARCH),code=sm_$(ARCH)
B_FLAGS ?= -gencode arch=compute_80,code=compute_80 -gencode arch=compute_80,code=sm_80
CUDART = -L$(dir $(shell command -v nvcc))../lib -lcudart_static
all: $(TO)/liba.so $(TO)/libb.so
a.o: csrc/a.cu
\tnvcc $(A_FLAGS) -Xcompiler -fPIC -c $< -o $@
b.o: csrc/b.cu
\tnvcc $(B_FLAGS) $(MORE) -I$(LIB_DIR) -Xcompiler -fPIC -c $< -o $@
$(TO)/liba.so: a.o
\tg++ -shared a.o -Wl,--version-script=csrc/a.map $(CUDART) -o $@
$(TO)/libb.so: b.o
\tg++ -shared b.o $(CUDART) -o $@
"""
KERNEL = """\
#include "shared.h"
%s
__global__ void kernel(int* x) { *x = SHARED; }
extern "C" int answer() { return SHARED + %s; }
"""
FILES = projects.PURE | {
    "setup.py": SETUP,
    "Makefile": MAKEFILE,
    "csrc/shared.h": "#define SHARED 100\n",
    "csrc/a.cu": KERNEL % ("", "1"),
    "csrc/b.cu": KERNEL % ('#include "lib.h"', "FROM_LIB"),
    "csrc/a.map": "{ global: answer; local: *; };\n",
}
LIB = {"lib.h": "#define FROM_LIB 2\n"}
TAG = f"cp311-cp311-linux_{os.uname().machine}"


def cmake(lib, tag):
    return f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {tag})\n"


@functools.cache
def libraries(a_flags="-gencode arch=compute_120f,code=sm_120f", b_flags=None):
    """Built outside imgbuild, as a publisher does, with family code and with PTX."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (FILES | LIB).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        make = ["make", "-j2", "TO=.", "LIB_DIR=.", f"A_FLAGS={a_flags} {cuda.LIGHTER}"]
        make += [f"MORE={cuda.LIGHTER}", *([f"B_FLAGS={b_flags}"] if b_flags else [])]
        env = {"PATH": f"{cuda.TOOLKIT}/bin:{os.environ['PATH']}"}
        subprocess.run(make, cwd=folder, env=env, check=True, capture_output=True)
        return {f"app/{path.name}": path.read_bytes() for path in Path(folder).glob("*.so")}


def published(files=None, version="1.0", tag=TAG, **options):
    python = {name: text for name, text in FILES.items() if name.startswith("app/")}
    return wheel("app", version, python | libraries() | (files or {}), tag=tag, **options)


@functools.cache
def assembler():
    """NVIDIA's two wheels, with only the programs that assemble PTX."""

    def programs(*names):
        return {f"nvidia/cu13/bin/{n}": (cuda.TOOLKIT / "bin" / n).read_bytes() for n in names}

    return [
        wheel("nvidia-cuda-nvcc", "13.0.88", programs("ptxas", "fatbinary")),
        wheel("nvidia-cuda-cuobjdump", "13.2.86", programs("cuobjdump")),
    ]


def project(ws, repo):
    """Return the repository at its tag v1.0, whose `release` writes a release that reuses."""
    lib = repo("lib", LIB)
    made = repo("app", FILES | {"CMakeLists.txt": cmake(lib, lib.head)})
    made.git("tag", "v1.0")
    made.lib = lib

    def release(build=None, source=None, python=None, **keys):
        settings = {"with": "wheel", "not_native": ["/app/**"], "reuse": True} | (build or {})
        own = made.pin() | {"ref": "v1.0", "cmake": {}, "deps": {"lib": {"env": "LIB_DIR"}}}
        sources = {"app": own | {"build": settings} | (source or {})}
        ws.release(sources=sources, python=projects.PYTHON | (python or {}), **keys)

    made.release = release
    release()
    return made
