"""No tag that an image has earned is lost to another release or workspace."""

from support import engines
from support.workspace import Workspace


def build(ws, docker, release):
    ws.release(release, env={"RELEASE": release})
    ws.build(release=release)
    return docker.inspect(f"{ws.name}:{release}")["Id"]


def test_a_release_named_like_a_scratch_tag_keeps_its_tag(ws, docker):
    held = {name: build(ws, docker, name) for name in ("r1-candidate", "r1-reproduced")}
    (ws.root / "versions/r1-reproduced.yaml").unlink()
    ws.release(gates={"bad": {"probe": "command", "args": {"run": "false"}}})
    ran = ws.build(code=1)
    assert ran.json["candidate"] == f"{ws.tag}-candidate.2"
    assert f"{ws.tag}-candidate is the tag of another release" in ran.err
    ws.release()
    ws.run("verify", "r1", "--promote")
    ws.run("reproduce", "r1")
    assert {name: docker.inspect(f"{ws.name}:{name}")["Id"] for name in held} == held


def test_a_release_named_like_an_immutable_tag_is_not_tagged(ws, docker):
    first = build(ws, docker, "r1")
    [name] = docker.tags(ws.name) - {"r1"}
    ws.release(name)
    assert "is a tag of the release r1" in ws.build(release=name, code=1).json["error"]
    assert docker.inspect(f"{ws.name}:{name}")["Id"] == first


def test_sync_spares_a_release_named_like_its_scratch_tag(ws, docker, nodes):
    node = nodes[0]
    ws.defaults["base"] = engines.SHELL_BASE
    for release in ("r1-incoming", "r1"):
        build(ws, docker, release)
        ws.run("sync", release, "--to", node.host)
    assert node.shell(f"{ws.tag}-incoming", "echo $RELEASE") == "r1-incoming"
    assert len(node.tags(ws.name)) == 4


def test_a_tag_taken_from_another_workspace_is_a_warning(ws, docker, tmp_path):
    first = build(ws, docker, "r1")
    second = Workspace(tmp_path / "second", **ws.defaults)
    second.release(env={"OTHER": "1"})
    assert f"{ws.tag} was last tagged from the workspace {ws.root}" in second.build().err
    second.release(env={"OTHER": "2"})
    assert "last tagged" not in second.build().err
    assert first in {docker.inspect(f"{ws.name}:{tag}")["Id"] for tag in docker.tags(ws.name)}


def test_a_push_puts_back_the_local_tag_that_it_borrows(ws, docker, registry, stack):
    name = f"{registry}/image:r1"
    docker("tag", engines.SHELL_BASE, name)
    stack.callback(docker, "rmi", name)
    ws.release(base=engines.SHELL_BASE)
    ws.build("--push", f"{registry}/image")
    stack.callback(docker, "rmi", "--force", docker.inspect(ws.tag)["Id"])
    assert docker.inspect(name)["Id"] == docker.inspect(engines.SHELL_BASE)["Id"]
