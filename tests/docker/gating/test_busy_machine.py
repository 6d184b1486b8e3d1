"""One image, gated in many ways on an engine whose default runtime is called nvidia.

Docker is real. The driver is a stand-in, and that runtime is runc under another name.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from imgbuild.core import events
from imgbuild.gating import plan
from imgbuild.store.store import Store
from support import engines
from support.gpu import hide_gpu, install_driver
from support.servers import daemon, free_port, wait_until
from support.workspace import STAND_INS, Workspace

pytestmark = pytest.mark.root

GPU = "--device=nvidia.com/gpu=all"
FLUSH = "sudo sh -c 'sync; echo 3 > /proc/sys/vm/drop_caches'"
IMAGE_KEY = "sk-of-the-image"
FILLS_THE_GPU = "echo 3 >/driver/state"


def command(run="true", **keys):
    return {"probe": "command", "gpu": True, "args": {"run": run}} | keys


def server(run="exec python3 /server.py good", **keys):
    return {"probe": "serving", "args": {"command": run}} | keys


def on_cluster(before=":", mood="good", **keys):
    port = free_port()
    run = "docker run --detach --name=ours --network=host --env=VLLM_API_KEY $IMGBUILD_IMAGE"
    start = f"{before}; {run} python3 /server.py {mood} {port}"
    settings = {"start": start, "stop": "docker rm --force ours", "url": f"http://127.0.0.1:{port}"}
    return {"probe": "serving", "cluster": settings | {"nodes": ["here"]}} | keys


class Spark:
    """An engine with a GPU, and a workspace whose release has been built there."""

    def __init__(self, docker, folder, base):
        self.docker = docker
        self.driver = folder / "driver"
        self.state = self.driver / "state"
        self.ws = Workspace(
            folder / "workspace",
            base=base,
            files={"/server.py": "server.py"},
            env={"NVIDIA_VISIBLE_DEVICES": "all", "VLLM_API_KEY": IMAGE_KEY},
            accept={"secret": ["env.VLLM_API_KEY"]},
            jit={"caches": ["~/jit"]},
        )
        self.ws.write("versions/server.py", (STAND_INS / "server.py").read_bytes())
        self.offer_gpu = install_driver(docker, self.driver)

    def make_nvidia_the_default_runtime(self):
        config = self.docker.home / "daemon.json"
        runtime = {"runtimes": {"nvidia": {"path": shutil.which("runc")}}}
        settings = json.loads(config.read_text()) | runtime | {"default-runtime": "nvidia"}
        config.write_text(json.dumps(settings))
        pid = Path(self.docker.host.removeprefix("unix://")).with_name("pid").read_text()
        os.kill(int(pid), signal.SIGHUP)
        ask = ("info", "--format={{.DefaultRuntime}}")
        wait_until(lambda: self.docker(*ask) == "nvidia", "the runtime")

    def start(self, name, *options):
        options = ("--detach", f"--name={name}", "--network=none", *options)
        self.docker("run", *options, self.ws.defaults["base"], "sleep", "600")

    def release(self, gates):
        self.ws.release(gates=dict.fromkeys(("capability", "identity", "entrypoint")) | gates)

    def verify(self, code, *options, **gates):
        self.release(gates)
        return self.ws.run("verify", "r1", "--json", *options, code=code).gates

    def sync(self, *more, code=0):
        return self.ws.run("sync", "r1", "--to", self.docker.host, *more, code=code)

    def written(self):
        """All that imgbuild has written in the workspace's reports, and as records in the store."""
        reports = (self.ws.root / ".imgbuild").rglob("*")
        files = [*reports, *Store().root.rglob("*.json")]
        return "".join(file.read_text(errors="replace") for file in files if file.is_file())


