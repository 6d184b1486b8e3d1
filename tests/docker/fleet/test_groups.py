"""A group's tag moves on all its nodes or on none, and a rollback stands."""

import os

import pytest

from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from imgbuild.operations.delivery import Delivery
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


def test_a_groups_tag_is_never_sent_as_any_image(ws, docker, promoted):
    docker("tag", f"{ws.name}:r3", f"{ws.name}:prod")
    assert "must earn" in ws.run("sync", f"{ws.name}:prod", "--to", "prod", code=1).err
    assert promoted() == ["r2"] * 2


@pytest.mark.parametrize("options", [(), ("--again",)])
def test_a_rollback_stands_against_a_promotion_that_was_already_sending(
    ws, promoted, monkeypatch, tmp_path, options
):
    real = Delivery.send

    def send(delivery, tag):
        laptop = ws.start("rollback", "prod", env=os.environ | {"IMGBUILD_STORE": f"{tmp_path}/l"})
        assert ws.finish(laptop).code == 0
        return real(delivery, tag)

    monkeypatch.setattr(Delivery, "send", send)
    assert "was rolled back" in ws.run("promote", "r2", "prod", *options, code=1).err
    assert promoted() == ["r1"] * 2


def test_a_node_that_was_skipped_catches_up_before_the_group_goes_further(ws, operator, promoted):
    ws.run("promote", "r3", "prod")
    ws.run("rollback", "prod", "--skip", operator.hosts[1])
    assert promoted() == ["r2", "r3"] and "is not the group's" in ws.run("status").out
    assert "finishing the rollback" in ws.run("rollback", "prod").err
    assert promoted() == ["r2", "r2"]


def test_a_fleet_file_that_lacks_a_node_cannot_split_the_group(ws, operator, promoted):
    ws.write("fleet.yaml", {"prod": operator.hosts[:1]})
    for command in (("rollback", "prod"), ("promote", "r3", "prod")):
        assert f"imgbuild forget prod {operator.hosts[1]}" in ws.run(*command, code=1).err
    ws.run("forget", "prod", operator.hosts[1])
    ws.run("rollback", "prod")
    assert promoted() == ["r1", "r2"]


def test_a_machine_with_an_outdated_tag_goes_by_the_history(
    ws, docker, operator, nodes, new_engine, monkeypatch
):
    desk = new_engine()
    docker.give(engines.PYTHON_BASE, desk)
    ci = os.environ.get("DOCKER_HOST", "")

    def build(host, score, code=0):
        monkeypatch.setenv("DOCKER_HOST", host)
        operator.use_store("ci" if host == ci else "desk")
        args = {"run": "echo $V", "numbers": {"score": r"\d+"}}
        limits = {"score": {"baseline": "r1", "max_drop": 2, "at_least": 1}}
        gates = {"command": {"args": args, "scores": limits}}
        ws.release(base=engines.PYTHON_BASE, env={"V": score}, gates=gates)
        detail = ws.build(code=code).gates["command"]["detail"]
        if not code:
            ws.run("sync", "r1", "--to", "prod")
        return detail

    for host, score in ((ci, 90), (desk.host, 100), (ci, 140), (ci, 150)):
        build(host, score)
    assert "below the 150 of r1" in build(desk.host, 101, code=1)
    ws.run("promote", "r1", "prod")
    assert nodes[0].shell(f"{ws.name}:prod", "echo $V") == "150"
    for score in ("140", "100"):
        ws.run("rollback", "r1")
        assert nodes[0].shell(ws.tag, "echo $V") == score
