"""Interrupts, kills, full disks and dying engines: a clear word, nothing lost, and a next run."""

import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from support import engines, projects
from support.servers import serve, wait_until


def runs(marker):
    return subprocess.run(["pgrep", "-fx", f"sleep {marker}"], capture_output=True).returncode == 0


class Steps:
    """Changes to a built release, each of which holds up the next build in one step."""

    def __init__(self, ws, source, index, git_server, stack):
        self.ws = ws
        self.source = source
        self.index = index
        self.git_server = git_server
        self.stack = stack
        self.marker = f"4.{int(ws.name[-8:], 16)}"

    def release(self, *run, source=None, **keys):
        build = {"with": "commands", "run": ["cp README $OUT", *run]}
        sources = {"app": self.source.pin() | {"build": build} | (source or {})}
        self.ws.release(sources=sources, **{"gates": projects.NO_GATES} | keys)

    def _stall(self, url_of):
        """The first request gets no answer, and the later ones are sent on to the real server."""
        asked, over = threading.Event(), threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not asked.is_set():
                    asked.set()
                    over.wait()
                self.send_response(302)
                self.send_header("Location", url_of(self.path))
                self.end_headers()

        address = self.stack.enter_context(serve(Handler))
        self.stack.callback(over.set)
        return address, asked.is_set

    def fetch(self):
        address, reached = self._stall(lambda path: f"http://{self.git_server.address}{path}")
        self.source.change({"README": "changed"})
        self.release(source={"url": f"http://{address}/app"})
        return reached

    def resolve(self):
        self.index.wheel("dep", "1.0")
        address, reached = self._stall(lambda path: self.index.url.removesuffix("/simple") + path)
        indexes = [{"url": f"http://{address}/simple"}]
        self.release(python=projects.PYTHON | {"packages": ["dep"], "indexes": indexes})
        return reached

    def compile(self):
        self.release(f"sleep {self.marker}", "touch $OUT/new")
        return lambda: runs(self.marker)

    def gate(self):
        gate = {"probe": "command", "args": {"run": f"sleep {self.marker}; true"}}
        self.release(env={"NEW": "1"}, gates=projects.NO_GATES | {"slow": gate})
        return lambda: runs(self.marker)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.parametrize("step", ["fetch", "resolve", "compile", "gate"])
