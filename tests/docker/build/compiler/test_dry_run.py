"""Faults that would show only after a long compile are found before it."""

import os
import re
import subprocess
import sys
import uuid

import pytest

from support import projects
from support.workspace import PROJECT

# This compiles only for real, so a build that reaches it has passed its dry run.
KERNELS = {f"k{n}.cu": f"__global__ void k{n}() {{}}\n" for n in range(5)}
NEVER_COMPILES = {"k0.cu": 'static_assert(false, "the long compile has begun");\n'}
COMPILE = "for f in k*.cu; do nvcc -arch=sm_121a -Xcompiler=-fPIC -c $f; done"
LINK = "gcc -shared k*.o -o $OUT/libk.so"


@pytest.fixture
def cuda_project(ws, docker, repo):
    source = repo("tool", KERNELS | {"unique": str(uuid.uuid4())})

    def release(files, *run, arch=None, **build):
        source.change(files | {"note": "x"})
        settings = {"with": "commands", "run": [COMPILE, LINK, *run]} | build
        settings["env"] = {"PATH": "/usr/local/cuda/bin:$PATH"}
        gates = {"symbols": None, "arch": {"args": arch or {}}}
        ws.release(sources={"tool": source.pin() | {"build": settings}}, gates=gates)

    return release


@pytest.mark.parametrize(
    ("files", "run"),
    [
        ({"k4.cu": "#include <elfutils/libdwfl.h>\n"}, []),
        ({"late.c": "#include <elfutils/libdwfl.h>\n"}, ["gcc -c late.c"]),
    ],
    ids=["CUDA", "host"],
)
def test_a_missing_header_is_found_before_the_compile(ws, cuda_project, files, run):
    cuda_project(NEVER_COMPILES | files, *run)
    ran = ws.build(code=4)
    assert "tool.dry-run failed" in ran.json["error"]
    assert "If elfutils/libdwfl.h is a system header, add its -dev package" in ran.text
    assert "tool.native" not in ran.err


def test_a_missing_output_is_found_before_the_compile(ws, cuda_project):
    cuda_project(NEVER_COMPILES, outputs=["libk.so", "librenamed.so"])
    ran = ws.build(code=4)
    assert "does not produce librenamed.so" in ran.json["error"]
    assert "tool.native" not in ran.err

    cuda_project({"x": "1"}, outputs=["libk.so"])
    assert "the long compile has begun" in ws.build(code=4).json["error"]


def test_code_for_another_gpu_is_found_before_the_compile(ws, cuda_project):
    other = "nvcc -gencode=arch=compute_90a,code=sm_90a -Xcompiler=-fPIC -c k1.cu -o"
    run = [
        f"{other} unused.o",
        f"{other} a.o && gcc -shared a.o -o $OUT/liba.so && strip $OUT/liba.so",
        "nvcc -shared -L/usr/local/cuda/lib k1.o -o $OUT/libb.so",  # This link is for sm_75.
    ]
    cuda_project(NEVER_COMPILES, *run)
    ran = ws.build(code=4)
    assert ran.json["error"].splitlines()[-2:] == [
        "/liba.so: tool/k1.cu has only sm_90a",
        "/libb.so: out/libb.so has only sm_75",
    ]
    assert "build.excused.targets" in ran.json["advice"]
    assert "tool.native" not in ran.err

    excused = {"targets": {"sm_90a": "For Hopper."}}
    cuda_project(
        {"x": "1"}, *run, excused=excused, arch={"excused": {"libb.so": "It has no kernel."}}
    )
    assert "the long compile has begun" in ws.build(code=4).json["error"]


