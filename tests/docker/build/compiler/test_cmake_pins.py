"""The compile checks what was read of a source's CMake, with the real CMake on this machine."""

import os
import shutil
from pathlib import Path

import cmake
import pytest

from support import engines, projects

# The newest CMake, and the system's, which is older. CMAKE_PREFIXES names others to try.
PREFIXES = os.environ.get("CMAKE_PREFIXES", f"{cmake.CMAKE_DATA}:/usr").split(":")
NOWHERE = "https://127.0.0.1:1"
TOP = "cmake_minimum_required(VERSION 3.14)\nproject(app NONE)\ninclude(FetchContent)\n"
CHOOSING = "option(X doc OFF)\nif(X)\nset(TAG v2)\nelse()\nset(TAG v1)\nendif()\n"
CONFIGURE = "cmake -S . -B $(mktemp -d) $CMAKE_ARGS"

pytestmark = pytest.mark.programs("make")


def use(name, url, more):
    declaration = f"FetchContent_Declare({name} GIT_REPOSITORY {url} {more})\n"
    return f"{declaration}FetchContent_MakeAvailable({name})\n"


@pytest.fixture(scope="module", params=[p for p in PREFIXES if Path(p, "bin/cmake").exists()])
def installation(request, tmp_path_factory):
    """A copy of a CMake, since a stage changes the ones that it finds."""
    prefix, copy = Path(request.param), tmp_path_factory.mktemp("cmake")
    (copy / "bin").mkdir()
    shutil.copy(prefix / "bin/cmake", copy / "bin")
    for modules in prefix.glob("share/cmake-*/Modules"):
        shutil.copytree(modules, copy / modules.relative_to(prefix))
    return copy


