"""What each node holds after syncs, rollbacks, kills and failures."""

import os
import signal
import subprocess

import pytest

from imgbuild.engine.client import Engine
from support import engines
from support.kills import killed_after
from support.servers import daemon, free_port, tcp_bridge


@pytest.fixture
def fleet(ws, docker, nodes):
    ws.defaults["base"] = engines.SHELL_BASE

    class Fleet:
        a, b = (node.host for node in nodes)

        def build(self, version, code=0, **keys):
            ws.release(env={"V": version}, **keys)
            return ws.build(code=code).json["identity"]

        def sync(self, *hosts, code=0):
            return ws.run("sync", "r1", "--to", *hosts, code=code)

        def versions(self):
            """Here, and on each node."""
            images = (engine.inspect(ws.tag) for engine in (docker, *nodes))
            settings = (
                dict(x.split("=", 1) for x in i["Config"]["Env"]) if i else {} for i in images
            )
            return [int(env.get("V", 0)) for env in settings]

    return Fleet()


def test_a_node_that_was_left_behind_is_not_moved_forward(ws, fleet):
    first = fleet.build(1)
    fleet.sync(fleet.a, fleet.b)
    for version in (2, 3):
        fleet.build(version)
        fleet.sync(fleet.a)
    ws.run("rollback", "r1")
    assert fleet.versions() == [2, 2, 1]
    assert [len(one["history"]) for one in ws.run("status", "r1", "--json").json["nodes"]] == [
        2,
        2,
        1,
    ]

    fleet.build(4)
    fleet.sync(fleet.a, fleet.b)
    assert first[:12] in ws.run("rollback", "r1", "--to", "0000", code=2).err
    ws.run("rollback", "r1", "--to", f"{ws.tag}-{first[:12]}")
    assert fleet.versions() == [1, 1, 1]


def test_an_image_that_fails_a_new_gate_is_not_sent(ws, fleet):
    keys = {"base": engines.PYTHON_BASE}
    fleet.build(1, **keys)
    gates = {"command": {"args": {"run": "false"}}}
    ws.release(env={"V": 1}, gates=gates, **keys)
    assert "has not passed the gate command" in fleet.sync(fleet.a, code=1).err
    fleet.build(1, code=1, gates=gates, **keys)
    assert "it failed the gate command" in fleet.sync(fleet.a, code=1).err
    assert fleet.versions() == [1, 0, 0]
    fleet.build(1, **keys)
    fleet.sync(fleet.a)


def test_an_image_is_verified_again_after_its_probe_changes_and_any_store_knows_that(
    ws, fleet, monkeypatch, tmp_path
):
    ws.write("gates/mine.py", "def check(image):\n    return 'fine'\n")
    fleet.build(1, base=engines.PYTHON_BASE, gates={"mine": {}})
    ws.write("gates/mine.py", "def check(image):\n    assert image\n    return 'fine'\n")
    assert "has not passed the gate mine" in fleet.sync(fleet.a, code=1).err
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "another-store"))
    assert "has not passed the gate mine" in fleet.sync(fleet.a, code=1).err
    ws.run("verify", "r1")
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "a-third-store"))
    fleet.sync(fleet.a)
    assert fleet.versions() == [1, 1, 0]


@pytest.mark.parametrize("command", ["build", "sync", "rollback"])
def test_a_rollback_after_a_kill_at_any_moment_goes_back_one_image(ws, fleet, command):
    fleet.build(1)
    fleet.sync(fleet.a, fleet.b)
    fleet.build(2)
    fleet.sync(fleet.a, fleet.b)
    kills = 0
    for count in range(0, 60, 2):
        if command != "build":
            fleet.build(3 + count)
        if command == "rollback":
            fleet.sync(fleet.a, fleet.b)
        ws.release(env={"V": 3 + count})
        has_ended = False
        with killed_after(count):
            ws.run(command, "r1", *(("--to", fleet.a, fleet.b) if command == "sync" else ()))
            has_ended = True
        if fleet.versions()[0] != 2:
            ws.run("rollback", "r1")
        assert fleet.versions() == [2, 2, 2]
        if has_ended:
            break
        kills += 1
    assert kills >= 4


def test_a_node_that_freezes_while_tags_move_times_out(ws, fleet, nodes, stack, monkeypatch):
    port = free_port()
    command = tcp_bridge(port, fleet.b)
    bridge = stack.enter_context(
        daemon(command, port, start_new_session=True, stderr=subprocess.DEVNULL)
    )
    stack.callback(os.killpg, bridge.pid, signal.SIGKILL)
    far = f"tcp://127.0.0.1:{port}"
    fleet.build(1)
    fleet.sync(fleet.a, far)
    fleet.build(2)
    real = Engine.tag

    def tag(engine, image, name):
        real(engine, image, name)
        if (engine.host, name) == (fleet.a, ws.tag):
            monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "3")
            os.killpg(bridge.pid, signal.SIGSTOP)

    monkeypatch.setattr(Engine, "tag", tag)
    assert "timed out" in fleet.sync(fleet.a, far, code=3).err
    assert fleet.versions() == [2, 1, 1]


def test_a_dead_node_can_be_left_out_or_forgotten(ws, fleet, tmp_path):
    link = tmp_path / "b.sock"
    link.symlink_to(fleet.b.removeprefix("unix://"))
    dead = f"unix://{link}"
    for version in (1, 2, 3):
        fleet.build(version)
        fleet.sync(fleet.a, dead)
    link.unlink()
    assert f"--skip {dead}" in ws.run("rollback", "r1", code=3).err
    ws.run("rollback", "r1", "--skip", dead)
    assert fleet.versions() == [2, 2, 3]
    ws.run("forget", "r1", dead)
    ws.run("rollback", "r1")
    assert fleet.versions() == [1, 1, 3] and dead not in ws.run("status", "r1").out


@pytest.mark.usefixtures("no_gpu")
def test_a_candidate_is_sent_under_its_own_tag(ws, fleet, nodes):
    fleet.build(1, code=3, gates={"command": {"gpu": True, "args": {"run": "true"}}})
    ws.run("sync", "r1", "--candidate", "--to", fleet.a)
    assert nodes[0].tags(ws.name) == {"r1-candidate"}


def test_any_image_can_be_sent_but_never_under_a_releases_tag(ws, docker, fleet, nodes):
    other = docker.derive(f"{ws.name}:other", "FROM scratch\nCOPY <<E /file\ntext\nE\n")
    ws.run("sync", other, "--to", fleet.a, fleet.b)
    assert [node.tags(ws.name) for node in nodes] == [{"other"}] * 2

    fleet.build(1)
    assert "imgbuild sync r1" in ws.run("sync", ws.tag, "--to", fleet.a, code=2).err
    fleet.sync(fleet.a)
    docker("tag", other, ws.tag)
    assert "must earn" in ws.run("sync", ws.tag, "--to", fleet.a, code=1).err
    ws.run("rollback", "r1")
    assert fleet.versions() == [1, 1, 0]


def test_a_rollback_does_not_send_what_sync_has_refused(ws, fleet):
    gates = {"command": {"args": {"run": "test $V = 2"}}}
    keys = {"base": engines.PYTHON_BASE}
    fleet.build(1, **keys)
    fleet.build(1, code=1, gates=gates, **keys)
    fleet.sync(fleet.a, code=1)
    fleet.build(2, gates=gates, **keys)
    fleet.sync(fleet.a)
    assert "it failed the gate command" in ws.run("rollback", "r1", code=1).err
    assert fleet.versions() == [2, 2, 0]
