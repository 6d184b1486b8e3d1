import os
from xml.etree import ElementTree

import pytest

from support import engines, projects
from support.registry import tags_in


def command(run, **keys):
    return {"probe": "command", "args": {"run": run}, **keys}


@pytest.mark.smoke
def test_a_failing_gate_leaves_the_tag_where_it_was(ws, docker):
    gates = {"healthy": command('echo "it is $HEALTH"; test $HEALTH = good')}
    ws.release(env={"HEALTH": "good"}, gates=gates)
    good = ws.build().json["identity"]
    tagged = docker.inspect(ws.tag)["Id"]
    ws.release(env={"HEALTH": "bad"}, gates=gates)
    ws.build("--junit", ws.root / "gates.xml", code=1)

    assert docker.inspect(ws.tag)["Id"] == tagged
    assert docker.tags(ws.name) == {"r1", f"r1-{good[:12]}", "r1-candidate"}
    assert not ws.build(code=1).gates["healthy"]["reused"]


@pytest.mark.smoke
def test_an_image_that_fails_a_gate_is_not_pushed(ws, docker, registry):
    ws.release(gates={"healthy": command("false")})
    ran = ws.build("--push", f"{registry}/image", code=1)
    assert ran.gates["healthy"]["state"] == "fail"
    assert tags_in(f"{registry}/image") == set()


def test_the_tags_are_pushed_to_every_repository(ws, docker, registry):
    ws.release(base=engines.SHELL_BASE)
    ran = ws.build("--push", f"{registry}/one", "--push", f"{registry}/two")
    tags = {"r1", f"r1-{ran.json['identity'][:12]}"}
    assert tags_in(f"{registry}/one") == tags_in(f"{registry}/two") == tags
    assert len(ran.json["pushed"]) == 4


def test_a_failing_gate_is_reported_with_its_log(ws, docker, index):
    gates = {"healthy": command('echo "it is $HEALTH"; test $HEALTH = good')}
    ws.release(python=projects.PYTHON, env={"HEALTH": "bad"}, gates=gates)
    result = ws.build("--junit", ws.root / "gates.xml", code=1).gates["healthy"]
    assert (result["state"], "it is bad" in ws.read(result["log"])) == ("fail", True)
    suite = ElementTree.parse(ws.root / "gates.xml").find("testsuite")
    assert suite.get("tests") == "5"
    assert [case.get("name") for case in suite.findall("*[failure]")] == ["healthy"]


def test_a_failing_gates_log_is_named_by_the_shorter_path(ws, docker, monkeypatch):
    ws.release(gates={"healthy": command("false")})
    monkeypatch.chdir(ws.root)
    assert "-> .imgbuild/r1/logs/" in ws.run("build", "r1", code=1).out
    monkeypatch.chdir("/usr/lib")
    assert f" {ws.root}/.imgbuild/r1/logs/" in ws.run("build", "r1", code=1).out


PROBES = {
    "silent": ("pass", "error", "returned no result"),
    "exits": ("import os; os._exit(0)", "error", "exited with status 0 and no result"),
    "lies": (
        'print(\'{"gate": "lies", "state": "pass"}\'); raise SystemExit',
        "error",
        "no result",
    ),
    "hangs": ("import time; time.sleep(600)", "error", "no result in 3 s"),
    "crashes": ("import ctypes; ctypes.string_at(0)", "error", "crashed: Segmentation fault"),
    "raises": ("return {}['x']", "error", "KeyError"),
    "denies": ("return False", "fail", "returned False"),
    "asserts": ("assert image.arch.major == 9", "fail", "assert image.arch.major == 9"),
    "passes": (
        "import os; return f'{size + 1} {os.listdir()} {os.listdir(\"/sys/class/net\")}'",
        "pass",
        "42 [] ['lo']",
    ),
}


@pytest.mark.smoke
def test_a_probe_cannot_pass_by_accident(ws, docker):
    for name, (body, _, _) in PROBES.items():
        ws.write(f"gates/{name}.py", f"def check(image, size: int):\n    {body}\n")
    gates = {name: {"args": {"size": 41}, "timeout": "5m"} for name in PROBES}
    gates["hangs"]["timeout"] = "3s"
    ws.release(gates=gates)
    gates = ws.build(code=1).gates
    for name, (_, state, detail) in PROBES.items():
        assert (name, gates[name]["state"], detail in gates[name]["detail"]) == (name, state, True)
    assert docker.tags(ws.name) == {"r1-candidate"}
    assert not docker.containers_of(os.getpid())


