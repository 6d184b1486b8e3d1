"""`build.reuse` from the release to the tag, on a project with two CUDA libraries."""

import hashlib
import json
import re
import uuid

import pytest

from support import projects, reuse

ANSWERS = (
    "import app, ctypes;"
    "print(*(ctypes.CDLL(f'{app.__path__[0]}/lib{n}.so').answer() for n in 'ab'))"
)
ONLY_OURS = {name: None for name in projects.NO_GATES if name != "identity"}


@pytest.fixture
def app(ws, docker, repo, index):
    index.add(reuse.published())
    return reuse.project(ws, repo)


def origins(ran):
    return ran.gates["reuse"]["detail"].replace(f"from app-1.0-{reuse.TAG}.whl", "reused")


def answers(ws, docker):
    return docker("run", "--rm", "--entrypoint=python", ws.tag, "-c", ANSWERS).strip()


def test_a_change_to_python_compiles_nothing(ws, docker, app, index):
    for file in reuse.assembler():
        index.add(file)
    app.change({"app/model.py": f"x = '{uuid.uuid4()}'\n", "csrc/notes.txt": str(uuid.uuid4())})
    app.release(toolchain={"retarget": True})
    ran = ws.build()
    assert origins(ran) == "reused: liba.so, libb.so\ncompiled: nothing"
    assert ran.gates["arch"]["detail"] == "ours: no CUDA code; app: 2 native"
    assert not (ws.root / ".imgbuild/r1/profile.json").exists()
    assert answers(ws, docker) == "101 102"
    hashed = docker("run", "--rm", "--entrypoint=sha256sum", ws.tag, f"{projects.SITE}/app/liba.so")
    assert hashed.split()[0] == hashlib.sha256(reuse.libraries()["app/liba.so"]).hexdigest()

    [sbom] = ws.root.glob(".imgbuild/r1/*cdx*")
    components = {one["bom-ref"]: one for one in json.loads(sbom.read_text())["components"]}
    assert (
        components[f"library:{projects.SITE}/app/libb.so"]["properties"][0]["value"] == "wheel:app"
    )
    assert components["wheel:app"]["version"] == "1.0"

    app.change({"app/__init__.py": "y = 1\n", "csrc/notes.txt": str(uuid.uuid4())})
    app.release(toolchain={"retarget": True})
    assert re.search(r"0 assembled in \d+s of CPU, 1 from the cache", ws.build().err)


@pytest.mark.parametrize(
    ("change", "compiled", "cause", "expected"),
    [
        ("source", "liba.so", "app/csrc/a.cu", "105 102"),
        ("header", "liba.so, libb.so", "app/csrc/shared.h", "201 202"),
        ("flag", "libb.so", "the command for app/csrc/b.cu", "101 102"),
        ("pin", "libb.so", "/deps/lib/lib.h", "101 103"),
        ("link", "liba.so", "app/csrc/a.map", "101 102"),
    ],
)
def test_only_the_changed_libraries_are_compiled(
    ws, docker, app, change, compiled, cause, expected
):
    files = {
        "source": {"csrc/a.cu": reuse.KERNEL % ("", "5")},
        "header": {"csrc/shared.h": "#define SHARED 200\n"},
        "link": {"csrc/a.map": "{ global: *; };\n"},
    }.get(change, {})
    if change == "pin":
        newer = app.lib.change({"lib.h": "#define FROM_LIB 3\n"})
        files = {"CMakeLists.txt": reuse.cmake(app.lib, newer)}
    app.change(files | {"unique": str(uuid.uuid4())})
    app.release({"env": {"MORE": "--use_fast_math"}} if change == "flag" else {}, gates=ONLY_OURS)
    ran = ws.build()
    assert origins(ran).endswith(f"\ncompiled: {compiled}")
    assert f"{cause} differs" in ran.err
    units = json.loads(ws.read(".imgbuild/r1/profile.json"))["sources"]["app"]["units"]
    assert sorted(unit["name"][-4] for unit in units) == re.findall(r"lib(.)\.so", compiled)
    assert answers(ws, docker) == expected


