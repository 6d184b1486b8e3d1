"""`imgbuild shell`: a way into the stage that failed."""

import subprocess

from imgbuild.dockerfile.shell import STAGE, shell_stage
from imgbuild.dockerfile.syntax import read_stages
from support import projects
from support.workspace import PROJECT

SETUP = """\
from setuptools import Extension, setup
setup(name="app", version="1.0", ext_modules=[Extension(n, [f"{n}.c"]) for n in ("good", "bad")])
"""


def shell(ws, script, *arguments):
    process = ws.start("shell", "r1", *arguments, stdin=subprocess.PIPE)
    out, err = process.communicate(script, timeout=600)
    assert "Traceback" not in err, err
    return process.returncode, out


def test_a_failed_compile_can_be_fixed_in_its_stage(ws, docker, app):
    files = {"setup.py": SETUP, "good.c": f"char* g = {ws.name!r};".replace("'", '"')}
    source = app(files | {"bad.c": "int b = oops;", "README": ""})
    build = {"with": "wheel", "name": "app", "env": {"FLAVOUR": "mint"}}
    source.release(source={"build": build}, python=projects.PYTHON)
    assert "imgbuild shell r1" in ws.run("build", "r1", code=4).err

    code, out = shell(
        ws,
        "echo at $PWD with $FLAVOUR; ls /sys/class/net | grep -c eth\n"
        "/imgbuild/rerun </dev/null 2>&1 | grep -E 'oops.* undeclared|^ccache'\n"
        "echo 'int b;' >bad.c; /imgbuild/rerun </dev/null >/dev/null\n"
        "/imgbuild/rerun </dev/null >/dev/null && cat /src/app/bad.c; exit 7",
    )
    assert code == 7 and "The command of app.native" in out and "compile.sh" in out
    assert "at /src/app with mint\n0\n" in out and "undeclared" in out
    assert "1 from the cache" in out and out.endswith("int b;\n")
    assert not docker.tags(ws.name)
    ws.run("build", "r1", code=4)


def test_the_shell_stops_before_the_failed_one_of_several_commands(ws, docker, commands):
    template = """
        FROM toolchain AS {{ build.stage }}.native
        RUN --network=none touch /first
        RUN --network=none --mount=type=tmpfs,target=/scratch exit 1
        WORKDIR /later
        RUN --network=none touch /last
        """
    ws.write("build/steps.j2", template)
    ws.write("build/steps.yaml", {"template": "build/steps.j2"})
    commands(build={"with": "steps"})
    ws.build(code=4)
    _, out = shell(ws, "ls -d /first /scratch /later /last 2>/dev/null")
    assert "\n  exit 1\n" in out and out.endswith("/first\n/scratch\n")


def test_without_a_failure_a_stage_must_be_named(ws, docker, commands):
    commands("cp README $OUT")
    assert "did not fail in a stage" in ws.run("shell", "r1", code=2).err
    assert "Did you mean 'tool.native'?" in ws.run("shell", "r1", "tool.nativ", code=2).err
    assert shell(ws, "cat README", "tool.native")[1].endswith("\ntool")


def test_a_source_distribution_is_not_unpacked_over_the_users_edits():
    stages = read_stages((PROJECT / "tests/host/product/r27.Dockerfile").read_text())
    [stage] = [stage for stage in stages if stage.name == "sdist.instanttensor"]
    files = shell_stage(stage, None, "nonce").files
    assert b"tarfile" in files[f"{STAGE}/unpack.sh"]
    assert b"tarfile" not in (rerun := files[f"{STAGE}/rerun"]) and b"package.py" in rerun
