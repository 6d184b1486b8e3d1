import hashlib
import re
import subprocess

import pytest

HERE = "${CMAKE_CURRENT_LIST_DIR}"
FIX = f"{HERE}/fix.patch"
SCRIPT = """
if(NOT DEFINED DIFF)
  message(FATAL_ERROR "no diff")
endif()
find_package(Git REQUIRED)
execute_process(COMMAND ${GIT_EXECUTABLE} apply -R --check ${DIFF}
  WORKING_DIRECTORY ${IN} RESULT_VARIABLE code ERROR_QUIET)
if(code EQUAL 0)
  return()
endif()
execute_process(COMMAND ${GIT_EXECUTABLE} apply ${DIFF} RESULT_VARIABLE code)
if(NOT code EQUAL 0)
  message(FATAL_ERROR "failed")
endif()
"""


def by_script(diff):
    return f'"${{CMAKE_COMMAND}}" -DIN=<SOURCE_DIR> "-DDIFF={HERE}/{diff}" -P {HERE}/apply.cmake'


def diff(old, new):
    return f"--- a/src/lib.h\n+++ b/src/lib.h\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@pytest.fixture
def patching(ws, repo):
    """Writes a release whose source patches `lib` from CMake, and returns that source."""
    lib = repo("lib", {"src/lib.h": "old\n"})
    app = repo("app")

    def release(command, files=None, patches=(), **dep):
        cmake = (
            "find_package(Git)\ninclude(FetchContent)\n"
            "if(LIB_SRC_DIR)\n  FetchContent_Declare(lib SOURCE_DIR ${LIB_SRC_DIR})\nelse()\n"
            f"  FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {lib.head}\n"
            f"    PATCH_COMMAND {command}\n    GIT_PROGRESS TRUE)\n"
            "endif()\nFetchContent_MakeAvailable(lib)\n"
        )
        top = "cmake_minimum_required(VERSION 3.24)\nproject(x NONE)\ninclude(cmake/lib.cmake)\n"
        own = {"fix.patch": diff("old", "fixed"), "more.patch": diff("fixed", "more")}
        own |= {"lib.cmake": cmake, "apply.cmake": SCRIPT, "lib.h": "copied\n"} | (files or {})
        app.change({"CMakeLists.txt": top} | {f"cmake/{name}": text for name, text in own.items()})
        settings = {"cmake": {"files": ["CMakeLists.txt", "cmake/*.cmake"]}, "deps": {"lib": dep}}
        ws.release(sources={"app": app.pin() | settings | {"patches": list(patches)}})
        return app

    release.lib = lib
    return release


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"git apply {FIX}", "fixed"),
        (f"${{GIT_EXECUTABLE}} apply --whitespace=nowarn {FIX} {HERE}/more.patch", "more"),
        (f"git reset --hard && git apply {FIX} COMMAND git apply {HERE}/more.patch", "more"),
        (f"git apply -R --check {FIX} || git apply {FIX}", "fixed"),
        (f"git apply --check {FIX} && git apply {FIX} || true", "fixed"),
        (f"patch -p1 < {FIX}", "fixed"),
        (f"patch -N -d src -p 2 -i {FIX}", "fixed"),
        (f'sh -c "patch -p1 <{FIX} || true"', "fixed"),
        (f"${{CMAKE_COMMAND}} -E copy {HERE}/lib.h <SOURCE_DIR>/src", "copied"),
        (f"${{CMAKE_COMMAND}} -E chdir <SOURCE_DIR> git apply {FIX}", "fixed"),
        (f"{by_script('fix.patch')} COMMAND {by_script('more.patch')}", "more"),
        ('""', "old"),
    ],
)
def test_a_dependency_is_patched_as_cmake_patches_it(ws, patching, tmp_path, command, expected):
    app = patching(command)
    assert ws.checkout("app/lib") == {"src/lib.h": f"{expected}\n"}
    configure = ["cmake", "-S", app.path, "-B", tmp_path / "build"]
    subprocess.run(configure, check=True, capture_output=True)
    assert (tmp_path / "build/_deps/lib-src/src/lib.h").read_text() == f"{expected}\n"


def test_the_lock_holds_the_patch_of_cmake_before_those_of_the_release(ws, patching):
    patching(f"git apply {FIX}", patches=[ws.edits("ours", ("cmake/fix.patch", "fixed", "ours"))])
    assert ws.checkout("app/lib") == {"src/lib.h": "ours\n"}
    ws.edits("later", ("src/lib.h", "ours", "later"))
    text = ws.read("versions/r1.yaml").replace("lib: {}", "lib: {patches: [patches/later.yaml]}")
    ws.write("versions/r1.yaml", text)
    ws.run("lock", "r1")
    first, second = ws.lock()["sources"]["app"]["deps"]["lib"]["patches"]
    sha256 = hashlib.sha256(diff("old", "ours").encode()).hexdigest()
    assert first == {"name": "cmake:cmake/fix.patch", "sha256": sha256, "state": "applied"}
    assert (second["name"], second["state"]) == ("later", "applied")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sed -i s/old/new/ src/lib.h", "'sed -i s/old/new/ src/lib.h' is not supported"),
        (f"git apply {FIX} && python3 fix.py", "'python3 fix.py' is not supported"),
        (f"git apply --cached {FIX}", "is not supported"),
        (f"patch < {FIX}", "is not supported"),
        ("echo new > src/lib.h", "is not supported"),
        ("git apply ${ELSEWHERE}/fix.patch", "has no known value"),
        (f"git apply {HERE}/gone.patch", "the tree has no file cmake/gone.patch"),
        (f"git apply {HERE}/more.patch || true", "cmake/more.patch does not apply"),
        (f"git apply {FIX} && git checkout .", "'git checkout .' is not supported"),
        (f"cp {HERE}/lib.h ../lib.h", "outside the dependency's files"),
        (f"cmake -P {HERE}/other.cmake", "cmake/other.cmake:2: this file() is not supported"),
    ],
)
def test_a_command_that_cannot_be_followed_is_refused_by_line(ws, patching, command, cause):
    patching(command, {"other.cmake": "\nfile(WRITE src/lib.h new)"})
    said = ws.check(code=1).about("app/lib")
    assert "cmake/lib.cmake:6: PATCH_COMMAND" in said
    assert cause in said


@pytest.mark.parametrize(
    "command", [f"git apply -R --check {FIX} || git apply {FIX}", f"patch -p1 < {FIX} || true"]
)
def test_a_diff_is_present_only_on_evidence(ws, patching, command):
    head = "--- a/src/lib.h\n+++ b/src/lib.h\n@@ -2,3 +2,3 @@ int first() {\n"
    fix = {"fix.patch": f"{head}   lock();\n-  return 1;\n+  return 2;\n }}\n"}
    function = "int {}() {{\n  lock();\n  return {};\n}}\n".format

    patching.lib.change({"src/lib.h": function("first", 2)})
    patching(command, fix)
    assert "present" in ws.check().about("app/lib patch cmake:cmake/fix.patch")

    patching.lib.change({"src/lib.h": function("first", "(1)") + function("second", 2)})
    patching(command, fix)
    said = ws.check(code=1).about("app/lib patch cmake:cmake/fix.patch")
    assert "not under `int first() {`" in said
    case = re.search(r"add '(\S+)' to the list 'accept.patch'", said)[1]
    ws.write("versions/r2.yaml", {"extends": "versions/r1", "accept": {"patch": [case]}})
    ws.run("check", "r2")