@pytest.mark.parametrize(
    ("units", "arch", "refused"),
    [
        ({"/a.so": "sm_121a", "/b.so": "sm_80,compute_80", "/c.so": "sm_120f"}, {}, ""),
        ({"/a.so": "sm_80", "/b.so": "sm_120a,compute_120a", "-": "sm_90"}, {}, "/a.so /b.so"),
        ({"/p/_fa3.abi3.so": "sm_90a"}, {"excused": {"_fa3.*so": "Why."}}, ""),
        ({"/p/_C.so": "sm_120", "/b.so": "sm_121a"}, {"contains": ["p/_C*"]}, "/p/_C.so"),
        ({"/p/_C.so": "sm_120", "-": "sm_121a"}, {"contains": ["p/_C*"]}, ""),
        ({"/a.so": "lto_90"}, {}, ""),
        ({"/a.so": "sm_80"}, None, ""),
    ],
    ids=["runs", "cannot run", "excused", "narrowed", "in an archive", "LTO", "no gate"],
)
def test_the_dry_run_follows_the_arch_gate(ws, commands, tmp_path, units, arch, refused):
    commands("true", build={"dry_run": True}, gates={"arch": arch and {"args": arch}})
    ws.run("render", "r1", "-o", tmp_path / "out")
    listed = ws.write("listed", "".join(f"{file}\t{code}\tk.cu\n" for file, code in units.items()))
    rule = tmp_path / "out/inputs/tool.arch-rule"
    wrapper = PROJECT / "build/lib/compiler/imgbuild_compiler/__main__.py"
    command = [sys.executable, "-I", wrapper, "targets", rule, listed]
    env = os.environ | {"TORCH_CUDA_ARCH_LIST": "12.1a"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert re.findall(r"^/[^\s:]+", done.stdout, re.MULTILINE) == refused.split()
    assert (done.returncode, done.stderr) == (bool(refused), "")


def test_a_build_that_needs_its_cuda_code_is_not_refused(ws, docker, cuda_project):
    cuda_project({}, "grep -q k3 $OUT/libk.so")
    ws.build()
    assert docker.shell(ws.tag, "grep -c nv_fatbin /libk.so") != "0"


def test_an_edit_inside_a_kernel_costs_no_second_dry_run(ws, cuda_project):
    def dry_ran():
        ws.build()
        log = max((ws.root / ".imgbuild/r1/logs").glob("*-build.log")).read_text()
        return "[tool.dry-run] MAX_JOBS=" in log

    cuda_project({})
    assert dry_ran()
    cuda_project({"k1.cu": "__global__ void k1(int* x) { *x = 1; }\n"})
    assert not dry_ran()


def test_a_failed_check_of_the_outputs_keeps_the_compile(ws, docker, commands):
    run = f"touch $OUT/liba.txt # {uuid.uuid4()}"
    commands(run, build={"outputs": ["libb.txt"]})
    ran = ws.build(code=4)
    assert "tool.native: done" in ran.err
    assert "does not produce libb.txt" in ran.json["error"]
    assert docker.tags(ws.name) == set()

    commands(run, build={"outputs": ["liba.txt"]})
    assert "tool.native" not in ws.build().err


@pytest.mark.parametrize(("optional", "code"), [(False, 4), (True, 0)])
def test_an_extension_that_setup_py_requires_is_expected(ws, docker, app, optional, code):
    setup = f"""# {ws.name}
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Forgetful(build_ext):
    def build_extension(self, module):
        if module.name != "app.lost":
            super().build_extension(module)

modules = [Extension("app.lib", ["lib.c"]), Extension("app.lost", [], optional={optional})]
setup(packages=["app"], ext_modules=modules, cmdclass={{"build_ext": Forgetful}})
"""
    module = "#include <stddef.h>\nvoid* PyInit_lib(void) { return NULL; }\n"
    source = app(projects.PURE | {"setup.py": setup, "lib.c": module})
    build = projects.SPLIT["build"] | {"expect_extensions": True, "dry_run": True}
    source.release({"build": build}, gates={"built-imports": None})
    ran = ws.build(code=code)
    assert ("does not produce app/lost.*so" in ran.text) != optional
    assert ("app.native" in ran.err) == optional
