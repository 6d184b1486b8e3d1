"""Gates whose server runs on two engines, started by a user's own launcher."""

import os
import signal
import subprocess
import sys

import pytest

from imgbuild.store.compiled import jit_caches
from imgbuild.store.store import Store
from support import engines, projects
from support.servers import daemon, free_port, wait_until
from support.workspace import STAND_INS

SERVER = STAND_INS / "server.py"
LAUNCHER = """
    #!/bin/bash
    if [[ $1 == down ]]; then
      for node in $IMGBUILD_NODES; do docker --host "$node" rm --force serving; done
      echo stopped >>stops
      exit
    fi
    read -r head worker <<<"$IMGBUILD_NODES"
    run="run --detach --rm --name=serving --network=host $IMGBUILD_JIT_MOUNTS"
    run+=" ${OTHER:-$IMGBUILD_IMAGE} sh -c"
    jit="mkdir -p /root/jit; touch /root/jit"
    docker --host "$worker" $run "$jit/rank1; echo worker is up; sleep 600"
    docker --host "$head" $run "$jit/rank0; exec python3 /server.py ${MOOD:-good} $2"
    if [[ $FAIL ]]; then sleep 2; echo "no route to rank 1"; exit 7; fi
    """


@pytest.fixture
def cluster(ws, docker, nodes):
    ws.write("launch", LAUNCHER).chmod(0o755)
    ws.write("versions/server.py", SERVER.read_bytes())
    port = free_port()

    def release(name="r1", score=153, cluster=None, args=None, **keys):
        hosts = [node.host for node in nodes]
        settings = {"nodes": hosts, "start": f"./launch up {port}", "stop": "./launch down"}
        gate = {
            "probe": "serving",
            "cluster": settings | {"url": f"http://127.0.0.1:{port}/v1/"} | (cluster or {}),
            "args": {"evaluation": "echo $SCORE", "log_has": ["worker is up"]} | (args or {}),
        }
        ws.release(
            name,
            base=engines.PYTHON_BASE,
            files={"/server.py": "server.py"},
            env={"SCORE": score},
            jit={"caches": ["~/jit"]},
            gates=projects.NO_GATES | {"glm": gate | keys},
        )

    release.port = port
    release()
    return release


def node_logs(ws):
    return [log.read_text() for log in sorted(ws.root.glob(".imgbuild/r1/logs/*-gate-glm-unix*"))]


def assert_stopped_with_logs(ws, nodes):
    assert ws.read("stops") == "stopped\n"
    assert [node("ps", "--quiet") for node in nodes] == ["", ""]
    assert sorted(node_logs(ws)) == ["Using the TRITON backend\n", "worker is up\n"]


def test_a_score_is_held_to_that_of_a_baseline(ws, docker, cluster, nodes):
    limit = {"score": {"baseline": "r0", "max_drop": 2}}
    cluster("r0")
    ws.build(release="r0")

    cluster(score=150, scores=limit)
    gate = ws.build(code=1).gates["glm"]
    assert gate["detail"] == "score is 150, and at least 151 is needed: 2 below the 153 of r0"
    assert gate["scores"] == {"score": 150} and not docker.inspect(ws.tag)

    cluster(score=152, scores=limit)
    ws.build("--junit", ws.root / "junit.xml")
    assert docker.inspect(ws.tag) and not any(node.inspect(ws.tag) for node in nodes)
    assert '<property name="score" value="152.0"' in ws.read("junit.xml")
    assert "| glm | pass | score 152 |" in ws.read(".imgbuild/r1/summary.md")
    assert "glm score: 153 -> 152" in ws.run("diff", "r0", "r1", "--markdown").out

    stops = ws.read("stops")
    cluster(score=152, scores=limit, args={"max_tokens": 100})
    assert "measured by another definition" in ws.build(code=1).gates["glm"]["detail"]
    cluster(score=152, scores=limit)
    ws.write("launch", ws.read("launch") + "# Other flags.\n")
    assert "measured by another definition" in ws.build(code=1).gates["glm"]["detail"]
    assert ws.read("stops") == stops


