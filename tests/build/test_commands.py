"""`build.run`, and what is said when a build step fails."""

import pytest

from support import projects
from support.index import sdist


@pytest.mark.parametrize(
    "run",
    [
        ["gcc bad.c -o x && install -D x $OUT/bin/x", "touch $OUT/other"],
        ["false && true\ntouch $OUT/other"],
        ["! true", "touch $OUT/other"],
        ["x=$(false; echo later)", "touch $OUT/other"],
    ],
    ids=["and", "one block", "not", "substitution"],
)
def test_a_command_that_fails_stops_the_build(ws, docker, commands, run):
    commands(*run)
    ws.build(code=4)
    assert docker.tags(ws.name) == set()


def test_commands_share_one_shell(ws, docker, commands):
    commands(
        "cd $OUT",
        "name=out",
        "for n in 1 2; do",
        "if false; then :; else",
        "echo $n \\",
        "x >>$name",
        "fi; done",
        "cat >>$name <<END\nfalse && text\nEND",
    )
    ws.build()
    assert docker.shell(ws.tag, "cat /out") == "1 x\n2 x\nfalse && text"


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