@pytest.fixture
def configure(ws, repo, stage, installation, tmp_path):
    """Locks a source, and returns a function that runs commands as its compiling stage would."""
    app = repo("app")
    for file in installation.rglob("Modules/*.cmake"):  # Each test has another stage.
        if file.name in ("FetchContent.cmake", "CMakeSystemSpecificInitialize.cmake"):
            lines = file.read_text().splitlines(keepends=True)
            file.write_text("".join(line for line in lines if "hook.cmake" not in line))
    stage.path.insert(0, installation / "bin")

    def lock(text, files=None, **keys):
        files = {"CMakeLists.txt": TOP + text, "README": app.head} | (files or {})
        app.change(files)
        stage.write(files)
        build = {"with": "commands", "run": ["sh build.sh"]}
        ws.release(sources={"app": app.pin() | {"cmake": {}, "build": build} | keys})
        for folder in ("rendered", "deps", "predicted"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        ws.run("render", "r1", "-o", tmp_path / "rendered")
        predicted = (tmp_path / "rendered/inputs/app.pins.cmake").read_text()
        here = predicted.replace("[/deps/", f"[{tmp_path}/deps/")
        (tmp_path / "predicted").mkdir()
        (tmp_path / "predicted/pins.cmake").write_text(here.replace("[/src/app", f"[{stage.tree}"))
        env = {"IMGBUILD_PREDICTED": tmp_path / "predicted", "IMGBUILD_SYSTEM": installation}
        arguments = []
        for name in ws.lock()["sources"]["app"].get("deps", ()):
            folder = tmp_path / "deps" / name
            ws.run("checkout", "r1", f"app/{name}", folder)
            if variable := keys.get("deps", {}).get(name, {}).get("env"):
                env[variable] = folder
            else:
                arguments.append(f"-DFETCHCONTENT_SOURCE_DIR_{name.upper()}={folder}")

        def run(script=CONFIGURE, code=0):
            return stage.run(script, code, CMAKE_ARGS=" ".join(arguments), **env).out

        return run

    return lock


def test_an_option_that_the_build_passes_cannot_change_a_pin_unseen(configure, lib):
    text = CHOOSING + use("My-Lib", lib.url, "GIT_TAG ${TAG} GIT_SHALLOW TRUE")
    run = configure(text)
    run()
    said = run(f"{CONFIGURE} -DX=ON", code=1)
    assert "CMake declares my-lib with GIT_TAG 'v2', but the lock was made for 'v1'" in said
    assert "Configuring done" not in said
    configure(text, cmake={"variables": {"X": "ON"}})(f"{CONFIGURE} -DX=ON")
    held = {"my-lib": {"commit": lib.tags["v1"], "override": True}}
    configure(text, deps=held)(f"{CONFIGURE} -DX=ON")


def test_it_is_refused_however_cmake_is_run(configure, lib, installation):
    nested = "execute_process(COMMAND ${CMAKE_COMMAND} -S . -B inner $ENV{ARGS} -DX=ON)"
    run = configure(CHOOSING + use("lib", lib.url, "GIT_TAG ${TAG}"), {"nested.cmake": nested})
    for script in (
        f"env -i PATH=/usr/bin {installation}/bin/{CONFIGURE} -DX=ON",
        f"{CONFIGURE} -DX=ON >/dev/null 2>&1 || true",
        "ARGS=${CMAKE_ARGS} cmake -P nested.cmake",
    ):
        assert "with GIT_TAG 'v2'" in run(script, code=1)


def test_the_patch_and_the_pins_of_a_dependency_are_checked_too(configure, lib, repo):
    patch = "PATCH_COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_LIST_DIR}/${FIX}/a+.h version"
    more = f'GIT_TAG ${{TAG}} GIT_SUBMODULES "" {patch} COMMAND echo "a;b  c" UPDATE_COMMAND ""'
    text = f"{CHOOSING}set(FIX cpu CACHE STRING doc)\n{use('lib', lib.url, more)}"
    outer = repo("outer", {"CMakeLists.txt": text, "cpu/a+.h": "1", "gpu/a+.h": "2"})
    run = configure(use("outer", outer.url, f"GIT_TAG {outer.head}"))
    run()
    assert "declares lib with PATCH_COMMAND" in run(f"{CONFIGURE} -DFIX=gpu", code=1)
    assert "declares lib with GIT_TAG 'v2'" in run(f"{CONFIGURE} -DX=1", code=1)


def test_a_hash_that_only_the_build_knows_must_be_the_releases_commit(configure, lib):
    deps = {"lib": {"url": lib.url, "commit": lib.tags["v1"]}}
    run = configure(use("lib", "${URL}", "GIT_TAG ${TAG}"), deps=deps)
    run(f"{CONFIGURE} -DURL={NOWHERE} -DTAG={lib.tags['v1']}")
    said = run(f"{CONFIGURE} -DURL={NOWHERE} -DTAG={lib.tags['v2']}", code=1)
    assert f"the lock was made for '{lib.tags['v1']}'" in said


def test_a_dependency_that_the_lock_does_not_have_is_refused(configure):
    run = configure(f"option(X doc OFF)\nif(X)\n{use('lib', NOWHERE, 'GIT_TAG v1')}endif()")
    run()
    for more in ("", "-DFETCHCONTENT_FULLY_DISCONNECTED=ON"):
        said = run(f"{CONFIGURE} -DX=ON {more}", code=1)
        assert f"download lib from {NOWHERE} v1, which the lock does not have" in said


def by_folder(url, variable):
    """As vLLM does it: given a folder, CMake never meets the tag."""
    return (
        f"if({variable})\nFetchContent_Declare(lib SOURCE_DIR ${{{variable}}})\nelse()\n"
        f"FetchContent_Declare(lib GIT_REPOSITORY {url} GIT_TAG ${{TAG}})\nendif()\n"
        "FetchContent_MakeAvailable(lib)\n"
    )


@pytest.mark.parametrize("variable", ["LIB_DIR", "FETCHCONTENT_SOURCE_DIR_LIB"])
def test_the_values_behind_a_pin_are_checked_where_cmake_skips_it(configure, lib, variable):
    text = f"option(OTHER doc OFF)\n{CHOOSING}if(DEFINED ENV{{NEW}})\nset(TAG v2)\nendif()\n"
    text += "set(LIB_DIR $ENV{LIB_DIR})\n" + by_folder(lib.url, variable)
    deps = {"lib": {"env": "LIB_DIR"} if variable == "LIB_DIR" else {}}
    run = configure(text, deps=deps)
    run(f"{CONFIGURE} -DX=false -DOTHER=ON")
    assert "CMake has X='ON', but lib was pinned for 'OFF'" in run(f"{CONFIGURE} -DX=ON", code=1)
    assert "CMake has NEW='0'" in run(f"NEW=0 {CONFIGURE}", code=1)
    run = configure(text, deps=deps, cmake={"variables": {"X": "ON"}})
    run(f"{CONFIGURE} -DX=1")
    assert "CMake has X='OFF', but lib was pinned for 'ON'" in run(code=1)


def test_the_files_are_where_source_dir_says(configure, lib, stage):
    text = use("lib", lib.url, "GIT_TAG v1 SOURCE_DIR ${CMAKE_SOURCE_DIR}/third/lib")
    said = configure(text + 'message("at ${lib_SOURCE_DIR}")', {"third/lib/version": "stale"})()
    assert f"at {stage.tree}/third/lib" in said
    assert (stage.tree / "third/lib/version").read_text() == "v1"


def test_a_cmake_that_the_build_brings_itself_is_refused(configure, lib, installation):
    run = configure(use("lib", lib.url, "GIT_TAG v1"))
    unpack = f"cp -rl {installation} own; sed -i 1d own/share/*/Modules/*SpecificInitialize.cmake"
    said = run(f"{unpack}; own/bin/cmake -S . -B build $CMAKE_ARGS", code=1)
    assert "the build ran a CMake of its own" in said


SETUP_PY = """
import os, subprocess, setuptools
subprocess.run(["cmake", "-B", "build", "-DX=ON", *os.environ["CMAKE_ARGS"].split()], check=True)
setuptools.setup(packages=["app"])
"""


def test_an_option_that_setup_py_passes_stops_the_dry_run(ws, docker, repo, lib, real_index):
    text = TOP + CHOOSING + use("lib", lib.url, "GIT_TAG ${TAG}")
    app = repo("app", projects.PURE | {"CMakeLists.txt": text, "setup.py": SETUP_PY})
    build = {"with": "wheel", "requires": ["cmake"], "dry_run": True}
    source = app.pin() | {"cmake": {}, "build": build}
    ws.release(as_of="2026-09-07", python=projects.PYTHON, sources={"app": source})
    said = ws.build(code=4).json["error"]
    assert said.startswith("app.dry-run failed:\nerror: CMake declares lib with GIT_TAG 'v2'")


def test_a_template_that_would_not_check_the_pins_is_refused(ws, repo, lib, tmp_path):
    ws.write("build/own.yaml", {"template": "build/own.j2"})
    ws.write("build/own.j2", "FROM toolchain AS app.native\nRUN mkdir -p /made/out\n")
    app = repo("app", {"CMakeLists.txt": TOP + use("lib", lib.url, "GIT_TAG v1")})
    ws.release(sources={"app": app.pin() | {"cmake": {}, "build": "own"}})
    said = ws.run("render", "r1", "-o", tmp_path / "out", code=2).err
    assert "build/own.j2 would not check the pins and downloads of app" in said


def test_a_download_that_may_be_reached_stops_a_build_that_tries_the_network(ws, docker, repo):
    ws.defaults |= {"base": engines.SHELL_BASE, "gates": projects.NO_GATES}
    text = f"if(MAYBE)\nfile(DOWNLOAD {NOWHERE}/a a)\nendif()\n{use('lib', NOWHERE, 'GIT_TAG v1')}"
    app = repo("app", {"CMakeLists.txt": text})

    def release(command, **keys):
        build = {"with": "commands", "run": [command, "echo 1 >$OUT/made"]}
        ws.release(sources={"app": app.pin() | {"build": build}}, **keys)

    release("true")
    ws.build()
    tries = "(: </dev/tcp/127.0.0.1/1) || true"
    release(tries)
    said = ws.build(code=4).text
    assert "the build tried to use the network" in said
    assert "add 'app:CMakeLists.txt' to the list 'accept.failed-download'" in said
    release(tries, accept={"failed-download": ["app:CMakeLists.txt"]})
    ws.build()