@pytest.fixture(scope="module")
def built(main_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with engines.private_engine(folder / "engine") as docker, pytest.MonkeyPatch.context() as patch:
        main_engine.give(engines.PYTHON_BASE, docker)
        spark = Spark(docker, folder, engines.PYTHON_BASE)
        spark.make_nvidia_the_default_runtime()
        patch.setenv("DOCKER_HOST", docker.host)
        patch.setenv("IMGBUILD_STORE", str(folder / "store"))
        spark.release({})
        spark.identity = spark.ws.build().json["identity"]
        yield spark


@pytest.fixture
def spark(built, isolated, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", built.docker.host)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    built.docker.forget("results", built.identity)
    built.offer_gpu()
    built.state.write_text("118")
    yield built
    if containers := built.docker("ps", "--all", "--quiet").split():
        built.docker("rm", "--force", *containers)


def states(results):
    return {name: one["state"] for name, one in results.items() if name != "settings"}


def test_no_second_server_starts_beside_a_model_and_the_image_is_still_sent(spark):
    started = spark.driver / "started"
    gates = {
        "serving": server("touch /driver/started; exec python3 /server.py good", gpu=True),
        "kernel": command(),
    }
    spark.verify(0, **gates)
    started.unlink()

    spark.start("glm", GPU)
    results = spark.verify(3, **gates)
    assert states(results) == {"serving": "not-run", "kernel": "pass"}
    assert "glm holds the GPU" in results["serving"]["detail"] and not started.exists()
    assert spark.docker("ps", "--format={{.Names}}") == "glm"
    spark.sync()


def test_a_busy_gpu_keeps_the_tag_back_even_from_an_optional_gate(spark):
    spark.start("glm", GPU)
    spark.state.write_text("5")
    spark.release({"kernel": command(optional=True), "extra": command(advisory=True)})
    ran = spark.ws.build(code=3)
    assert "5.0 GiB of 120.0 GiB of memory is free while glm" in ran.gates["kernel"]["detail"]
    assert (ran.gates["extra"]["state"], ran.gates["extra"]["blocking"]) == ("not-run", False)
    assert ran.json["tags"] == []


@pytest.mark.parametrize("call", ["cuInit", "a context"])
def test_a_first_cuda_call_that_fails_for_memory_stops_gates_and_warm(spark, call):
    spark.offer_gpu(*["GPU_ERROR=2"] * (call == "cuInit"))
    spark.state.write_text("118 2")
    result = spark.verify(3, kernel=command(optional=True))["kernel"]
    assert result["state"] == "not-run" and FLUSH in result["detail"]
    assert FLUSH in spark.ws.run("warm", "r1", "--run", "true", code=3).err


def test_a_failure_is_a_verdict_only_if_the_machine_still_has_room(spark):
    run = f"if test -e /driver/crowd; then {FILLS_THE_GPU}; fi; test ! -e /driver/break"
    gate = command(run, optional=True)
    spark.verify(0, kernel=gate)

    (spark.driver / "break").touch()
    (spark.driver / "crowd").touch()
    result = spark.verify(3, kernel=gate)["kernel"]
    assert result["state"] == "not-run" and "3.0 GiB of 120.0 GiB" in result["detail"]
    assert "exited with status 1" in result["detail"]
    assert "not-run: 3.0 GiB" in spark.ws.read(result["log"])
    spark.sync()

    (spark.driver / "crowd").unlink()
    spark.state.write_text("118")
    assert spark.verify(1, kernel=gate)["kernel"]["state"] == "fail"
    assert "it failed the gate kernel" in spark.sync(code=1).err


def test_a_failure_on_one_node_stands_until_a_sync_passes_on_all_of_its_nodes(spark):
    spark.verify(0, once=command("! rm /driver/break-once"))
    (spark.driver / "break-once").touch()
    second_node = spark.docker.host.replace("/docker.sock", "/./docker.sock")
    assert spark.sync(second_node, "--verify", code=1).err.count("gate once: fail") == 1
    assert "it failed the gate once" in spark.sync(code=1).err
    spark.sync("--verify")
    spark.sync()


def test_an_optional_gate_that_has_failed_is_not_forgiven_without_a_gpu(
    spark, monkeypatch, tmp_path
):
    spark.verify(1, kernel=command("false", optional=True))
    hide_gpu(monkeypatch, tmp_path)
    spark.release({"kernel": command("false", optional=True), "new": command(optional=True)})
    gates = spark.ws.build(code=3).gates
    assert gates["kernel"]["blocking"] and not gates["new"]["blocking"]
    assert "It failed when it last ran" in gates["kernel"]["detail"]


def test_a_tagged_image_starts_no_container_until_a_gate_changes(spark):
    spark.verify(0, kernel=command())

    def build():
        seen = []
        with events.listening(seen.append):
            ran = spark.ws.build()
        containers = [one for one in seen if one.kind == "run" and GPU in one.subject]
        return ran.gates["kernel"]["reused"], bool(containers), ran.json["gpu"]["capability"]

    assert build() == (True, False, "12.1")
    spark.release({"kernel": command("true again")})
    assert build() == (False, True, "12.1")


def test_a_score_that_a_shortage_has_spoilt_is_not_kept(spark):
    args = {"run": f"{FILLS_THE_GPU}; echo 4 tok/s", "numbers": {"speed": r"(\d+) tok"}}
    result = spark.verify(3, bench=command(args=args, scores={"speed": {"at_least": 30}}))["bench"]
    assert (result["state"], result["scores"]) == ("not-run", {})
    assert spark.ws.run("status", "--json").json["releases"][0]["tagged"]["scores"] == {}


def test_a_gate_that_is_killed_for_memory_has_not_run_and_its_neighbour_still_fails(
    spark, monkeypatch
):
    options = plan.gate_options
    limit = ["--memory=100m", "--memory-swap=100m"]
    monkeypatch.setattr(plan, "gate_options", lambda *given: (*options(*given), *limit))
    hungry = command("python3 -c 'b\"x\" * (1 << 30)'", gpu=False, optional=True)
    results = spark.verify(1, hungry=hungry, wrong=command("kill -9 $$", gpu=False))
    assert states(results) == {"hungry": "not-run", "wrong": "fail"}
    assert results["hungry"]["blocking"] and "was killed" in results["hungry"]["detail"]


def test_a_gate_whose_container_is_killed_has_not_run(spark):
    spark.release({"kernel": command("touch /driver/waiting; sleep 600")})
    verify = spark.ws.start("verify", "r1", "--json")
    wait_until((spark.driver / "waiting").exists, "the gate")
    spark.docker("kill", spark.docker("ps", "--quiet"))
    ran = spark.ws.finish(verify)
    assert (ran.code, ran.gates["kernel"]["state"]) == (3, "not-run")


def test_the_default_runtime_makes_no_holder_and_gives_no_gate_a_gpu(spark):
    spark.start("postgres")
    shown = command("echo $NVIDIA_VISIBLE_DEVICES", gpu=False)
    assert spark.verify(0, plain=shown, glm=on_cluster())["plain"]["detail"] == "void"

    spark.start("llama", "--env=NVIDIA_VISIBLE_DEVICES=all")
    result = spark.verify(3, glm=on_cluster(optional=True))["glm"]
    assert result["detail"].startswith("here: the machine is serving: llama holds the GPU")


def test_a_cluster_gate_checks_each_node_before_and_after(spark):
    assert "got '398'" in spark.verify(1, glm=on_cluster(mood="wrong"))["glm"]["detail"]
    for mood in ("wrong", "dies"):
        spark.state.write_text("118")
        gate = on_cluster(f"echo 3 >{spark.state}", mood, optional=True)
        detail = spark.verify(3, glm=gate)["glm"]["detail"]
        assert detail.startswith("here: 3.0 GiB of") and "The gate started" in detail
    detail = spark.verify(3, glm=on_cluster("touch started"))["glm"]["detail"]
    assert detail.startswith("here: 3.0 GiB of") and not (spark.ws.root / "started").exists()


def test_a_server_gets_the_key_that_it_was_started_with_and_nothing_records_it(spark, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "sk-of-the-caller")
    serve = "exec python3 /server.py good 8000"
    computed = '"$(echo sk-of-a-ZZ | sed s/ZZ/script/)"'
    gates = {
        "image": server(),
        "variable": server(env={"VLLM_API_KEY": "sk-of-the-gate"}),
        "option": server(f"{serve} --api-key sk-of-the-option"),
        "computed": server(f"{serve} --api-key={computed}"),
        "exported": server(f"VLLM_API_KEY={computed} {serve}"),
        "caller": command('test "$VLLM_API_KEY" = $(echo sk-of-ZZ | sed s/ZZ/the-image/)'),
        "dies": server("python3 /server.py dies 8000 --api-key sk-of-the-dead", advisory=True),
    }
    results = spark.verify(0, "--junit", spark.ws.root / ".imgbuild/junit.xml", **gates)
    for name in gates.keys() - {"caller"}:
        assert "{'api_key': ['***']}" in spark.ws.read(results[name]["log"])
    written = json.dumps(results) + spark.written()
    assert "sk-of-the" not in written and "sk-of-a-script" not in written


def test_a_server_elsewhere_gets_the_callers_key(spark, stack, monkeypatch):
    key, port = "sk-of-the-caller", free_port()
    serve = [sys.executable, STAND_INS / "server.py", "good", str(port), "--api-key", key]
    stack.enter_context(daemon(serve, port))
    against = ("--against", f"http://127.0.0.1:{port}")
    assert "Set VLLM_API_KEY in imgbuild's" in spark.verify(1, *against)["serving"]["detail"]

    monkeypatch.setenv("VLLM_API_KEY", key)
    wait = "touch /tmp/waiting; until test -e /tmp/seen; do sleep 0.1; done; echo 1"
    spark.release({"serving": {"args": {"evaluation": wait}}})
    verify = spark.ws.start("verify", "r1", *against)
    wait_until(lambda: spark.docker("ps", "--quiet"), "the gate's container")
    container = spark.docker("ps", "--quiet")
    spark.docker("exec", container, "sh", "-c", "until test -e /tmp/waiting; do sleep 0.1; done")
    clients = subprocess.check_output(["pgrep", "--list-full", "--parent", str(verify.pid)])
    visible = [spark.docker("inspect", container), spark.docker("top", container), clients.decode()]
    spark.docker.attempt("exec", container, "touch", "/tmp/seen")
    assert spark.ws.finish(verify).code == 0
    assert all("python3" in text and key not in text for text in visible)

    spark.verify(0, glm=on_cluster("echo starting with $VLLM_API_KEY"))
    assert "starting with ***" in spark.written() and key not in spark.written()


def test_the_log_has_every_problem_and_the_terminal_the_first_twenty(spark):
    spark.ws.write(
        "gates/many.py",
        "from gates.lib.probe import fail_on\n"
        "def check(image):\n    fail_on(f'problem {n}.' for n in range(30))\n",
    )
    result = spark.verify(1, many={})["many"]
    problems = [f"problem {number}." for number in range(30)]
    assert result["detail"].splitlines() == [*problems[:20], "and 10 more"]
    assert spark.ws.read(result["log"]).endswith("fail: " + "\n".join(problems) + "\n")
