"""A gate's verdict does not depend on the image's environment, or on what is outside it."""

import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from gates.lib import ports
from imgbuild.gating.payload import Payload
from imgbuild.recipe.workspace import Workspace
from support import engines, projects
from support.servers import wait_until
from support.workspace import STAND_INS

SERVER = STAND_INS / "server.py"
ODD_BASE = f"""
FROM {engines.BASE}
RUN mkdir -p /app/gates && echo 'THEIRS = 1' >/app/gates/__init__.py && touch /app/on_the_path.py \
 && echo 'import gates; print("hello", end="")' >/app/sitecustomize.py \
 && echo 'test -z "$PS1"; set +e +o pipefail' >/app/bashrc
ENV PYTHONOPTIMIZE=2 PYTHONPATH=/app PYTHONSAFEPATH=1 BASH_ENV=/app/bashrc
USER 1000
"""


def command(run, **keys):
    return {"probe": "command", "args": {"run": run}, **keys}


def test_gates_judge_truly_in_an_image_with_an_odd_environment(ws, docker, commands):
    ws.write("gates/asserts.py", "def check(image):\n    assert 1 == 2\n    return 'fine'\n")
    expected = {
        "asserts": ({}, "fail"),
        "subprocess": (command("python3 -c 'assert 1 == 2'"), "fail"),
        "pipe": (command("false | cat"), "fail"),
        "user": (command("test $(id -u) = 1000"), "pass"),
        "theirs": ({"probe": "imports", "args": {"modules": "gates:THEIRS"}}, "pass"),
        "path": ({"probe": "imports", "args": {"modules": "on_the_path"}}, "pass"),
        "folder": ({"probe": "imports", "args": {"modules": "app"}}, "fail"),
        "ours": ({"probe": "imports", "args": {"modules": "imgbuild"}}, "fail"),
    }
    commands(
        "install -m 600 README $OUT/for-root",
        base=docker.derive(f"{ws.name}:base", ODD_BASE),
        gates={name: gate for name, (gate, _) in expected.items()},
    )
    ran = ws.build(code=1)
    defaults = dict.fromkeys(("settings", *projects.NO_GATES), "pass")
    wanted = defaults | {name: state for name, (_, state) in expected.items()}
    assert {name: gate["state"] for name, gate in ran.gates.items()} == wanted, ran


def test_a_pass_ends_with_a_change_to_a_mounted_file_that_the_gate_names(ws, docker):
    model = ws.write("models/state", "good")
    ws.release(
        gates={
            "mounted": command("grep good /models/state", mounts={"/models": "models"}),
            "networked": command("true", network="host"),
            "alone": command("true"),
        }
    )
    ws.build()
    model.write_text("bad")
    gates = ws.build(code=1).gates
    assert gates["mounted"]["state"] == "fail"
    assert (gates["networked"]["reused"], gates["alone"]["reused"]) == (True, True)


@pytest.fixture
def older_server(stack):
    """The port of a good server that no gate started."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    server = stack.enter_context(subprocess.Popen([sys.executable, SERVER, "good", str(port)]))
    stack.callback(server.kill)
    wait_until(lambda: ports._listeners(port), "the server")
    return port


def test_an_older_server_on_the_port_does_not_pass_the_serving_gate(ws, verify, older_server):
    owner = "from gates.lib import ports\ndef check(image):\n    ports.require_ours({})\n"
    ws.write("gates/late.py", owner.format(older_server) + "    return 'ours'\n")
    serving = {"network": "host", "args": {"command": "sleep 60", "port": older_server}}
    gates = verify({"serving": serving, "late": {"network": "host"}}, code=1)
    for name in ("serving", "late"):
        assert f"port {older_server} is in use" in gates[name]["detail"]


def test_a_large_file_beside_the_probes_takes_no_memory(ws):
    with ws.write("gates/weights.bin", b"").open("wb") as file:
        file.truncate(200 << 20)
    tracemalloc.start()
    payload = Payload.of(Workspace(ws.root))
    payload.hash_of("gates/weights.bin")
    with Path("/dev/null").open("wb") as nowhere:
        payload.write(nowhere, "{}")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert payload.size() == 200 << 20
    assert peak < 20 << 20


def test_a_gate_has_no_network(verify):
    assert verify({"net": command("ls /sys/class/net")})["net"]["detail"] == "lo"


def test_a_probe_reads_the_data_beside_it(ws, verify):
    ws.write("gates/data.bin", b"x" * 3_000_001)
    size = "str(len(pathlib.Path(__file__).with_name('data.bin').read_bytes()))"
    ws.write("gates/reads.py", f"import pathlib\ndef check(image):\n    return {size}\n")
    assert verify({"reads": {}})["reads"]["detail"] == "3000001"


def test_a_gate_with_no_gpu_has_more_shared_memory_than_dockers_default(verify):
    fill = "head -c 100M /dev/zero >/dev/shm/tensor"
    assert verify({"workers": command(fill)})["workers"]["state"] == "pass"
