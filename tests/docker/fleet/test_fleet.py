import shutil

import pytest

from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from support import engines, projects
from support.registry import tags_in
from support.ssh import reach_over_ssh


@pytest.fixture
def version(ws, docker, commands):
    """Builds the release with some content, and returns its identity."""

    def build(content, *options, code=0, **keys):
        keys["gates"] = projects.NO_GATES | keys.get("gates", {})
        commands(f"echo {content} >$OUT/version", **{"base": engines.SHELL_BASE} | keys)
        return ws.build(*options, code=code).json["identity"]

    return build


def sent(ran):
    return [node["sent"] for node in ran.json["nodes"]]


def test_a_release_on_three_kinds_of_node_can_be_rolled_back(
    ws, docker, version, new_engine, tmp_path, stack, monkeypatch
):
    classic, containerd = new_engine("classic", "26"), new_engine("containerd")
    remote = new_engine("containerd", "26")
    nodes = classic, containerd, remote
    context = f"node-{ws.name[-8:]}"
    docker("context", "create", context, f"--docker=host={containerd.host}")
    stack.callback(docker, "context", "rm", context)
    hosts = [classic.host, context, reach_over_ssh(remote, tmp_path, stack, monkeypatch)]

    def versions():
        return [engine.shell(ws.tag, "cat /version") for engine in (docker, *nodes)]

    first = version("one")
    assert min(sent(ws.run("sync", "r1", "--to", *hosts, "--json"))) > 10 << 20
    assert sent(ws.run("sync", "r1", "--to", *hosts, "--json")) == [0, 0, 0]
    server = containerd(
        "run", "--detach", "--name=server", "--network=none", ws.tag, "sleep", "600"
    )

    version("never sent")
    second = version("two")
    assert all(
        0 < count < 100_000 for count in sent(ws.run("sync", "r1", "--to", *hosts, "--json"))
    )
    assert versions() == ["two"] * 4
    states = ws.run("status", "r1", "--json").json["nodes"]
    assert [state["tagged"] for state in states] == [second] * 4
    assert [state["running"] for state in states] == [{}, {}, {"server": first}, {}]
    assert f"server {first[:12]} (not the tagged image)" in ws.run("status", "r1").out

    ws.run("rollback", "r1")
    assert versions() == ["one"] * 4
    assert containerd("ps", "--quiet", "--no-trunc") == server
    assert "no previous image" in ws.run("rollback", "r1", code=1).err


@pytest.mark.smoke
def test_no_tag_moves_until_a_failed_node_has_recovered(ws, version, new_engine):
    healthy, flaky = new_engine("containerd"), new_engine(size="900m")
    sync = ("sync", "r1", "--to", healthy.host, "--to", flaky.host, "--json")
    version("one")
    ws.run(*sync)
    version("two")

    flaky.stop()
    assert "is not reachable" in ws.run(*sync, code=3).about(flaky.host)
    flaky.start()
    (flaky.home / "filler").write_bytes(bytes(shutil.disk_usage(flaky.home).free - (100 << 20)))
    assert "of disk free, and needs" in ws.run(*sync, code=3).about(flaky.host)
    assert [node.shell(ws.tag, "cat /version") for node in (healthy, flaky)] == ["one", "one"]

    (flaky.home / "filler").unlink()
    counts = sent(ws.run(*sync))
    assert counts[0] == 0 < counts[1]
    assert [node.shell(ws.tag, "cat /version") for node in (healthy, flaky)] == ["two", "two"]


def test_tags_that_have_moved_go_back_if_a_node_fails_at_the_last_moment(
    ws, version, nodes, new_engine, monkeypatch
):
    failing, old = nodes
    new = new_engine("classic", "26")
    version("one")
    ws.run("sync", "r1", "--to", old.host)
    version("two")
    real = Engine.tag

    def tag(engine, image, name):
        if engine.host == failing.host:
            raise MissingResource("it has gone")
        real(engine, image, name)

    monkeypatch.setattr(Engine, "tag", tag)
    ws.run("sync", "r1", "--to", old.host, new.host, failing.host, code=3)
    assert old.shell(ws.tag, "cat /version") == "one"
    assert not new.inspect(ws.tag) and not failing.inspect(ws.tag)


@pytest.mark.usefixtures("no_gpu")
def test_an_image_tagged_by_hand_is_not_sent(ws, docker, version, nodes):
    node = nodes[0]
    keys = {"base": engines.PYTHON_BASE}
    gate = {"probe": "command", "gpu": True, "args": {"run": "true"}}
    version("one", gates={"kernel": gate}, code=3, **keys)
    docker("tag", f"{ws.tag}-candidate", ws.tag)
    assert (
        "was tagged without passing the gates"
        in ws.run("sync", "r1", "--to", node.host, code=1).err
    )


@pytest.mark.usefixtures("no_gpu")
def test_a_node_that_fails_verify_gets_no_tag(ws, docker, version, nodes):
    node = nodes[0]
    keys = {"base": engines.PYTHON_BASE}
    gate = {"probe": "command", "gpu": True, "args": {"run": "true"}}
    version("one", gates={"kernel": gate | {"optional": True}}, **keys)
    ws.write(
        "versions/r1.yaml", ws.read("versions/r1.yaml").replace("optional: true", "optional: false")
    )
    assert "gate kernel: not-run" in ws.run("sync", "r1", "--to", node.host, "--verify", code=3).err
    assert "r1" not in node.tags(ws.name)


