"""The compiler wrapper's retarget.py, with the real nvcc. Most cases need only its dry run."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from imgbuild.cuda import fatbin
from support import cuda
from support.workspace import PROJECT

pytestmark = pytest.mark.programs("g++")

KERNEL = "__global__ void kernel(int* x) { *x = 1; }\n"
# The function as the wrapper calls it, and then the dry run of what it leaves.
HOOK = """
import os, pathlib, shlex, subprocess, sys
sys.path.append(sys.argv[2])
from imgbuild_compiler import command, gpu_code, nvcc_plan, retarget
call, reason = command.parse(sys.argv[1], sys.argv[3:], os.environ), ""
try:
    if plan := nvcc_plan.read_plan(call):
        call, _ = retarget.retarget(call, plan, open("retarget").read(), pathlib.Path.cwd())
except gpu_code.CannotRetarget as obstacle:
    reason = obstacle
variables = (call.environment.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
print(reason, shlex.join(call.arguments), "|".join(variables), sep="\\n", flush=True)
subprocess.run([call.compiler, "--dryrun", *call.arguments], env=call.environment, stderr=1)
"""


def gencode(*pairs):
    """'80:sm_80' is machine code from the PTX of 8.0."""
    return " ".join(f"-gencode arch=compute_{pair.replace(':', ',code=')}" for pair in pairs)


@pytest.fixture
def retarget(tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL)

    def run(command, gpu="12.1a", files=None, **env):
        for name, text in {"retarget": f"{gpu}\n", **(files or {})}.items():
            (tmp_path / name).write_text(text)
        given = shlex.split(command)
        hook = [
            sys.executable,
            "-c",
            HOOK,
            cuda.TOOLKIT / "bin/nvcc",
            PROJECT / "build/lib/compiler",
        ]
        out = subprocess.check_output(
            [*hook, *given], cwd=tmp_path, env=os.environ | env, text=True
        )
        reason, arguments, variables, steps = out.split("\n", 3)
        before = f"{env.get('NVCC_PREPEND_FLAGS', '')}|{env.get('NVCC_APPEND_FLAGS', '')}"
        return SimpleNamespace(
            reason=reason,
            unchanged=(shlex.split(arguments), variables) == (given, before),
            compiled=sorted(re.findall(r" -arch compute_(\w+)", steps)),
            packed=sorted(set(re.findall(r"kind=(\w+,sm=\w+)", steps))),
            steps=steps,
        )

    return run


@pytest.mark.parametrize(
    ("options", "virtual", "real"),
    [
        (gencode("80:sm_80", "80:compute_80"), "80", "121"),
        ("-gencode=arch=compute_80,code=compute_80", "80", "121"),
        ("--generate-code=arch=compute_80,code=[compute_80,sm_80]", "80", "121"),
        ("""--generate-code 'code="sm_86,compute_86",arch=compute_86'""", "86", "121"),
        ("-arch sm_89", "89", "121"),
        ("--gpu-architecture=compute_90", "90", "121"),
        ("-arch=compute_80 --gpu-code sm_80,sm_86 -code=compute_80", "80", "121"),
        ("-t 2 -arch=sm_75 " + gencode("89:compute_89", "80:compute_80"), "89", "121"),
        ("", "75", "121"),
        # The newest PTX that the driver could compile, not the newest code.
        (gencode("80:compute_80", "90:sm_90"), "80", "121"),
        (gencode("80:compute_80", "90a:compute_90a", "100f:compute_100f"), "80", "121"),
        (gencode("80:compute_80", "120a:sm_120a", "120a:compute_120a"), "80", "121"),
        ("-arch=sm_90a", "90", "121"),
        (gencode("120:compute_120", "120f:compute_120f"), "120f", "121f"),
        (gencode("121:compute_121", "121a:compute_121a"), "121a", "121a"),
        # Machine code that runs comes before any PTX.
        (gencode("120:sm_120", "121:compute_121"), "120", "120"),
        (gencode("90a:sm_90a", "120:sm_120", "121a:sm_121a", "80:compute_80"), "121a", "121a"),
        ("-arch=all", "121", "121"),
        ("-arch all-major", "120", "120"),
    ],
)
def test_only_the_code_that_the_driver_would_choose_is_made(retarget, options, virtual, real):
    ran = retarget(f"-c k.cu {options}")
    assert (ran.reason, ran.compiled, ran.packed) == ("", [virtual], [f"elf,sm={real}"])


def test_ptx_for_a_later_gpu_is_not_chosen(retarget):
    ran = retarget("-c k.cu " + gencode("80:compute_80", "100:compute_100"), gpu="9.0a")
    assert (ran.compiled, ran.packed) == (["80"], ["elf,sm=90"])


def test_family_code_stays_beside_the_gpus_own_for_the_driver_to_choose(retarget):
    ran = retarget("-c k.cu " + gencode("90:sm_90", "120f:sm_120f", "121a:sm_121a"))
    assert ran.packed == ["elf,sm=120f", "elf,sm=121a"]


def test_indirect_options_lose_only_their_architectures(retarget):
    ran = retarget(
        "-c k.cu --options-file plain,archs -Xcompiler -arch",
        files={
            "plain": "-DPLAIN",
            "archs": '"-DTEXT=a -arch b"\n-gencode\narch=compute_89,code=compute_89 -optf=nested',
            "nested": '"--generate-code=arch=compute_90,code=[sm_90]" -DNESTED',
        },
        NVCC_PREPEND_FLAGS="-arch sm_75 -DFIRST",
        NVCC_APPEND_FLAGS="-DLAST " + gencode("80:sm_80"),
    )
    assert (ran.reason, ran.compiled, ran.packed) == ("", ["89"], ["elf,sm=121"])
    for kept in ("PLAIN", "TEXT=a -arch b", "NESTED", "FIRST", "LAST", " -arch "):
        assert kept in next(line for line in ran.steps.splitlines() if " -E " in line)


@pytest.mark.parametrize(
    "command",
    [
        "-c k.cu " + gencode("121a:sm_121a"),
        "-c k.cu -arch=sm_121a",
        "-c k.cu " + gencode("120f:sm_120f"),
        "-c k.cu " + gencode("120:sm_120", "120:compute_120"),
        "-dc k.cu -arch=sm_121",
        "-dlink k.o -arch=sm_121",
        "-ptx k.cu -arch=sm_80",
        "-cubin k.cu -arch=sm_80",
        "-M k.cu -arch=sm_80",
        "-c k.cu -arch=sm_80 --no-such-option",
        "-c CMakeCUDACompilerId.cu -arch=sm_80",
        "--version",
    ],
)
def test_a_command_with_nothing_to_retarget_stays_byte_for_byte(retarget, command):
    ran = retarget(
        command, files={"CMakeCUDACompilerId.cu": KERNEL}, NVCC_APPEND_FLAGS=" -DA  -DB "
    )
    assert (ran.unchanged, ran.reason) == (True, "")


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("-c k.cu " + gencode("80:sm_80"), "none of its code can run"),
        ("-c k.cu " + gencode("90a:sm_90a", "90a:compute_90a"), "none of its code can run"),
        ("-c k.cu " + gencode("120a:sm_120a"), "none of its code can run"),
        ("-c k.cu " + gencode("120f:compute_120f", "121:compute_121"), "the driver could choose"),
        ("-dc k.cu -arch=sm_80", "relocatable device code"),
        ("-c k.cu -rdc=true -arch=all", "relocatable device code"),
        ("-dc k.cu " + gencode("80:lto_80"), "link-time optimisation"),
        ("-fatbin k.cu -arch=sm_80", "a fat binary"),
        ("-dlink rdc.o -arch=sm_80", "links relocatable"),
        ("-shared k.cu -L. -lrdc -arch=sm_80", "links relocatable"),
        ("-c k.cu -arch=native", "finds no GPU"),
    ],
)
def test_what_cannot_be_retargeted_is_left_with_the_reason(retarget, command, why):
    files = dict.fromkeys(("rdc.o", "librdc.a"), "__nv_relfatbin")
    ran = retarget(command, files=files, CUDA_VISIBLE_DEVICES="")
    assert ran.unchanged and why in ran.reason


def test_a_gpu_that_the_toolkit_does_not_know_keeps_its_ptx(retarget):
    ran = retarget("-c k.cu -arch=sm_80", gpu="99.0")
    assert ran.unchanged and "refuses to compile it for sm_990" in ran.reason


@pytest.mark.programs("ccache")
def test_a_retargeted_library_keeps_its_cuda_arch(tmp_path):
    """Through compile.sh, with the link by nvcc, whose own empty unit would be for sm_80."""
    check = "#if __CUDA_ARCH_LIST__ != 800 || (defined __CUDA_ARCH__ && __CUDA_ARCH__ != 800)\n"
    (tmp_path / "k.cu").write_text(f"{check}#error\n#endif\n{KERNEL}")
    (tmp_path / "archs").write_text("-arch=sm_80")
    (tmp_path / "cache").mkdir()
    nvcc = f"$CMAKE_CUDA_COMPILER_LAUNCHER {cuda.TOOLKIT}/bin/nvcc -optf archs"
    script = f"{nvcc} -Xcompiler -fPIC -c k.cu && {nvcc} -shared k.o -o k.so"
    # No nvcc is in reach of compile.sh, which would wrap it in place.
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "nvcc":
            (tmp_path / "bin" / program.name).symlink_to(program)
    env = dict.fromkeys(("TMPDIR", "CUDA_HOME"), tmp_path / "tmp") | {
        "PATH": str(tmp_path / "bin"),
        "LIBRARY_PATH": cuda.TOOLKIT / "lib",
        "IMGBUILD_COMPILER_CACHE": tmp_path / "cache",
        "IMGBUILD_RETARGET": "1",
        "TORCH_CUDA_ARCH_LIST": "12.1a",
        "MAX_JOBS": "1",
        "OUT": tmp_path / "out",
    }
    command = ["bash", PROJECT / "build/lib/compiler/compile.sh", "bash", "-c", script]
    for counts in ("1 compiled, 0 from the cache", "0 compiled, 1 from the cache"):
        assert counts in subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    with (tmp_path / "k.so").open("rb") as library:
        assert [unit.targets() for unit in fatbin.units(library)] == [["sm_121"], ["sm_121"]]
