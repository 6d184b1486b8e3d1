"""`build.reuse` at the time of locking: which wheel, whether it fits, and what `check` predicts."""

import io
import subprocess
import zipfile

import pytest

from support import projects, reuse
from support.index import wheel

pytestmark = pytest.mark.programs("g++", "make")
A, B = "app/liba.so", "app/libb.so"
HOPPER = "-gencode arch=compute_90a,code=sm_90a"


@pytest.fixture
def app(ws, repo, index):
    index.add(reuse.published())
    return reuse.project(ws, repo)


def locked(ws):
    ws.run("lock", "r1")
    return ws.lock()["sources"]["app"]["reuse"]


def origins(ws):
    return set(locked(ws)["libraries"].values())


def test_the_wheel_of_the_tag_is_locked_with_the_origin_of_each_library(ws, app):
    tagged = app.head
    app.change({"app/model.py": "x = 2\n"})
    app.release()
    assert "each of these that the build makes: liba.so, libb.so" in ws.check().about("app reuse")
    pin = locked(ws)
    assert pin["wheel"]["file"] == f"app-1.0-{reuse.TAG}.whl"
    assert pin["built_from"]["commit"] == tagged
    assert pin["libraries"] == {A: "wheel", B: "wheel"}
    ws.run("render", "r1", "-o", ws.root / "rendered", "--locked")
    assert "app.reference" not in ws.read("rendered/Dockerfile")
    ws.run("check", "r1", "--locked", "--offline")


@pytest.mark.parametrize(
    ("files", "build", "named"),
    [
        ({"csrc/a.map": "{ global: *; };\n"}, {}, "csrc/a.map"),
        ({"app/new.py": ""}, {}, "app/new.py"),
        ({"app/model.py": None}, {}, "app/model.py"),
        ({"app/model.py": "x = 2\n"}, {"not_native": []}, "app/model.py"),
        ({}, {"env": {"MORE": "-DFAST"}}, "MORE"),
    ],
)
def test_whatever_the_compile_can_see_is_left_to_the_dry_runs(ws, app, files, build, named):
    if files:
        app.change(files)
    app.release(build)
    assert f"to compile: those that depend on {named}" in ws.check().about("app reuse")
    assert origins(ws) == {"wheel-if-unchanged"}


def test_a_variable_that_the_wheel_was_built_with_is_no_difference(ws, app):
    env = {"MORE": "-DFAST"}
    app.release({"env": env, "reuse": {"env": env}})
    assert origins(ws) == {"wheel"}


@pytest.mark.parametrize("how", ["declared", "override", "patch"])
def test_the_reference_keeps_the_dependency_that_its_own_tree_declares(ws, app, how):
    declared, newer = app.lib.head, app.lib.change({"lib.h": "#define FROM_LIB 3\n"})
    dep = {"env": "LIB_DIR"}
    if how == "declared":
        app.change({"CMakeLists.txt": reuse.cmake(app.lib, newer)})
    elif how == "override":
        dep |= {"commit": newer, "override": True}
    else:
        dep |= {"patches": [ws.edits("three", ("lib.h", "2", "3"))]}
    app.release(source={"deps": {"lib": dep}})
    pin = locked(ws)
    theirs = pin["built_from"]["deps"]["lib"]
    assert (theirs["commit"], theirs["result"]) == (declared, theirs["tree"])
    assert pin["libraries"][B] == "wheel-if-unchanged"


def test_a_patch_that_only_chooses_targets_is_no_difference(ws, app):
    edit = ("Makefile", "code=sm_80", "code=sm_86")
    app.release(source={"patches": [ws.edits("targets", edit, targets_only=True)]})
    assert origins(ws) == {"wheel"}
    ws.edits("targets", edit)
    assert origins(ws) == {"wheel-if-unchanged"}


def test_a_change_to_the_toolchain_compiles_everything(ws, app):
    app.release(toolchain={"env": {"NVCC_APPEND_FLAGS": "--use_fast_math"}})
    assert "warning: all is compiled, since 'toolchain.env' sets" in ws.check().about("app reuse")
    assert origins(ws) == {"source"}

    app.release(python={"patches": {"setuptools": [ws.edits("p", {"file": "x.h", "with": "x.h"})]}})
    ws.write("versions/patches/x.h", "")
    assert "'python.patches' changes setuptools" in ws.check().about("app reuse")

    app.change({"pyproject.toml": projects.requiring(to_build=["setuptools>=1"])})
    app.release()
    assert "the build requirements differ in setuptools>=1" in ws.check().about("app reuse")


