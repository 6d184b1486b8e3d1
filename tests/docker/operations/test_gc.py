"""`gc` deletes only what imgbuild wrote, and says what it could not delete."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from imgbuild.engine.client import Engine
from imgbuild.store.store import Store
from support import engines, projects
from support.servers import wait_until
from support.workspace import Workspace


@pytest.fixture
def engine(request, ws, docker, new_engine, monkeypatch):
    """An engine of the test's own, since `gc` looks at every image."""
    made = new_engine(getattr(request, "param", "classic"))
    docker.give(engines.SHELL_BASE, made)
    monkeypatch.setenv("DOCKER_HOST", made.host)
    ws.defaults["base"] = engines.SHELL_BASE
    return made


def test_the_users_own_files_in_the_stores_folder_stay(ws, engine, tmp_path):
    folder = Workspace(tmp_path / "store")
    names = ["scratch/notes.txt", "scratch/tmpab12cd34/a", "files/thesis.pdf", f"files/{'a' * 64}"]
    names += ["trees/oak/leaf", f"trees/{'b' * 40}/README", "tags/mine.json", "builds/mine.json"]
    theirs = [folder.write(name, '{"value": 1}') for name in names]
    store = Store()
    ours = [store.path(store.admit(folder.write("download", "no lock needs this")))]
    ours += [folder.write("scratch/imgbuild-scratch-killed/part", "")]
    ours += [folder.write(f"trees/{'c' * 40}/{'c' * 40}.tar", "")]
    assert "thesis.pdf" in ws.run("gc").err
    assert [path for path in theirs + ours if path.exists()] == theirs


def test_a_folder_with_the_users_own_git_folder_is_not_made_a_store(ws, tmp_path):
    settings = Workspace(tmp_path / "store").write("git/config", "[user]\n")
    ws.release()
    assert "is not a store" in ws.run("lock", "r1", code=2).text
    assert settings.read_text() == "[user]\n"


