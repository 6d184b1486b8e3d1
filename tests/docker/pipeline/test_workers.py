"""Compiles that are spread over several builders, and a builder that has lost its cache."""

import os
import signal
import subprocess
import uuid
from contextlib import suppress

import pytest

from imgbuild.core import events
from imgbuild.dockerfile.shares import divide
from imgbuild.engine.client import Engine
from support import engines, kernels, projects, reuse
from support.servers import daemon, free_port, tcp_bridge

UNITS = 5


@pytest.fixture(scope="module")
def other(main_engine, as_root, tmp_path_factory):
    """One for all these tests, since the base takes a while to arrive."""
    with engines.private_engine(tmp_path_factory.mktemp("worker") / "engine", "containerd") as made:
        yield made


@pytest.fixture
def source(ws, docker, repo):
    made = repo("kernels", kernels.project(UNITS, uuid.uuid4().hex))

    def release(*run, **keys):
        build = {"with": "commands", "run": [*kernels.BUILD, *run], "dry_run": False}
        gates = dict.fromkeys(("identity", "symbols", "built-imports", "entrypoint"))
        jobs = {"memory": "256M", "max": 1}
        ws.release(
            sources={"kernels": made.pin() | {"build": build}}, gates=gates, jobs=jobs, **keys
        )

    def keep(count):
        made.change({f"k{number}.cu": None for number in range(count, UNITS)})
        release()

    made.release, made.keep = release, keep
    release()
    return made


@pytest.fixture
def link(other, stack):
    """The worker behind a connection that a test can cut or freeze."""
    port = free_port()
    command = tcp_bridge(port, other.host)
    bridge = stack.enter_context(
        daemon(command, port, start_new_session=True, stderr=subprocess.DEVNULL)
    )

    def send(number):
        with suppress(ProcessLookupError):
            os.killpg(bridge.pid, number)

    stack.callback(send, signal.SIGKILL)
    return f"tcp://127.0.0.1:{port}", send


def workers(ws):
    return [unit["worker"] for _, unit in sorted(kernels.units(ws).items())]


def is_reproduced(ws, build):
    return ws.run("reproduce", "r1", "--json").json["second"] == build.json["identity"]


def test_a_shared_compile_gives_the_image_of_one_machine(ws, source, other):
    build = ws.build("--on", other.host)
    assert set(workers(ws)) == {None, other.host}
    log = max((ws.root / ".imgbuild/r1/logs").glob("*-build.log")).read_text()
    assert f"[kernels.native] ccache: 0 compiled, {UNITS} from the cache" in log
    assert is_reproduced(ws, build)


def test_a_buildx_builder_takes_a_share_and_starts_its_longest_unit_first(
    ws, source, other, remote_builder, monkeypatch
):
    known = {f"kernels/k{number}.cu": 10.0 + number for number in range(UNITS)}
    monkeypatch.setattr("imgbuild.pipeline.profile.Profile.known_times", lambda *_: known)
    name = remote_builder(other)
    ws.build("--on", name)
    assert set(workers(ws)) == {None, name}
    log = max((ws.root / ".imgbuild/r1/logs").glob("*-worker-*.log")).read_text()
    order = [
        line.split("unit: ")[1].split("\t")[0] for line in log.splitlines() if "unit: " in line
    ]
    assert order == ["kernels/k3.cu", "kernels/k2.cu"]


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, ""), (signal.SIGSTOP, "no progress in 2 s")]
)
def test_a_worker_that_dies_or_stalls_costs_only_time(ws, source, link, monkeypatch, number, cause):
    source.keep(2)
    host, send = link

    def strike(event):
        if (event.kind, event.subject) == ("start", f"kernels.share on {host}"):
            monkeypatch.setenv("IMGBUILD_WORKER_TIMEOUT", "2" if cause else "600")
            send(number)

    with events.listening(strike):
        build = ws.build("--on", host)
    assert f"{host} is lost, with its share: {cause}" in build.err
    assert workers(ws) == [None, None]
    assert is_reproduced(ws, build)


def test_a_node_that_is_serving_or_absent_is_passed_over(ws, commands, docker, other, monkeypatch):
    """No GPU is here for a container to hold, so that one is made up."""
    real = Engine.containers

    def containers(engine, *filters, **options):
        serving = [{"Name": "/glm", "HostConfig": {"DeviceRequests": [{}]}}]
        return serving if engine.host == other.host else real(engine, *filters, **options)

    monkeypatch.setattr(Engine, "containers", containers)
    commands(f"echo {ws.name} >$OUT/made")
    said = ws.build("--on", other.host, "tcp://127.0.0.1:1").err
    assert f"{other.host} is skipped: it is serving: glm holds the GPU" in said
    assert "tcp://127.0.0.1:1 is skipped" in said and ".share" not in said


def test_after_a_prune_only_what_has_changed_is_compiled(ws, source, other, monkeypatch):
    source.keep(2)
    monkeypatch.setenv("DOCKER_HOST", other.host)
    ws.build()
    other("buildx", "prune", "--all", "--force")
    source.release(env={"A": "1"})
    assert "kernels.native" not in ws.build().err

    source.change({"k0.cu": kernels.kernel(0, uuid.uuid4().hex)})
    source.release()
    ws.build()
    assert [name for name, unit in kernels.units(ws).items() if not unit["cached"]] == ["k0.cu"]


def test_the_longest_units_are_spread_first():
    times = {"app": {"a": 26, "b": 9, "c": 9, "d": 8, "e": 1}}
    ours, theirs = (files["shares/app"].decode().splitlines() for files in divide(times, [1, 1]))
    assert (ours[0], theirs[0]) == ("0 0 1", "1 0 1")
    assert ours[1:] == theirs[1:] == ["a\t0\t26", "b\t1\t9", "c\t1\t9", "d\t1\t8", "e\t0\t1"]


def test_a_worker_gets_as_many_units_as_it_has_jobs():
    times = {"app": {f"unit{number}": 1 for number in range(8)}}
    rows = divide(times, [1, 3])[0]["shares/app"].decode().splitlines()[1:]
    assert [row.split("\t")[1] for row in rows].count("1") == 6


def test_a_worker_compiles_no_unit_of_a_reused_library(ws, docker, repo, index, other):
    index.add(reuse.published())
    app = reuse.project(ws, repo)
    app.change({"csrc/a.cu": reuse.KERNEL % (f"// {uuid.uuid4()}", 5)})
    app.release(gates=projects.NO_GATES)
    ran = ws.build("--on", other.host)
    assert ran.gates["reuse"]["detail"].endswith("libb.so\ncompiled: liba.so")
    assert "app.share on" in ran.err and "warning" not in ran.err
    assert list(kernels.units(ws, "app")) == ["csrc/a.cu"]