@pytest.mark.parametrize(
    ("files", "evidence"),
    [
        ({"app/model.py": "x = 0\n"}, "it differs in 1 file: app/model.py"),
        ({"app/_version.py": "commit_id = 'gabcdef012'\n"}, "it names the commit abcdef012"),
    ],
)
def test_a_wheel_of_another_commit_is_refused(ws, app, index, files, evidence):
    index.add(reuse.published(files))
    ran = ws.check(code=1)
    assert f"may not be built from v1.0: {evidence}" in ran.about("app reuse")
    [(kind, case)] = [finding["doubt"] for finding in ran.findings if finding["doubt"]]
    app.release(accept={kind: [case]})
    ws.check()


@pytest.mark.parametrize(
    ("published", "problem"),
    [
        ({"requires": ["torch==2.1.0"]}, "it is for torch==2.1.0, and the lock has 2.2.0"),
        ({"version": "1.0+cu13torch2.1"}, "it is for torch==2.1.*, and the lock has 2.2.0"),
        ({"tag": "cp311-cp311-linux_ppc64le"}, "for another platform than the image's"),
        ({"tag": reuse.TAG.replace("311", "310")}, "for another platform than the image's"),
    ],
)
def test_a_wheel_for_another_torch_or_platform_is_refused(ws, app, index, published, problem):
    index.wheel("torch", "2.2.0", tag=reuse.TAG)
    name, content = reuse.published(**published)
    ws.write(f"versions/{name}", content)
    app.release({"reuse": {"wheel": name}, "requires": ["torch"]})
    assert problem in ws.check(code=1).about("app reuse")


def test_a_wheel_that_links_torch_must_say_which(ws, app, index, tmp_path):
    def library(name, *link):
        command = ["gcc", "-shared", "-xc", "/dev/null", "-xnone", *link, "-o", name]
        subprocess.run(command, cwd=tmp_path, check=True)
        return (tmp_path / name).read_bytes()

    library("libtorch.so")
    library("libcudart.so.12")
    index.wheel("torch", "2.2.0", tag=reuse.TAG)
    index.wheel("nvidia-cuda-runtime", "13.0.96")
    linked = library("c.so", "-Wl,--no-as-needed", "libtorch.so", "libcudart.so.12")
    index.add(reuse.published({"app/c.so": linked}, requires=["torch>=2"]))
    app.release({"requires": ["torch"]})
    assert "add 'app@2.2.0' to the list 'accept.wheel-torch'" in ws.check(code=1).about("app reuse")
    app.release({"requires": ["torch", "nvidia-cuda-runtime"]})
    assert "it is for CUDA 12, and the lock has 13" in ws.check(code=1).about("app reuse")


def test_a_wheel_for_another_gpu_is_refused(ws, app, index):
    index.add(reuse.published(reuse.libraries(HOPPER, HOPPER)))
    assert "it has no code for 12.1a, only sm_90a" in ws.check(code=1).about("app reuse")


def test_a_library_for_another_gpu_is_compiled(ws, app, index):
    index.add(reuse.published({A: reuse.libraries(HOPPER, HOPPER)[A]}))
    assert locked(ws)["libraries"] == {A: "source", B: "wheel"}


@pytest.mark.parametrize("damage", ["cut library", "changed byte", "wrong record", "processor"])
def test_a_damaged_wheel_is_refused(ws, app, index, damage):
    library = reuse.libraries()[A]
    name, content = reuse.published()
    if damage == "cut library":
        content = reuse.published({A: library[:-2000]})[1]
    elif damage == "processor":
        content = reuse.published({A: library[:18] + b"\x15\x00" + library[20:]})[1]
    elif damage == "changed byte":
        content = content.replace(library[:64], library[:63] + b"\xff", 1)
    else:
        rewritten = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(rewritten, "w") as new:
            for member in old.namelist():
                new.writestr(member, old.read(member) + (b"\0" if member == A else b""))
        content = rewritten.getvalue()
    index.add((name, content))
    expected = "its libraries are not for linux/" if damage == "processor" else f"{name} is damaged"
    assert expected in ws.check(code=1).about("app reuse")