def test_a_stopped_build_leaves_everything_ready_for_the_next(
    ws, docker, repo, index, git_server, stack, step, how
):
    steps = Steps(ws, repo(), index, git_server, stack)
    steps.release()
    before = ws.build().json["identity"]
    tagged = docker.inspect(ws.tag)["Id"]
    reached = getattr(steps, step)()

    process = ws.start(
        "build", "r1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: reached() or process.poll() is not None, step)
    process.send_signal(how)
    stopped = ws.finish(process)
    assert (stopped.code, "interrupted" in stopped.err) == (
        (130, True) if how == signal.SIGINT else (-9, False)
    ), stopped

    wait_until(lambda: not docker.containers_of(process.pid), "its containers to go", 30)
    assert docker.inspect(ws.tag)["Id"] == tagged
    assert ws.lock()["release"] == "r1"
    assert ws.build().json["identity"] != before


@pytest.mark.parametrize("step", ["compile", "gate"])
def test_a_build_under_nohup_outlives_its_terminal(
    ws, docker, repo, index, git_server, stack, step
):
    reached = getattr(Steps(ws, repo(), index, git_server, stack), step)()
    process = ws.start("build", "r1", before=["nohup"], start_new_session=True)
    wait_until(lambda: reached() or process.poll() is not None, step)
    os.killpg(process.pid, signal.SIGHUP)  # As a shell does to its jobs.
    finished = ws.finish(process)
    assert finished.code == 0 and docker.inspect(ws.tag), finished


def test_two_builds_at_once_take_turns(ws, docker, commands):
    commands("sleep 2", f"echo {ws.name} >$OUT/name")
    results = [
        ws.finish(process) for process in [ws.start("build", "r1", "--json") for _ in range(2)]
    ]
    assert [result.code for result in results] == [0, 0], results
    assert results[0].json["identity"] == results[1].json["identity"]
    assert sum("nothing has changed" in result.err for result in results) == 1


def test_two_releases_share_an_empty_store_at_once(ws, repo, index):
    index.wheel("dep", "1.0", {"big": os.urandom(500_000)})
    pin = repo().pin()
    for name in ("r1", "r2", "r3"):
        ws.release(name, sources={"app": pin}, python=projects.PYTHON | {"packages": ["dep"]})
    results = [
        ws.finish(process) for process in [ws.start("fetch", name) for name in ("r1", "r2", "r3")]
    ]
    assert [result.code for result in results] == [0, 0, 0], results


@pytest.mark.parametrize("full", ["in git", "in a download", "at the lock"])
@pytest.mark.root
def test_a_full_disk_is_an_error_that_loses_nothing(
    ws, repo, index, tmp_path, stack, monkeypatch, full
):
    disk = stack.enter_context(engines.in_memory(tmp_path / "small", "60m"))
    ws.root = disk / "workspace"
    monkeypatch.setenv(
        "IMGBUILD_STORE", str(disk / "store" if full != "at the lock" else disk.parent / "store")
    )
    app, big = repo(), os.urandom(900_000)
    ws.release(sources={"app": app.pin()}, python=projects.PYTHON)
    ws.run("fetch", "r1")
    lock = ws.lock()

    index.wheel("dep", "1.0", {"big": big if full == "in a download" else b""})
    app.change({"big": big if full == "in git" else b""})
    ws.release(sources={"app": app.pin()}, python=projects.PYTHON | {"packages": ["dep"]})
    room = os.statvfs(disk)
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(
            filler.fileno(),
            0,
            room.f_bavail * room.f_frsize - (400_000 if full != "at the lock" else 0),
        )
    said = ws.run("fetch", "r1", code=3).text
    assert "is full" in said or "No space left" in said
    assert ws.lock() == lock
    (disk / "filler").unlink()
    ws.run("fetch", "r1")


def test_too_little_disk_on_the_builder_is_refused_up_front(ws, docker, new_engine, monkeypatch):
    cramped = new_engine(size="700m")
    docker.give(engines.DEBIAN, cramped)
    monkeypatch.setenv("DOCKER_HOST", cramped.host)
    ws.release(base=engines.DEBIAN)
    assert "of disk free, and may need 1.0 GiB" in ws.build(code=3).json["error"]


def test_a_build_can_be_run_again_after_its_engine_dies(
    ws, docker, commands, new_engine, monkeypatch
):
    engine, marker = new_engine(), f"5.{os.getpid()}"
    docker.give(engines.DEBIAN, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    commands(f"sleep {marker}", base=engines.DEBIAN, gates=projects.NO_GATES)
    process = ws.start("build", "r1")
    wait_until(lambda: runs(marker), "the compile")
    engine.stop()
    died = ws.finish(process)
    assert (died.code, "the Docker engine is not reachable" in died.err) == (3, True), died
    engine.start()
    ws.build()


@pytest.mark.programs("docker")
def test_a_missing_engine_is_reported_with_the_other_faults(ws, repo):
    ws.release(sources={"app": repo().pin()})
    assert "is not reachable" in ws.build(code=3).about("engine")
    ws.release(
        sources={"app": repo("b").pin() | {"patches": [ws.edits("old", ("README", "absent", "x"))]}}
    )
    assert {f["subject"] for f in ws.build(code=1).findings if f["level"] == "error"} == {
        "engine",
        "app patch old",
    }


def damage(path, old, new):
    """Change a file as a failing disk does, which leaves its size and time."""
    before = path.stat()
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.smoke
def test_a_damaged_tree_archive_or_download_is_made_again(ws, docker, commands, server, tmp_path):
    build = {"downloads": {"given": server.add("given", ws.name)}}
    commands("cp README $OUT", build=build)
    ws.build()
    [archive] = (tmp_path / "store/trees").glob(f"*/{'?' * 40}.tar")
    download = (
        tmp_path / "store/files" / ws.lock()["sources"]["tool"]["downloads"]["given"]["sha256"]
    )
    whole = archive.read_bytes(), download.read_bytes()
    damage(archive, b"tool", b"evil")
    damage(download, ws.name.encode(), ws.name.upper().encode())
    commands("cat README given >$OUT/again", build=build)
    ws.build()
    assert docker.shell(ws.tag, "cat /again") == f"tool{ws.name}"
    assert (archive.read_bytes(), download.read_bytes()) == whole


def test_a_damaged_wheel_is_fetched_again_before_a_build(ws, docker, index, tmp_path):
    index.wheel("dep", "1.0")
    ws.release(python=projects.PYTHON | {"packages": ["dep"]}, gates=projects.NO_GATES)
    ws.run("fetch", "r1")
    wheel = tmp_path / "store/files" / ws.lock()["python"]["packages"]["dep"]["sha256"]
    whole = wheel.read_bytes()
    damage(wheel, b"dep/", b"bad/")
    assert "was damaged" in ws.build().err and wheel.read_bytes() == whole