def test_stop_runs_after_a_failed_start(ws, cluster, nodes, monkeypatch):
    monkeypatch.setenv("MOOD", "never-ready")
    monkeypatch.setenv("FAIL", "1")
    assert "status 7: no route to rank 1" in ws.build(code=1).gates["glm"]["detail"]
    assert_stopped_with_logs(ws, nodes)


def test_stop_runs_after_a_timeout(ws, cluster, nodes, monkeypatch):
    monkeypatch.setenv("MOOD", "never-ready")
    cluster(cluster={"ready_within": "10s"})
    assert "did not answer in 10.0s" in ws.build(code=1).gates["glm"]["detail"]
    assert_stopped_with_logs(ws, nodes)


def test_stop_runs_after_an_interrupt(ws, cluster, nodes, monkeypatch):
    monkeypatch.setenv("MOOD", "never-ready")
    build = ws.start("build", "r1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len([log for log in node_logs(ws) if log]) == 2, "both logs")
    build.send_signal(signal.SIGINT)
    assert ws.finish(build).code == 130
    assert_stopped_with_logs(ws, nodes)


def test_stop_runs_to_its_end_after_the_terminal_is_gone_and_more_signals_come(
    ws, cluster, nodes, monkeypatch
):
    monkeypatch.setenv("MOOD", "never-ready")
    signals = "for name in INT TERM HUP; do kill -$name -- -$PPID; done"
    cluster(cluster={"stop": f"{signals}; ./launch down"}, keep_jit=True)
    window, terminal = os.openpty()
    command = ["setsid", "--ctty", "env", "--default-signal", sys.executable, "-m", "imgbuild"]
    command += ["-C", ws.root, "-v", "build", "r1"]
    build = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    with subprocess.Popen(["cat"], stdin=window, stdout=subprocess.DEVNULL) as screen:
        os.close(window)
        try:
            wait_until(lambda: len([log for log in node_logs(ws) if log]) == 2, "both logs")
        finally:
            screen.kill()
    assert build.wait(600) == 130
    assert_stopped_with_logs(ws, nodes)
    assert not any("scratch" in node("volume", "ls", "--quiet") for node in nodes)


def test_a_launcher_that_starts_another_image_earns_no_tag(ws, docker, cluster, nodes, monkeypatch):
    cluster(args={"log_has": []})
    ws.build()
    ws.run("sync", "r1", "--to", *(node.host for node in nodes))
    monkeypatch.setenv("OTHER", ws.tag)
    cluster(score=90, args={"log_has": []})
    assert "runs no container of this image" in ws.build(code=1).gates["glm"]["detail"]

    serving = nodes[1]("run", "--detach", "--name=mine", "--network=none", ws.tag, "sleep", "600")
    assert "is serving: mine is running" in ws.build(code=3).gates["glm"]["detail"]
    assert nodes[1]("ps", "--quiet", "--no-trunc") == serving


def test_a_server_that_is_already_running_is_refused_unless_named_with_against(
    ws, docker, cluster, stack
):
    command = [sys.executable, SERVER, "good", str(cluster.port)]
    stack.enter_context(daemon(command, cluster.port))
    assert "a server answers at" in ws.build(code=3).gates["glm"]["detail"]
    assert not (ws.root / "stops").exists()

    against = ("verify", "r1", "--json", "--against", f"http://127.0.0.1:{cluster.port}")
    assert ws.run(*against).gates["glm"]["scores"] == {"score": 153}
    cluster(scores={"score": {"at_least": 160}})
    assert ws.run(*against, code=1).gates["glm"]["state"] == "fail"
    assert not docker.inspect(ws.tag) and "Scores" not in ws.run("diff", "r1", "r1").out


def test_the_jit_work_of_every_node_is_kept(ws, docker, cluster, nodes):
    cluster(keep_jit=True, scores={"score": {"at_least": 160}})
    ws.build(code=1)
    assert not list(jit_caches(Store()).entries())

    cluster(keep_jit=True)
    ws.build()
    assert not any("scratch" in node("volume", "ls", "--quiet") for node in nodes)
    mounts = ws.run("warm", "r1", "--json").json["warm_mounts"]
    assert (
        docker("run", "--rm", "--network=none", *mounts, ws.tag, "ls", "/root/jit")
        == "rank0\nrank1"
    )
    docker("volume", "rm", mounts[0].split(",")[1].removeprefix("source="))