@pytest.mark.usefixtures("no_gpu")
def test_a_node_must_pass_the_default_gates_of_compiled_code_too(ws, docker, repo, nodes):
    build = {"with": "commands", "run": ["install -D README $OUT/opt/tool"]}
    sources = {"tool": repo("tool").pin() | {"build": build}}
    gate = {"probe": "command", "gpu": True, "args": {"run": "true"}}
    keys = {"base": engines.PYTHON_BASE, "sources": sources}
    ws.release(**keys, gates={"kernel": gate | {"optional": True}})
    ws.build()
    ws.release(**keys, gates={"kernel": gate})
    refused = ws.run("sync", "r1", "--to", nodes[0].host, "--verify", code=3)
    assert "gate ptx: not-run" in refused.err


@pytest.mark.parametrize("number", [0, 1], ids=["classic", "containerd"])
def test_the_top_layers_come_from_the_build_cache_without_saving_the_image(
    ws, docker, app, nodes, monkeypatch, number
):
    monkeypatch.setattr("imgbuild.operations.delivery._WORTH_A_SHORT_CUT", 0)
    ws.defaults["base"] = engines.PYTHON_BASE
    node, source = nodes[number], app()
    source.release(projects.SPLIT)
    ws.build()
    ws.run("sync", "r1", "--to", node.host)
    source.release(projects.SPLIT | {"patches": [ws.edits("fix", ("app/model.py", "1", "2"))]})
    identity = ws.build().json["identity"]
    ws.run("sync", "r1", "--to", node.host)
    assert node.shell(ws.tag, "python -c 'import app.model; print(app.model.x)'") == "2"
    assert "COPY" not in node("history", "--no-trunc", ws.tag), "the whole image was saved"
    assert ws.run("status", "r1", "--json").json["nodes"][1]["tagged"] == identity


def test_gc_keeps_what_a_release_a_rollback_or_a_container_needs(
    ws, docker, new_engine, index, tmp_path, monkeypatch
):
    ws.defaults |= {"base": engines.PYTHON_BASE, "gates": projects.NO_GATES}
    engine = new_engine()
    docker.give(engines.PYTHON_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    identities, files = [], []
    for number in range(4):
        index.wheel("dep", f"{number}.0")
        ws.release(python={"version": "3.11", "packages": [f"dep=={number}.0"]})
        identities.append(ws.build().json["identity"][:12])
        files.append(tmp_path / "store/files" / ws.lock()["python"]["packages"]["dep"]["sha256"])
    engine("run", "--detach", "--network=none", f"{ws.tag}-{identities[0]}", "sleep", "600")

    assert identities[1] in ws.run("gc", "--keep", "1", "--dry-run").out
    assert len(engine.tags(ws.name)) == 5 and all(file.exists() for file in files)
    ws.run("gc", "--keep", "1")
    assert engine.tags(ws.name) == {"r1", *(f"r1-{identities[n]}" for n in (0, 2, 3))}
    assert [file.exists() for file in files] == [True, False, True, True]
    assert ws.run("rollback", "r1", "--json").json["identity"].startswith(identities[2])
    ws.build("--offline")


def test_an_image_from_another_engine_is_pushed_only_after_the_gates(
    ws, docker, version, new_engine, registry, index, stack, monkeypatch
):
    builder, consumer = new_engine("containerd"), new_engine("classic", "26")
    name = f"builder-{ws.name[-8:]}"
    docker("context", "create", name, f"--docker=host={builder.host}")
    stack.callback(docker, "context", "rm", name)
    cache = f"type=local,dest={ws.root}/cache"
    options = ("--builder", name, "--push", f"{registry}/image", "--cache-to", cache)
    keys = {
        "base": engines.PYTHON_BASE,
        "python": {"version": "3.11"},
        "gates": {"command": {"args": {"run": "grep good /version"}}},
    }

    version("bad", *options, code=1, **keys)
    assert tags_in(f"{registry}/image") == set()
    identity = version("good", *options, **keys)
    assert tags_in(f"{registry}/image") == {"r1", f"r1-{identity[:12]}"}
    assert builder.inspect(f"{ws.tag}-candidate") and (ws.root / "cache/index.json").exists()

    consumer("pull", f"{registry}/image:r1")
    monkeypatch.setenv("DOCKER_HOST", consumer.host)
    said = ws.run("verify", f"{registry}/image:r1", "--json").json["releases"][0]["identity"]
    assert said == identity


def test_a_builder_that_is_no_engine_builds_the_same_image_through_its_cache(
    ws, commands, new_engine, remote_builder
):
    other = new_engine("containerd")
    name = remote_builder(other)
    ws.defaults["gates"] = projects.NO_GATES
    commands("cp README $OUT", base=engines.SHELL_BASE)

    there = ws.build("--builder", name, "--cache-to", f"type=local,mode=max,dest={ws.root}/cache")
    assert "tool.native: done" in there.err
    assert ws.run("reproduce", "r1", "--json").json["second"] == there.json["identity"]

    other("buildx", "prune", "--all", "--force")
    commands("cp README $OUT", base=engines.SHELL_BASE, env={"A": "1"})
    again = ws.build("--builder", name, "--cache-from", f"type=local,src={ws.root}/cache")
    assert "export: done" in again.err and "tool.native" not in again.err