@pytest.fixture
def listing_of_docker_29(ws, monkeypatch):
    """A `docker` command that lists untagged images only with --all."""
    hide = 'case " $* " in *" --all "*) ;; *" images "*) set -- "$@" --filter=dangling=false;; esac'
    ws.write("bin/docker", f'#!/bin/sh\n{hide}\nexec {shutil.which("docker")} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{ws.root}/bin{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("engine", ["classic", "containerd"], indirect=True)
def test_only_our_own_unneeded_images_go(ws, engine, tmp_path, listing_of_docker_29):
    def build(workspace, value, code=0):
        failing = {"bad": {"probe": "command", "args": {"run": "false"}}} if code else {}
        workspace.release(env={"A": value}, gates=failing)
        return f"{ws.tag}-{workspace.build(code=code).json['identity'][:12]}"

    elsewhere = build(Workspace(tmp_path / "second", **ws.defaults), "0")
    copied = build(ws, "1")
    old = build(ws, "2")
    build(ws, "3", code=1)
    dangling = engine.inspect(f"{ws.tag}-candidate")["Id"]
    build(ws, "4")
    copy = copied.replace("localhost/", "localhost/mirror/")
    engine("tag", copied, copy)
    derived = engine("buildx", "build", "--quiet", "-", feed=f"FROM {ws.tag}\nENV MINE=1")

    ws.run("gc", "--keep", "0")
    assert all(map(engine.inspect, (elsewhere, copy, derived, ws.tag)))
    assert not any(map(engine.inspect, (old, dangling)))


def test_keep_0_frees_deleted_releases_trials_and_rejected_candidates_on_nodes_too(
    ws, docker, engine, new_engine, tmp_path, monkeypatch
):
    node = new_engine("containerd")
    ws.write("fleet.yaml", {"prod": [node.host]})
    own = {}
    for release in ("retired", "served", "r1", "unseen"):
        ws.release(release)
        own[release] = f"{release}-{ws.build(release=release).json['identity'][:12]}"
        ws.run("promote", release, "prod")
    ws.run("sync", "retired", "--to", "prod")
    ws.run("promote", "served", "prod")
    ws.run("try", "r1")
    ws.release(env={"A": "bad"}, gates={"command": {"args": {"run": "false"}}})
    rejected = ws.build(code=1).json["identity"]
    ws.run("sync", "r1", "--candidate", "--to", "prod")
    node("tag", f"{ws.name}:prod", f"{ws.name}:served-cluster")
    for path in [*ws.root.glob("versions/retired.*"), *ws.root.glob("versions/served.*")]:
        path.unlink()

    before = engine.tags(ws.name), node.tags(ws.name)
    ws.run("gc")
    # A checkout that lacks a release may only be old.
    with monkeypatch.context() as patch:
        patch.setenv("IMGBUILD_STORE", str(tmp_path / "laptop"))
        stale = Workspace(tmp_path / "stale", **ws.defaults)
        stale.release()
        assert "unseen" not in stale.run("gc", "--keep", "0", "--dry-run").out
    assert f"on {node.host}" in ws.run("gc", "--keep", "0", "--dry-run").out
    assert (engine.tags(ws.name), node.tags(ws.name)) == before

    ws.run("gc", "--keep", "0")
    kept = {"prod", own["served"], own["r1"], own["unseen"]}
    assert node.tags(ws.name) == kept
    assert engine.tags(ws.name) == kept | {"r1", "r1-candidate", "unseen"}
    assert engine.records("results", rejected) and not node.records("results", rejected)


def test_gc_keeps_a_baseline_and_a_failure_that_only_a_node_knows(
    ws, docker, engine, new_engine, tmp_path, monkeypatch
):
    node = new_engine()
    docker.give(engines.PYTHON_BASE, engine)
    ws.defaults["base"] = engines.PYTHON_BASE
    ws.write("fleet.yaml", {"prod": [node.host]})
    gate = {
        "args": {"run": "cat /state/*", "numbers": {"n": r"\d+"}},
        "mounts": {"/state": "state"},
    }
    number = ws.write("state/number", "5")
    ws.release(gates={"command": gate})
    first = ws.build().json["tags"][0]
    gate["scores"] = {"n": {"baseline": first, "max_drop": 0}}
    ws.release(env={"A": "1"}, gates={"command": gate})
    ws.build()
    ws.release(env={"A": "2"}, gates={"command": gate, "gpu": {"probe": "capability", "gpu": True}})
    ws.build(code=3)
    ws.run("sync", "r1", "--candidate", "--to", "prod")
    number.unlink()
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", node.host)
        patch.setenv("IMGBUILD_STORE", str(tmp_path / "on-the-node"))
        gate.pop("scores")
        ws.release(env={"A": "2"}, gates={"command": gate})
        ws.run("verify", "r1", "--offline", "--only", "command", code=1)

    limited = gate | {"scores": {"n": {"baseline": first, "max_drop": 0}}}
    ws.release(env={"A": "2"}, gates={"command": limited})
    ws.run("gc", "--keep", "0")
    assert engine.inspect(first) and not node.tags(ws.name)
    assert "exited with status 1" in ws.build(code=1).gates["command"]["detail"]


def test_an_image_with_an_unreadable_lock_is_named_and_keeps_the_stored_files(ws, engine, tmp_path):
    ws.release()
    ws.build()
    damage = f"FROM {ws.tag}\nRUN echo {{}} >/etc/imgbuild/lock.json"
    engine("buildx", "build", "--network=none", "--tag=localhost/mine:1", "-", feed=damage)
    store = Store()
    stored = store.path(store.admit(ws.write("download", "the image may need this")))
    scratch = Workspace(tmp_path / "store").write("scratch/imgbuild-scratch-killed/part", "")

    assert "localhost/mine:1" in ws.run("gc").err
    assert stored.exists() and not scratch.exists()
    engine("rmi", "localhost/mine:1")
    ws.run("gc")
    assert not stored.exists()


def test_what_a_killed_run_left_goes_and_what_a_living_one_uses_stays(ws, docker, engine):
    docker.give(engines.PYTHON_BASE, engine)
    ws.release(base=engines.PYTHON_BASE, jit={"caches": ["~/jit"]}, gates=projects.NO_GATES)
    ws.build()
    warm = ws.start("warm", "r1", "--run", "sleep 600")
    wait_until(lambda: "sleep 600" in processes_in(engine), "the command")
    warm.kill()
    warm.wait()
    pushing = f"""
import os
from imgbuild.engine.client import Engine
with Engine().temporary_tag() as tag:
    Engine().tag(Engine().image({ws.tag!r}), tag)
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", pushing], check=True)
    engine("volume", "create", "the-users")

    living = Engine()
    with living.temporary_volume("imgbuild-in-use"), living.temporary_tag() as tag:
        engine("tag", ws.tag, tag)
        assert "volume imgbuild-jit-scratch-" in ws.run("gc").out
        volumes = engine("volume", "ls", "--quiet")
        assert {"imgbuild-in-use", "the-users"} <= {*volumes.split()} and "scratch" not in volumes
        assert engine.tags("localhost/imgbuild-temporary") == {tag.rpartition(":")[2]}
        assert not engine.containers_of(warm.pid)


def processes_in(engine):
    containers = engine("ps", "--quiet").split()
    return "".join(engine.attempt("top", container).stdout for container in containers)


def test_a_dry_run_and_a_rollback_do_not_wait_for_a_build_that_compiles(
    ws, engine, commands, stack
):
    identities = []
    for version in (1, 2):
        commands(f"echo {version} >$OUT/version", gates=projects.NO_GATES)
        identities.append(ws.build().json["identity"])
    commands("echo compiling; sleep 600; touch $OUT/version", gates=projects.NO_GATES)
    build = ws.start("build", "r1")
    stack.callback(ws.finish, build)
    stack.callback(build.terminate)

    def is_compiling():
        logs = ws.root.glob(".imgbuild/r1/logs/*-build.log")
        return any("] compiling" in log.read_text() for log in logs)

    wait_until(is_compiling, "the compile")
    dry_run = ws.run("gc", "--dry-run", "--keep", "0")
    assert identities[0][:12] in dry_run.out
    rollback = ws.run("rollback", "r1", "--json")
    assert rollback.json["identity"] == identities[0]
    assert build.poll() is None and "waiting" not in dry_run.err + rollback.err


def test_the_advice_frees_a_disk_that_is_full_of_build_cache(
    ws, docker, commands, new_engine, monkeypatch
):
    engine = new_engine(size="200m")
    docker.give(engines.SHELL_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    cached = "RUN --mount=type=cache,target=/cache head -c 130M /dev/zero >/cache/old"
    engine.derive("localhost/other:1", f"FROM {engines.SHELL_BASE}\n{cached}")
    commands(
        "head -c 80M /dev/zero >big",
        "rm big; touch $OUT/made",
        base=engines.SHELL_BASE,
        gates=projects.NO_GATES,
    )
    failure = ws.build("--ignore-resources", code=3).json
    assert failure["error"] == "the disk of the Docker engine is full"
    advised = shlex.split(re.search("'docker (.*?)'", failure["advice"])[1])
    engine(*advised, feed="y\n")
    ws.build("--ignore-resources")


def test_what_a_server_may_have_dropped_stays_unless_the_user_asks(
    ws, docker, engine, index, server
):
    def update(version):
        index.wheel("dep", version)
        files = {"/x": server.add("x", version)}
        ws.release(files=files, python=projects.PYTHON | {"packages": [f"dep=={version}"]})
        ws.run("lock", "r1", "--update", "files")
        lock = ws.lock()
        pins = lock["files"]["/x"], lock["python"]["packages"]["dep"]
        ws.run("fetch", "r1")
        return [Store().path(pin["sha256"]) for pin in pins]

    def left():
        return [path.exists() for path in (*committed, *forgotten, *present)]

    docker.give(engines.PYTHON_BASE, engine)
    ws.defaults["base"] = engines.PYTHON_BASE
    committed = update("1")
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "first"]):
        subprocess.run(["git", *command], cwd=ws.root, check=True, capture_output=True)
    forgotten, present = update("2"), update("3")
    assert "--downloads" in ws.run("gc").err
    assert left() == [True, True, True, False, True, True]
    ws.run("gc", "--downloads")
    assert left() == [True, True, False, False, True, True]
