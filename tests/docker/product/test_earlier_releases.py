"""What each earlier release wrote, and what users wrote for it, works in this one."""

import shutil

import pytest

from support import engines, projects
from support.workspace import Workspace

COPY_BUILDER = """
    {{ m.compiling(build.stage ~ ".native", build.env) }} \\
        --mount=source=build/copy.sh,target=/copy.sh {{ m.unpack_native(build) }} \\
        && sh /copy.sh {{ build.settings.options.to | sh }} \\
        {{ m.finish_native(build) }}
    """
PROBE = """
    from gates.lib.probe import Image, compare, fail_on

    def check(image: Image, answer: int) -> str:
        import ctypes
        [library] = [path for path in image.built() if path.suffix == ".so"]
        compare("answer", [ctypes.CDLL(library).answer()], [answer])
        app = image.lock["sources"]["app"]
        fail_on(key for key in ("native", "package", "result") if key not in app)
        return f"{image.arch} without {image.excluded}"
    """


@pytest.fixture(params=["first", "second"])
def built(request, ws, docker, app, repo, index, earlier_release):
    """A workspace with a builder and a probe of its own, which that release has built."""
    files, old = earlier_release(request.param)
    index.wheel("dep", "1.0")
    source = app(projects.NATIVE | {"pyproject.toml": projects.requiring("dep")})
    other = {
        "pyproject.toml": projects.PYPROJECT.replace('"app"', '"other"'),
        "other/__init__.py": "",
        "other/model.py": "print('other')",
    }
    ws.write("build/copy.yaml", {"template": "build/copy.j2"})
    ws.write("build/copy.j2", COPY_BUILDER)
    ws.write("build/copy.sh", 'install -D README "/out$1"')
    ws.write("build/adapted.yaml", {"extends": "build/wheel", "template": "build/adapted.j2"})
    ws.write("build/adapted.j2", (files / "build/wheel.j2").read_bytes())
    ws.write("gates/mine.py", PROBE)
    patches = [ws.edits("fix", ("app/model.py", "1", "2"))]
    sources = {
        "app": source.pin() | {"build": "wheel", "patches": patches},
        "other": repo("other", other).pin() | {"build": {"with": "adapted", "version": "1.0"}},
        "tool": repo("tool").pin() | {"build": {"with": "copy", "options": {"to": "/opt/tool"}}},
    }
    ws.release(sources=sources, python=projects.PYTHON, gates={"mine": {"args": {"answer": 42}}})
    old("build", "r1", cwd=ws.root)
    old("bundle", "r1", "-o", "r1.tar", cwd=ws.root)
    index.files.clear()
    shutil.rmtree(source.path.parent)
    return old


def assert_whole(docker, tag):
    said = docker.shell(
        tag, "python -m other.model; cat /opt/tool; cat /opt/venv/lib/*/*/app/model.py"
    )
    assert said == "other\ntoolx = 2"


def test_all_that_it_stored_still_serves(ws, docker, built, tmp_path, monkeypatch):
    lock = ws.read("versions/r1.lock.json")
    ws.run("check", "r1", "--locked", "--offline")
    assert ws.run("verify", "r1", "--offline", "--json").gates["mine"]["state"] == "pass"
    identity = ws.build("--locked", "--offline").json["identity"]
    assert ws.run("verify", "r1", "--offline", "--json").gates["mine"]["state"] == "pass"
    assert_whole(docker, ws.tag)
    assert ws.read("versions/r1.lock.json") == lock

    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "another-store"))
    docker.remove_release(ws.tag)
    loaded = Workspace(tmp_path / "loaded")
    loaded.run("bundle", "--load", ws.root / "r1.tar")
    loaded.run("check", "r1", "--locked", "--offline")
    assert loaded.build("--locked", "--offline").json["identity"] == identity
    loaded.run("verify", "r1", "--offline")


def test_its_scores_and_jit_caches_open_and_decide_nothing(
    ws, docker, new_engine, earlier_release, monkeypatch
):
    engine = new_engine()  # `gc` looks at every image.
    docker.give(engines.PYTHON_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    _, old = earlier_release("second")
    ws.write(
        "gates/speed.py",
        "def check(image):\n    return {'speed': int(open('/kernel').read()[1]) + 10}\n",
    )
    run = "mkdir -p /jit; test -f /jit/kernel || cp /kernel /jit; cmp /kernel /jit/kernel"

    def release(name, **speed):
        ws.write(f"versions/{name}.kernel", name)
        gates = {"command": {"keep_jit": True, "args": {"run": run}}} if name == "r1" else {}
        ws.release(
            name,
            base=engines.PYTHON_BASE,
            files={"/kernel": f"{name}.kernel"},
            jit={"caches": ["/jit"]},
            gates=gates | {"speed": {"scores": {"speed": speed}}},
        )

    release("r0", at_least=1)
    release("r1", at_least=1)
    old("build", "r1", cwd=ws.root)
    old("build", "r0", cwd=ws.root)
    [score] = ws.run("diff", f"{ws.name}:r0", ws.tag, "--json").json["scores"]
    assert (score["old"], score["new"]) == ("10", "11")
    ws.run("gc", "--dry-run")

    # That release gave both images one JIT key, and kept failed numbers as baselines too.
    ws.write("versions/r0.yaml", ws.read("versions/r1.yaml").replace("r1.kernel", "r0.kernel"))
    release("r1", baseline="r0", max_drop=1)
    assert "imgbuild verify r0" in ws.run("verify", "r1", "--json", code=1).gates["speed"]["detail"]
    ws.run("verify", "r0")
    ws.run("verify", "r1")


def test_its_history_and_its_baselines_are_carried_over_to_every_account(
    ws, docker, operator, nodes, earlier_release
):
    _, old = earlier_release("second")
    args = {"run": "echo $SCORE", "numbers": {"score": r"\d+"}}

    def release(name, score, **limit):
        gates = {"command": {"args": args, "scores": {"score": limit}}}
        ws.release(name, base=engines.PYTHON_BASE, env={"SCORE": score}, gates=gates)

    for score in (140, 150):
        release("r1", score, at_least=1)
        old("build", "r1", cwd=ws.root)
        old("sync", "r1", "--to", nodes[0].host, cwd=ws.root)
    ws.run("status")

    operator.use_store("laptop")
    release("r2", 147, baseline="r1", max_drop=2)
    assert "2 below the 150 of r1" in ws.build(release="r2", code=1).gates["command"]["detail"]
    ws.run("rollback", "r1")
    assert [engine.shell(ws.tag, "echo $SCORE") for engine in (docker, nodes[0])] == ["140"] * 2
