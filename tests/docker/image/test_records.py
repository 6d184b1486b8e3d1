"""Results beside the image: on engines and in registries, whole, damaged or of something else."""

import json

import pytest

from imgbuild.core.hashing import digest, sha256
from support import engines
from support.workspace import Workspace

CONTENT, HASH = "imgbuild.record.content", "imgbuild.record.sha256"


@pytest.fixture
def gated(ws, docker, operator):
    """r1 has passed its gate, with a store that is then gone. Returns its identity."""
    ws.release(base=engines.PYTHON_BASE, gates={"command": {"args": {"run": "true"}}})
    identity = ws.build().json["identity"]
    operator.use_store("another")
    return identity


def replace_record(docker, old, new, labels):
    docker("volume", "rm", old)
    docker("volume", "create", *(f"--label={key}={value}" for key, value in labels.items()), new)


def with_content(labels, content):
    return labels | {CONTENT: content, HASH: sha256(content.encode())}


DAMAGE = {
    "no labels": lambda labels: {},
    "cut short": lambda labels: labels | {CONTENT: labels[CONTENT][:-20]},
    "changed": lambda labels: labels | {CONTENT: labels[CONTENT].replace("succeeded", "Succeeded")},
    "not a record": lambda labels: with_content(labels, "[]"),
    "of another image": lambda labels: with_content(
        labels, json.dumps(json.loads(labels[CONTENT]) | {"subject": "0" * 64})
    ),
}


@pytest.mark.parametrize("damage", [None, *DAMAGE])
def test_a_missing_damaged_or_foreign_record_is_no_pass(ws, docker, operator, gated, damage):
    [(name, labels)] = docker.records("results", gated).items()
    if damage:
        replace_record(docker, name, name, DAMAGE[damage](labels))
    else:
        docker("volume", "rm", name)
    refused = ws.run("promote", "r1", "prod", code=1).err
    assert "has not passed the gate command" in refused and ("damaged" in refused) == bool(damage)
    assert operator.releases_of("prod") == [None, None]
    assert not ws.build().gates["command"]["reused"]
    operator.use_store("a-third")
    assert "damaged" not in ws.run("promote", "r1", "prod").err


def test_a_damaged_record_may_have_held_a_failure_so_no_earlier_pass_counts(
    ws, docker, operator, gated, nodes
):
    ws.run("promote", "r1", "prod")
    [(name, _)] = nodes[0].records("results", gated).items()
    replace_record(nodes[0], name, name, {})
    assert "has not passed" in ws.run("promote", "r1", "prod", code=1).err


def test_tags_by_hand_without_a_history_are_not_sent(ws, docker, gated):
    docker("volume", "rm", *docker.records("history", ws.tag))
    assert "its record is lost" in ws.run("promote", "r1", "prod", code=1).err


def test_a_stores_record_under_another_images_name_is_not_used(ws, docker, gated, tmp_path):
    ws.release(base=engines.PYTHON_BASE, env={"V": 2}, gates={"command": {"args": {"run": "true"}}})
    other = ws.build().json["identity"]
    docker.forget_results(other)
    name = f"results/{digest(gated)[:40]}.json"
    record = (tmp_path / "store" / name).read_bytes()
    ws.write(f"../another/results/{digest(other)[:40]}.json", record)
    assert not ws.build().gates["command"]["reused"]


def test_a_record_of_a_newer_format_is_refused_and_kept(ws, docker, gated):
    [(name, labels)] = docker.records("results", gated).items()
    replace_record(docker, name, name, labels | {"imgbuild.record.format": "2"})
    assert ws.build(code=2).json["advice"] == "Upgrade imgbuild."
    assert name in docker.records("results", gated)


def test_a_failure_on_a_node_is_known_to_every_account(ws, docker, operator, nodes, monkeypatch):
    ws.write("state/fine", "")
    gate = {"args": {"run": "cat /state/*"}, "mounts": {"/state": "state"}}
    ws.release(base=engines.PYTHON_BASE, gates={"command": gate})
    ws.build()
    ws.run("sync", "r1", "--to", nodes[0].host)
    (ws.root / "state/fine").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("IMGBUILD_STORE", str(ws.root / "../on-the-node"))
        patch.setenv("DOCKER_HOST", nodes[0].host)
        ws.run("verify", "r1", "--offline", code=1)
    assert "it failed the gate command" in ws.run("promote", "r1", "prod", code=1).err
    assert not ws.build(code=1).gates["command"]["reused"]


@pytest.mark.parametrize("kind", ["classic", "containerd"])
def test_a_registry_gives_a_new_machine_the_results_and_the_baseline(
    ws, docker, new_engine, registry, monkeypatch, tmp_path, kind
):
    repository = f"{registry}/image"
    args = {"run": "echo private output; echo $SCORE", "numbers": {"score": r"\d+"}}

    def release(name, score, **limit):
        gates = {"command": {"args": args, "scores": {"score": limit}}}
        ws.release(name, base=engines.PYTHON_BASE, env={"SCORE": score}, gates=gates)

    release("r0", 150, at_least=1)
    release("r1", 149, baseline="r0", max_drop=2)
    ws.build("--push", repository, release="r0")

    engine = new_engine(kind)
    docker.give(engines.PYTHON_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "fresh"))
    assert "(r0: 150)" in ws.build("--push", repository).gates["command"]["detail"]
    gate = ws.build("--push", repository, release="r0").gates["command"]
    assert gate["reused"] and gate["detail"] == "score 150"
    assert not any(tag.startswith("imgbuild-") for tag in engine.tags(repository))


def test_a_pulled_image_is_a_baseline_and_can_be_promoted(
    ws, docker, operator, new_engine, registry, monkeypatch, tmp_path
):
    repository = f"{registry}/image"
    gate = {"args": {"run": "echo 150", "numbers": {"score": r"\d+"}}}
    ws.release(base=engines.PYTHON_BASE, gates={"command": gate})
    ws.build("--push", repository)

    engine = new_engine()
    engine("pull", f"{repository}:r1")
    engine("tag", f"{repository}:r1", ws.tag)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    operator.use_store("fresh")
    other = Workspace(tmp_path / "other", **ws.defaults)
    limits = {"score": {"baseline": f"{repository}:r1", "max_drop": 0}}
    other.release("r2", base=ws.tag, gates={"command": gate | {"scores": limits}})
    assert ": 150)" in other.build(release="r2").gates["command"]["detail"]
    ws.run("promote", "r1", "prod")
    assert operator.releases_of("prod") == ["r1", "r1"]
