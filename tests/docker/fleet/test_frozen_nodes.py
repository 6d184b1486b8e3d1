"""A node that freezes in the middle of `sync`."""

import os
import signal
import subprocess
import sys

import pytest

from support import engines
from support.servers import daemon, free_port, wait_until

# It passes each connection on to the engine. When an image starts to arrive, everything freezes.
BRIDGE = """
import os, signal, socket, socketserver, sys, threading
port, path, marker = sys.argv[1:]
def copy(source, target):
    while data := source.recv(1 << 16):
        if b"/images/load" in data:
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGSTOP)
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)
def handle(client, *_):
    engine = socket.socket(socket.AF_UNIX)
    engine.connect(path)
    threading.Thread(target=copy, args=[client, engine]).start()
    copy(engine, client)
socketserver.ThreadingTCPServer(("127.0.0.1", int(port)), handle).serve_forever()
"""


@pytest.fixture
def freezing(ws, docker, nodes, stack, monkeypatch):
    """The URL of such a node, with a release that is ready to be sent."""
    ws.release(base=engines.SHELL_BASE, env={"NEW": ws.name})
    ws.build()
    port, path = free_port(), nodes[1].host.removeprefix("unix://")
    command = [sys.executable, "-c", BRIDGE, str(port), path, ws.root / "frozen"]
    bridge = stack.enter_context(daemon(command, port, stderr=subprocess.DEVNULL))
    stack.callback(os.kill, bridge.pid, signal.SIGKILL)
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "4")
    return f"tcp://127.0.0.1:{port}"


def test_sync_names_the_frozen_node_and_moves_no_tag(ws, nodes, freezing):
    ran = ws.run("sync", "r1", "--to", nodes[0].host, freezing, "--json", code=3)
    assert "timed out after 4 s of silence" in ran.about(freezing)
    assert (ws.root / "frozen").exists() and not any(node.inspect(ws.tag) for node in nodes)


def test_sigterm_ends_a_frozen_sync(ws, freezing):
    sync = ws.start("sync", "r1", "--to", freezing)
    wait_until((ws.root / "frozen").exists, "the node to freeze")
    sync.terminate()
    assert ws.finish(sync).code == 130
