"""A frozen engine is given up, and one that works in silence is not."""

import io
import socket

import pytest

from imgbuild.core import events
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.errors import Frozen, Stalled
from imgbuild.engine.pull_and_push import PullProgress
from imgbuild.engine.watchdog import Watchdog
from support.faulty import FakeEngine

pytestmark = pytest.mark.programs("docker")


def save(engine):
    with engine.reading("save", "a:1") as archive:
        assert [member.name for member in archive] == ["file"]


WORK = {
    "call": lambda engine: engine.untag("a:1"),
    "command": lambda engine: engine.docker("tag", "a:1", "a:2"),
    "save": save,
    "load": lambda engine: ImageArchive(b"{}", ()).load(engine, "a:1"),
}


@pytest.fixture
def fake(stack, monkeypatch):
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "2")
    return FakeEngine(stack)


@pytest.mark.parametrize("work", WORK)
def test_work_ends_on_an_engine_that_answers_only_the_ping(fake, work):
    fake.is_frozen = True
    with pytest.raises(Frozen, match=f"{fake.host} is not reachable: .* 2 s of silence") as raised:
        WORK[work](Engine(fake.host))
    assert "IMGBUILD_NETWORK_TIMEOUT" in raised.value.advice


@pytest.mark.parametrize("work", WORK)
def test_work_may_be_silent_beyond_the_limit_while_the_engine_answers(fake, work):
    WORK[work](Engine(fake.host))
    assert len(fake.work) == 1


def test_an_engine_that_answers_only_the_ping_is_not_reachable(fake):
    fake.is_frozen = True
    with pytest.raises(Frozen):
        Engine(fake.host).require()


def test_a_transfer_that_stands_still_ends_although_the_engine_answers(fake, monkeypatch):
    monkeypatch.setattr("imgbuild.core.retry.LONGEST_PAUSE_IN_TRANSFER", 1)
    fake.questions_per_work = 1000
    with pytest.raises(Stalled, match="no progress in 1 s"):
        save(Engine(fake.host))


def test_a_transfer_that_moves_is_not_cut_off_for_an_unanswered_question(monkeypatch):
    now = [0]
    monkeypatch.setattr(
        "imgbuild.engine.watchdog.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    blocks = [b"", b"x"]

    def unanswered(seconds):
        now[0] += seconds
        if blocks.pop():
            stream.write(b"x")
        return False

    watchdog = Watchdog("the engine", unanswered)
    stream = watchdog.watched(io.BytesIO())
    stream.write(b"x")
    now[0] += 30
    watchdog.check()
    now[0] += 30
    with pytest.raises(Frozen):
        watchdog.check()


def test_clean_ups_on_a_frozen_engine_wait_only_once(fake):
    fake.is_frozen = True
    engine, seen = Engine(fake.host), []
    with events.listening(seen.append):
        engine.discard("a:1")
        engine.remove("container")
        engine.discard("a:2")
    assert len(fake.work) == 1
    assert [event.subject[:3] for event in seen if event.kind == "warning"] == ["a:1", "a:2"]


def test_a_build_ends_on_a_standalone_builder_that_is_silent(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path / "buildx"))
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "2")
    port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    engine = Engine(FakeEngine(stack).host)
    engine.docker("buildx", "create", "--name=far", "--driver=remote", f"tcp://127.0.0.1:{port}")
    (tmp_path / "Dockerfile").write_text("FROM scratch\n")
    with pytest.raises(Frozen, match="the builder far is not reachable"):
        Builder(engine, "far").build(tmp_path, [], {}, tmp_path / "log")


@pytest.mark.parametrize(
    ("lines", "waits"),
    [
        ([], True),
        (["0123456789ab: Downloading  1.2GB/5GB"], True),
        (["0123456789ab: Downloading  5GB/5GB", "0123456789ab: Download complete"], False),
        (["0123456789ab: Extracting  5GB/5GB", "ba9876543210: Waiting"], False),
        (["a format that no Docker has yet"], False),
    ],
)
def test_a_pull_is_held_to_the_limit_only_while_it_waits_for_the_registry(lines, waits):
    progress = PullProgress()
    assert all(map(progress.is_new, lines)) and not any(map(progress.is_new, lines))
    assert progress.waits_for_registry == waits
