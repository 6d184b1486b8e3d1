"""A toolchain with no Python has no compiler wrapper. Its builds are slow or refused."""

import pytest

from support import engines, kernels, projects

ADVICE = "'apt.build: [python3]'"


@pytest.mark.programs("g++")
@pytest.mark.parametrize("python", ["none", "3.9"])
def test_the_command_runs_within_its_limits_and_warns(stage, python):
    stage.hide("python*")
    if python != "none":
        older = "import sys; sys.version_info = (3, 9); exec(sys.argv[-1])"
        (stage.root / "bin/python3").write_text(f'#!/bin/sh\n/usr/bin/python3 -c "{older}" "$@"\n')
        (stage.root / "bin/python3").chmod(0o755)
    stage.write({"a.c": "int a;"})
    script = (
        "gcc -c a.c; echo $MAX_JOBS $CMAKE_BUILD_PARALLEL_LEVEL $CCACHE_DISABLE $NVCC_APPEND_FLAGS"
    )
    warning, variables, _ = stage.run(script, MAX_JOBS="1").out.split("\n")
    assert warning.startswith("imgbuild: warning: IDENTITY: ") and ADVICE in warning
    assert variables == "1 1 1 --objdir-as-tempdir"
    assert (stage.root / "cache.native-cpu").exists()


def test_retargeting_is_refused_before_the_command(stage):
    stage.hide("python*")
    out = stage.run("touch ran", code=1, IMGBUILD_RETARGET="1").out
    assert out.startswith("error: 'toolchain.retarget' needs") and ADVICE in out
    assert not (stage.tree / "ran").exists()


def test_a_build_compiles_once_and_leaves_no_artifact(ws, docker, repo):
    base = docker.derive(f"{ws.name}:base", f"FROM {engines.BASE}\nRUN rm /usr/bin/python3*")
    source = repo("kernels", kernels.project(1, "plain"))
    build = {"with": "commands", "run": [*kernels.BUILD, f"echo built {ws.name}"], "dry_run": True}
    sources = {"kernels": source.pin() | {"build": build}}
    ws.release(base=base, sources=sources, gates=projects.NO_GATES)
    assert ADVICE in ws.build().err
    log = max(ws.root.glob(".imgbuild/r1/logs/*-build.log")).read_text()
    assert log.count(f"] built {ws.name}") == 1 and "[kernels.dry-run] done" in log
    assert "it leaves no artifact" in log
    assert docker.shell(ws.tag, "grep -c nv_fatbin /opt/libkernels.so") != "0"


def test_a_base_with_no_compiler_builds_without_a_warning(ws, docker, commands):
    commands(f"echo {ws.name} >$OUT/made", base=engines.SHELL_BASE, gates=projects.NO_GATES)
    assert "Python" not in ws.build().err
    assert "no artifact" not in max(ws.root.glob(".imgbuild/r1/logs/*-build.log")).read_text()
    assert docker.shell(ws.tag, "cat /made") == ws.name