def test_a_build_that_needs_its_compiled_code_compiles_everything(ws, docker, app):
    check = "; assert __import__('ctypes').CDLL(f'{self.build_lib}/app/liba.so').answer()"
    app.change({"setup.py": reuse.SETUP.replace("check=True)", "check=True)" + check)})
    app.release(gates=ONLY_OURS)
    assert origins(ws.build()) == "reused: nothing\ncompiled: liba.so, libb.so"
    assert answers(ws, docker) == "101 102"


def test_nothing_that_is_made_from_a_stub_reaches_the_image(ws, app):
    packed = "\tcd $(TO) && gzip -n <liba.so >liba.gz\n"
    app.change({"Makefile": reuse.MAKEFILE.replace("libb.so\n", "libb.so\n" + packed, 1)})
    app.release()
    assert "app/liba.gz differs from the dry run's" in ws.build(code=4).json["error"]

    app.change({"Makefile": reuse.MAKEFILE})
    app.release({"run": ["install -D a.o $OUT/opt/a.o"]})
    assert "cannot stat 'a.o'" in ws.build(code=4).json["error"]


def test_a_stub_that_a_command_finds_elsewhere_is_refused(ws, app):
    app.change({"Makefile": reuse.MAKEFILE.replace("libb.so\n", "libb.so\n\tcp a.o /var/tmp\n", 1)})
    app.release({"run": ["install -D /var/tmp/a.o $OUT/opt/a.o"]})
    assert "/opt/a.o is made from units that were not compiled" in ws.build(code=4).json["error"]


def test_a_hidden_file_that_the_compile_reads_is_refused(ws, app):
    app.change({"csrc/a.cu": reuse.KERNEL % ('#include "../app/k.h"', 1), "app/k.h": ""})
    app.git("tag", "--force", "v1.0")
    app.change({"app/k.h": "#define kernel other\n"})
    app.release()
    assert "app/k.h:1:2: error: #error imgbuild placeholder" in ws.build(code=4).json["error"]


def test_plain_buildx_and_a_bundle_give_the_same_image(ws, docker, app, index, elsewhere):
    for file in reuse.assembler():
        index.add(file)
    newer = app.lib.change({"lib.h": "#define FROM_LIB 2\n", "README": "newer"})
    app.change({"CMakeLists.txt": reuse.cmake(app.lib, newer), "csrc/a.cu": reuse.KERNEL % ("", 5)})
    app.release(toolchain={"retarget": True}, gates=ONLY_OURS)
    ran = ws.build()
    assert origins(ran) == "reused: libb.so\ncompiled: liba.so"

    plain = docker.build_plain(ws, f"--build-arg=PIP_INDEX_URL={index.url}")
    assert docker.layers(plain) == docker.layers(ws.tag)

    other = elsewhere()
    index.files.clear()
    for repository in (app, app.lib):
        repository.path.rename(repository.path.with_suffix(".gone"))
    assert other.build("--offline").json["identity"] == ran.json["identity"]
    other.run("reproduce", "r1", "--offline")


def test_a_trial_of_a_working_tree_compiles_its_edit(ws, app):
    app.release(gates=ONLY_OURS)
    ws.run("lock", "r1")
    (app.path / "csrc/b.cu").write_text(reuse.KERNEL % ("", 7))
    ran = ws.run("try", "r1", "--source", f"app={app.path}", "--json")
    assert origins(ran) == "reused: liba.so\ncompiled: libb.so"


def test_bisect_finds_a_commit_among_reused_builds(ws, app):
    gate = {"probe": "command", "args": {"run": f'python -c "{ANSWERS}" | grep -x "101 102"'}}
    gates = projects.NO_GATES | {"answers": gate}
    app.release(gates=gates, release="good")
    app.change({"app/model.py": "x = 2\n"})
    culprit = app.change({"csrc/a.cu": reuse.KERNEL % ("", 5)})
    app.change({"app/model.py": "x = 3\n"})
    app.release(gates=gates)
    assert culprit[:8] in ws.run("bisect", "good", "r1", "--gate", "answers", code=None).out