@pytest.mark.parametrize(
    ("build", "need"),
    [
        ({"yields": "files"}, "the builder 'wheel'"),
        ({"with": "commands", "run": ["true"]}, "the builder 'wheel'"),
        ({"dry_run": False}, "the dry run"),
    ],
)
def test_a_build_that_cannot_reuse_is_refused(ws, app, build, need):
    app.release(build)
    assert f"'reuse' needs {need}" in ws.run("check", "r1", code=2).text


def test_a_ref_that_names_no_published_version_is_explained(ws, app):
    app.release(source={"ref": "main"})
    assert "'reuse: {built_from: v1.2.3}'" in ws.check(code=2).about("app reuse")
    app.release({"reuse": {"built_from": "v1.0"}}, {"ref": "main"})
    assert origins(ws) == {"wheel"}
    app.release({"reuse": {"built_from": "main", "wheel": "app==1.0"}})
    assert "main is no tag" in ws.check(code=2).about("app reuse")
    app.git("tag", "v2.0")
    app.release(source={"ref": "v2.0"})
    assert "the index has no wheel of app 2.0" in ws.check(code=1).about("app reuse")


def test_a_dependency_that_follows_a_branch_is_a_doubt(ws, app):
    app.change({"CMakeLists.txt": reuse.cmake(app.lib, "main")})
    app.git("tag", "--force", "v1.0")
    app.release()
    assert "lib follows the branch main" in ws.check(code=1).about("app reuse")


def test_a_bump_moves_the_wheel_and_says_what_is_reused(ws, app, index):
    ws.run("lock", "r1")
    app.change({"pyproject.toml": projects.PYPROJECT.replace("1.0", "1.1")})
    app.git("tag", "v1.1")
    index.add(reuse.published(version="1.1"))
    assert "from app-1.1-" in ws.run("bump", "r1", "app", "v1.1").out
    assert ws.lock()["sources"]["app"]["reuse"]["built_from"]["ref"] == "v1.1"


def test_a_bump_does_not_take_a_named_wheel_along(ws, app):
    app.release({"reuse": {"wheel": "app==1.0"}})
    ws.run("lock", "r1")
    for tag, evidence in (("v1.1", "that has the version 1.1"), ("nightly", "nothing ties it")):
        app.change({"csrc/shared.h": f"// {tag}"})
        app.git("tag", tag)
        assert evidence in ws.run("bump", "r1", "app", tag, code=1).out


def test_the_python_files_are_compared_in_any_layout(ws, app):
    app.change({"app/__init__.py": None, "app/model.py": None, "python/app/model.py": "x = 0\n"})
    app.git("tag", "--force", "v1.0")
    app.release({"not_native": []})
    assert "it differs in 1 file: app/model.py" in ws.check(code=1).about("app reuse")


def test_a_build_package_of_the_releases_choice_compiles_everything(ws, app, index):
    index.wheel("pybind11", "3.0")
    app.change({"pyproject.toml": projects.requiring(to_build=["pybind11==2.0"])})
    app.git("tag", "--force", "v1.0")
    app.release(python={"overrides": ["pybind11==3.0"]})
    assert "was built with pybind11==2.0, and the lock has 3.0" in ws.check().about("app reuse")
    name, content = wheel("pybind11", "2.0+mine")
    ws.write(f"versions/{name}", content)
    app.release(python={"build_packages": [name]})
    assert origins(ws) == {"source"}


def test_a_dependency_whose_commit_only_the_release_gives_is_a_doubt(ws, app):
    app.change({"CMakeLists.txt": "FetchContent_Declare(lib URL http://127.0.0.1:1/lib.tar.gz)"})
    app.git("tag", "--force", "v1.0")
    app.release(source={"deps": {"lib": {"url": app.lib.url, "commit": app.lib.head}}})
    assert f"add 'app/lib@{app.lib.head[:8]}' to" in ws.check(code=1).about("app reuse")


def test_the_assembler_is_as_new_as_the_ptx(ws, app, index):
    for version in ("13.0.88", "13.2.86"):
        index.add(wheel("nvidia-cuda-nvcc", version, requires=["nvidia-nvvm"]))
    index.add(wheel("nvidia-cuda-cuobjdump", "13.2.86"))
    assert "assembler" not in locked(ws)
    app.release(toolchain={"retarget": True})
    versions = {name: pin["version"] for name, pin in locked(ws)["assembler"].items()}
    assert versions == {"nvidia-cuda-nvcc": "13.0.88", "nvidia-cuda-cuobjdump": "13.2.86"}
