import os
import uuid

import pytest

from support import projects


def test_a_toolkit_that_lacks_something_fails_the_probe_before_the_long_step(ws, docker, commands):
    commands(
        "echo the long step",
        toolchain={"headers": ["cuda.h", "cusparse.h"], "libraries": ["nvrtc"]},
    )
    ran = ws.build(code=4)
    assert "probe failed:\nerror: the toolkit lacks cusparse.h" in ran.json["error"]
    assert "-lnvrtc cannot be linked" in ran.json["error"]
    assert "tool.native" not in ran.err
    commands("echo the long step", cuda_arch="15.0a")
    assert "cannot compile for 15.0a" in ws.build(code=4).json["error"]


@pytest.mark.parametrize(("driver", "warned"), [("12.8", True), ("13.0", False)])
def test_a_driver_older_than_the_toolkit_is_a_warning(
    ws, docker, commands, monkeypatch, driver, warned
):
    ws.write(
        "bin/nvidia-smi", f"#!/bin/sh\necho '| NVIDIA-SMI 570.1   CUDA Version: {driver}  |'\n"
    ).chmod(0o755)
    monkeypatch.setenv("PATH", f"{ws.root}/bin{os.pathsep}{os.environ['PATH']}")
    commands(f"# {uuid.uuid4()}", gates=projects.NO_GATES)
    warning = f"warning: the toolkit is CUDA 13.0 and this machine's driver knows CUDA {driver}"
    assert (warning in ws.build().err) == warned


def test_the_arch_gate_finds_all_code_for_another_gpu(ws, docker, commands, index):
    def unit(code):
        source = f"echo '__global__ void k{code}() {{}}' >{code}.cu"
        return (
            f"{source} && /usr/local/cuda/bin/nvcc "
            f"-gencode=arch=compute_{code},code=sm_{code} -Xcompiler=-fPIC -c {code}.cu"
        )

    links = [
        "gcc -shared 121a.o 120a.o 120.o -o $OUT/mixed.so",
        "gcc -shared 120.o -o $OUT/narrowed.so",
    ]

    def judge(command, code, **arguments):
        gates = {
            "arch": {"args": arguments},
            "symbols": None,
            "jit": {"args": {"headers": ["cuda.h"]}} if command == "build" else None,
        }
        commands(
            *map(unit, ("121a", "120a", "120")), *links, python={"version": "3.11"}, gates=gates
        )
        return ws.run(command, "r1", "--json", code=code).gates

    gates = judge("build", 1, contains=["narrowed.so", "absent.so"])
    assert gates["arch"]["detail"].split("\n") == [
        "/mixed.so: unit 2 of 3 has only sm_120a",
        "/narrowed.so contains no sm_121a code, only: sm_120",
        "absent.so was not built",
    ]
    assert gates["jit"]["detail"] == "CUDA 13.0 compiles and links for sm_121a"
    assert "without a reason" in judge("verify", 1, excused={"mixed.so": " "})["arch"]["detail"]
    said = judge("verify", 0, contains="mixed.so", excused={"mixed.so": "Never called."})["arch"][
        "detail"
    ]
    assert said == "ours: 1 native"


def test_variants_of_a_unit_with_no_external_name_get_repeatable_seeds_of_their_own(
    ws, docker, commands
):
    unit = "namespace { struct Say { Say() { __builtin_putchar(LETTER); } }; } static Say say;"
    nvcc = "/usr/local/cuda/bin/nvcc -arch=sm_121a -c unit.cu"
    commands(
        f"echo '{unit}' >unit.cu && export CCACHE_DISABLE=1",
        f"{nvcc} -DLETTER=97 -o a.o && mv a.o first.o",
        f"{nvcc} -DLETTER=97 -o a.o && {nvcc} -DLETTER=98 -o b.o",
        "echo 'int main() {}' >main.cc",
        "g++ main.cc a.o b.o -L/usr/local/cuda/lib -lcudart_static -o say",
        "{ ./say; cmp a.o first.o || true; } >$OUT/said",
    )
    ws.build()
    assert docker.shell(ws.tag, "cat /said") == "ab"


@pytest.mark.smoke
def test_patches_to_host_code_or_the_include_path_reach_the_image(ws, docker, repo):
    unit = (
        f'// {ws.name}\n#include "tile.h"\n#ifdef __CUDA_ARCH__\n#else\n'
        'int main() { __builtin_printf("%d", TILE + 10); }\n#endif\n'
    )
    source = repo("tool", {"main.cu": unit, "theirs/tile.h": "#define TILE 1\n"})
    run = [
        "export PATH=/usr/local/cuda/bin:$PATH && nvcc -Iours -Itheirs -c main.cu",
        "g++ main.o -L/usr/local/cuda/lib -lcudart_static -o main && ./main >$OUT/said",
    ]

    def build(changes):
        source.change(changes)
        sources = {"tool": source.pin() | {"build": {"with": "commands", "run": run}}}
        ws.release(sources=sources, gates=projects.NO_GATES)
        ws.build()
        log = max(ws.root.glob(".imgbuild/r1/logs/*-build.log")).read_text()
        return docker.shell(ws.tag, "cat /said"), "ccache: 0 compiled, 1 from the cache" in log

    assert build({"README": "first"}) == ("11", False)
    assert build({"ours/unrelated.h": ""}) == ("11", True)
    assert build({"ours/tile.h": "#define TILE 2\n"}) == ("12", False)
    assert build({"main.cu": unit.replace("+ 10", "+ 20")}) == ("22", False)
    assert docker.shell(ws.tag, "ls /usr/local/cuda/bin | grep ^nvcc").split() == [
        "nvcc",
        "nvcc.profile",
    ]