def test_gates_whose_container_does_not_start_are_errors(verify):
    gates = verify({"mounted": command("true", mounts={"/models": "absent"})}, code=1)
    assert "its container exited with status 125" in gates["mounted"]["detail"]


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.smoke
def test_without_a_gpu_a_required_gate_keeps_the_tag_back(ws, docker):
    ws.release(gates={"kernel": command("true", gpu=True)})
    ran = ws.run("build", "r1", code=3)
    assert "not-run  kernel" in ran.out and "imgbuild verify r1 --promote" in ran.out
    ws.run("verify", "r1", "--promote", code=3)
    assert docker.tags(ws.name) == {"r1-candidate"}


@pytest.mark.usefixtures("no_gpu")
def test_a_failure_outranks_a_gate_that_did_not_run(ws, docker):
    ws.release(gates={"kernel": command("true", gpu=True), "bad": command("false")})
    ws.build(code=1)


@pytest.mark.usefixtures("no_gpu")
def test_gates_that_are_not_required_let_the_tag_move(ws, docker):
    ws.release(
        gates={
            "kernel": command("true", gpu=True, optional=True),
            "bad": command("false", advisory=True),
        }
    )
    ws.build()
    assert "r1" in docker.tags(ws.name)


def test_only_runs_one_gate_without_promoting(ws, docker):
    ws.release(gates={"good": command("true"), "bad": command("false")})
    ws.build(code=1)
    assert list(ws.run("verify", "r1", "--only", "good", "--json").gates) == ["settings", "good"]
    ws.run("verify", "r1", "--only", "good", "--promote", code=2)
    assert "Did you mean 'good'" in ws.run("verify", "r1", "--only", "god", code=2).err


def test_verify_promotes_only_when_asked(ws, docker):
    ws.release(gates={"good": command("true"), "bad": command("false")})
    ws.build(code=1)
    ws.release(gates={"good": command("true")})
    ws.run("verify")
    assert docker.tags(ws.name) == {"r1-candidate"}
    ws.run("verify", "r1", "--promote")
    assert "r1" in docker.tags(ws.name)


def test_a_changed_probe_runs_again(ws, docker):
    ws.release(gates={"mine": {}})
    for detail in ("one", "two"):
        ws.write("gates/mine.py", f"def check(image):\n    return {detail!r}\n")
        assert ws.build().gates["mine"]["detail"] == detail


@pytest.mark.smoke
def test_an_undefined_symbol_is_named_though_ldd_is_content(ws, docker, commands, index):
    calls = (
        "void missing(), cuInit(), PyErr_Clear(); void f() { missing(); cuInit(); PyErr_Clear(); }"
    )
    commands(
        f"echo '{calls}' >a.c", "gcc -shared -fPIC a.c -o $OUT/liba.so", python=projects.PYTHON
    )
    assert ws.build(code=1).gates["symbols"]["detail"] == "/liba.so: missing is not found"
    assert "not found" not in docker.shell(f"{ws.tag}-candidate", "ldd /liba.so")


def test_values_are_read_back_from_the_image(ws, docker, index):
    index.wheel(
        "torch",
        "2.11.0",
        {"torch/__init__.py": "__version__ = '2.11.0'\nclass version: cuda = '13.0'\n"},
    )
    python = projects.PYTHON | {"packages": ["torch"]}
    gates = {"torch_flavour": {"args": {"cuda": 13}}}
    ws.release(python=python, entrypoint=[], env={"A": "1"}, gates=gates)
    ws.build()
    site = "/opt/venv/lib/python3.11/site-packages"
    swap = (
        "sed -i 's/2.11.0/2.11.0+cpu/; s/cuda = .*/cuda = "
        f"None/' {site}/torch*/METADATA {site}/torch/__init__.py"
    )
    docker.derive(ws.tag, f'FROM {ws.tag}\nRUN {swap}\nENTRYPOINT ["sh"]\nENV A=2')
    gates = ws.run("verify", "r1", "--json", code=1).gates
    detail = gates["settings"]["detail"]
    assert "its entry point is ['sh'], and the release says []\nits A is 2" in detail
    assert "torch is 2.11.0+cpu, and the lock has 2.11.0" in gates["identity"]["detail"]
    assert "is built for the CPU" in gates["torch_flavour"]["detail"]


@pytest.mark.smoke
def test_verify_says_which_release_a_hand_moved_tag_holds(ws, docker):
    for release in ("r1", "r2"):
        ws.release(release)
        ws.build(release=release)
    docker("tag", f"{ws.name}:r2", ws.tag)
    results = ws.run("verify", "--json", code=1).json["releases"]
    assert [result["ok"] for result in results] == [False, True]
    assert results[0]["gates"][0]["detail"] == "this is the release r2, not r1"


def test_verify_fails_when_the_release_has_moved_on_from_its_lock(ws, docker, commands):
    commands("true")
    ws.build()
    commands("true", cuda_arch="9.0a")
    assert "arch: 12.1a -> 9.0a" in ws.run("verify", "r1", "--json", code=1).about("lock")
    assert "is not up to date" in ws.build("--locked", code=1).json["error"]
