"""Real engines of both stores, and a registry that stalls, trickles or throttles."""

import pytest

from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from support.faulty import FakeRegistry


@pytest.fixture(params=[0, 1], ids=["classic", "containerd"])
def engine(request, nodes):
    return Engine(nodes[request.param].host)


@pytest.fixture
def faulty(stack):
    return FakeRegistry(stack)


def test_a_pull_that_stalls_ends(engine, faulty, monkeypatch):
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "3")
    faulty.mishap = "stall"
    with pytest.raises(MissingResource, match=r"cannot pull .*: no progress in 3 s") as raised:
        engine.pull(faulty.reference, "linux/amd64")
    assert f"If {faulty.address} is only slow" in raised.value.advice


def test_a_slow_pull_that_moves_is_not_cut_off(engine, faulty, monkeypatch):
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "3")
    faulty.mishap = "trickle"
    assert engine.pull(faulty.reference, "linux/amd64")
    engine.untag(faulty.reference)


def test_a_registry_that_throttles_is_waited_for_and_named(engine, faulty, waits, monkeypatch):
    faulty.is_throttling = True
    with pytest.raises(MissingResource, match="cannot pull") as raised:
        engine.pull(faulty.reference, "linux/amd64")
    assert waits == [2, 4, 8, 16, 32]
    assert f"docker login {faulty.address}" in raised.value.advice

    monkeypatch.setattr(
        "imgbuild.core.process.pause", lambda _: setattr(faulty, "is_throttling", False)
    )
    assert engine.pull(faulty.reference, "linux/amd64")
    engine.untag(faulty.reference)


def test_a_registry_that_throttles_a_lock_is_named(ws, docker, faulty, waits):
    faulty.is_throttling = True
    ws.release(base=faulty.reference)
    assert f"{faulty.address} is throttling requests" in ws.check(code=3).about("base")
    assert waits == [2, 4, 8, 16, 32]
