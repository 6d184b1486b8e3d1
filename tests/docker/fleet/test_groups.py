"""A group's tag moves on all its nodes or on none, and a rollback stands."""

import pytest

from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from support import engines
from support.kills import killed_after
from support.registry import tags_in


@pytest.fixture
def promoted(ws, operator):
    """r1 and then r2 have been promoted to prod, and r3 is built."""
    for release in ("r1", "r2", "r3"):
        ws.release(release, base=engines.SHELL_BASE)
        ws.build(release=release)
    for release in ("r1", "r2"):
        ws.run("promote", release, "prod")
    return lambda: operator.releases_of("prod")


def test_a_promotion_that_fails_on_one_node_moves_no_tag_and_is_not_in_the_history(
    ws, docker, operator, promoted, monkeypatch
):
    real = Engine.tag

    def tag(engine, image, name):
        if (engine.host, name) == (operator.hosts[1], f"{ws.name}:prod"):
            raise MissingResource("it has gone")
        real(engine, image, name)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "tag", tag)
        ws.run("promote", "r3", "prod", code=3)
        ws.run("rollback", "prod", code=3)
    assert operator.releases_of("prod", docker) == ["r2"] * 3
    operator.use_store("laptop")
    ws.run("promote", "r2", "prod")
    ws.run("rollback", "prod")
    assert promoted() == ["r1"] * 2


@pytest.mark.parametrize("command", ["promote", "rollback"])
def test_another_account_mends_a_command_that_was_killed(ws, operator, promoted, command):
    for count in range(0, 60, 2):
        promote = ("promote", "r3", "prod", "--again")
        if command == "rollback":
            ws.run(*promote)
        has_ended = False
        operator.use_store("ci")
        with killed_after(count):
            ws.run(*(promote if command == "promote" else ("rollback", "prod")))
            has_ended = True
        operator.use_store("laptop")
        if promoted() != ["r2"] * 2:
            ws.run("rollback", "prod")
        assert promoted() == ["r2"] * 2
        if has_ended:
            break
    assert has_ended and count > 4


def test_a_dead_node_stops_a_group_until_it_is_skipped(ws, operator, promoted, tmp_path):
    dead = f"unix://{tmp_path}/dead.sock"
    ws.write("fleet.yaml", {"prod": [*operator.hosts, dead]})
    assert "is not reachable" in ws.run("promote", "r3", "prod", code=3).err
    assert f"--skip {dead}" in ws.run("rollback", "prod", code=3).err
    assert promoted() == ["r2"] * 2 and "is not reachable" in ws.run("status", code=3).out
    assert f"{dead} is left out" in ws.build().err
    ws.run("rollback", "prod", "--skip", dead)
    assert promoted() == ["r1"] * 2


def test_a_group_goes_back_to_a_named_release_that_no_file_describes(ws, promoted):
    ws.run("promote", "r3", "prod")
    for path in ws.root.glob("versions/r1.*"):
        path.unlink()
    ws.write("versions/r2.yaml", "[not a release")
    assert "r1-" in ws.run("rollback", "prod", "--to", "r9", code=2).err
    ws.run("rollback", "prod", "--to", "r1")
    assert promoted() == ["r1"] * 2
    assert f"{ws.name}:prod is r1" in ws.run("status", code=2).out


def test_here_in_a_group_must_be_the_same_engine(ws, docker, operator, nodes, monkeypatch):
    ws.write("fleet.yaml", {"prod": ["here", operator.hosts[0]]})
    for release in ("r1", "r2"):
        ws.release(release, base=engines.SHELL_BASE)
        ws.build(release=release)
        ws.run("promote", release, "prod")
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", nodes[1].host)
        assert "by its ssh host" in ws.run("rollback", "prod", code=1).err
    ws.run("rollback", "prod")
    assert operator.releases_of("prod", docker) == ["r1", None, "r1"]


def test_a_build_does_not_undo_a_rollback(ws, docker, operator, registry):
    identities = []
    for version in (1, 2):
        ws.release(base=engines.SHELL_BASE, env={"V": version})
        identities.append(ws.build().json["identity"])
    operator.use_store("laptop")
    ws.run("rollback", "r1")
    operator.use_store("ci")

    def tagged():
        return ws.run("status", "r1", "--json").json["nodes"][0]["tagged"]

    assert "was rolled back from this image" in ws.run("build", "r1").out
    held = ws.build("--push", f"{registry}/image").json
    assert held["rolled_back"] and not (held["tags"] or tags_in(f"{registry}/image"))
    ws.run("verify", "r1", "--promote")
    assert tagged() == identities[0]
    ws.build("--again")
    assert tagged() == identities[1] and ws.build().json["tags"]


def test_a_laptops_rollback_of_a_release_reaches_the_builder_in_the_fleet(
    ws, docker, operator, nodes, monkeypatch, tmp_path
):
    builder = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    ws.write("fleet.yaml", {"prod": operator.hosts, "builder": [builder]})
    for version in (1, 2):
        ws.release(base=engines.SHELL_BASE, env={"V": version})
        ws.build()
        ws.run("sync", "r1", "--to", "prod")
    operator.use_store("laptop")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    ws.run("rollback", "r1")
    assert [engine.shell(ws.tag, "echo $V") for engine in (docker, *nodes)] == ["1"] * 3
