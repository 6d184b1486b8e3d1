"""`build.run`, and what is said when a build step fails."""

import subprocess

import pytest

from gates.lib.probe import shell
from support import projects
from support.index import sdist


def run_in(folder, *lines):
    return subprocess.run(shell("\n".join(lines)), cwd=folder, check=False).returncode


@pytest.mark.smoke
def test_a_command_that_fails_stops_the_build(ws, docker, commands):
    commands("gcc bad.c -o x && install -D x $OUT/bin/x", "touch $OUT/other")
    ws.build(code=4)
    assert docker.tags(ws.name) == set()


@pytest.mark.parametrize(
    "lines",
    [
        ["false && true"],
        ["! true"],
        ["x=$(false; echo later)"],
        ["false | true"],
        ["export LC_ALL=xx_XX.UTF-8", "false && true"],
        ["set +e", "false", "# A comment.", "status=$?", "set -e", "[ $status = 0 ]"],
    ],
)
def test_no_failure_is_passed_over(tmp_path, lines):
    assert run_in(tmp_path, *lines, "touch later") == 1
    assert not (tmp_path / "later").exists()


def test_commands_share_one_shell(tmp_path):
    loop = ["for n in 1 2; do", "if false; then :; else", "echo $n \\", "x >>$name", "fi; done"]
    assert run_in(tmp_path, "name=out", *loop, "cat >>$name <<END\nfalse && text\n\nEND") == 0
    assert (tmp_path / "out").read_text() == "1 x\n2 x\nfalse && text\n\n"


@pytest.mark.parametrize(
    ("code", "cause", "advice"),
    [
        (
            "import urllib.request; urllib.request.urlretrieve('http://downloads.invalid/x')",
            "urllib.error.URLError",
            "Builds have no network",
        ),
        ("import torch", "No module named 'torch'", "add its package to 'python.build_packages'"),
        ("import subprocess; subprocess.run(['cmake'])", "'cmake'", "needs cmake, add it to"),
    ],
    ids=["download", "module", "program"],
)
def test_an_undeclared_need_is_named_with_the_key_to_set(ws, docker, index, code, cause, advice):
    setup = f"import setuptools\nexec({code!r})\nsetuptools.setup(name='loader', version='1.0')"
    index.add(sdist("loader", "1.0", {"setup.py": setup}))
    ws.release(python=projects.PYTHON | {"packages": ["loader"]})
    failure = ws.build(code=4).json
    assert cause in failure["error"]
    assert advice in failure["advice"]


def test_handing_over_a_dependency_keeps_the_toolchains_cmake_arguments(ws, docker, repo):
    dep = repo("dep")
    declared = f"FetchContent_Declare(dep GIT_REPOSITORY {dep.url} GIT_TAG {dep.head})\n"
    source = repo("app", {"CMakeLists.txt": declared + "FetchContent_MakeAvailable(dep)\n"}).pin()
    build = {"with": "commands", "run": ["echo $CMAKE_ARGS >$OUT/arguments"]}
    sources = {"app": source | {"cmake": {}, "build": build}}
    ws.release(sources=sources, toolchain={"env": {"CMAKE_ARGS": "-DFAST=1"}})
    ws.build()
    said = docker.shell(ws.tag, "cat /arguments")
    assert said == "-DFAST=1 -DFETCHCONTENT_SOURCE_DIR_DEP=/deps/dep"
