"""Results beside the image: on engines and in registries, whole, damaged or of something else."""

import json
import tarfile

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
    docker.forget("results", other)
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
    breakable(ws)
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


def breakable(ws, **keys):
    """Write a release whose gate passes while state/ has a file."""
    gate = {"args": {"run": "cat /state/*"}, "mounts": {"/state": "state"}} | keys.pop("gate", {})
    ws.release(base=engines.PYTHON_BASE, gates={"command": gate}, **keys)


def test_a_failure_counts_after_the_lock_and_the_gate_have_changed(ws, operator):
    fine = ws.write("state/fine", "")
    breakable(ws)
    ws.build()
    fine.unlink()
    breakable(ws, files={"/new": "server.py"})
    ws.run("lock", "r1")
    ws.run("verify", "r1", code=1)
    breakable(ws, files={"/new": "server.py"}, gate={"env": {"A": "1"}})
    assert "it failed the gate command" in ws.run("promote", "r1", "prod", code=1).err

    # A checkout without that gate may send it, and is told.
    ws.release(base=engines.PYTHON_BASE)
    assert "command: fail" in ws.run("status").out
    assert "has failed the gate command" in ws.run("promote", "r1", "prod").err


def test_a_registry_learns_of_a_failure(ws, docker, operator, registry):
    fine = ws.write("state/fine", "")
    breakable(ws)
    push = ("--push", f"{registry}/image")
    identity = ws.build(*push).json["identity"]
    fine.unlink()
    ws.run("verify", "r1", code=1)
    ws.build(*push, code=1)
    docker.forget("results", identity)
    operator.use_store("a-new-runner")
    assert not ws.build(*push, code=1).gates["command"]["reused"]


def test_an_optional_gate_that_a_failure_kept_from_running_is_not_excused(ws, operator):
    ws.release(base=engines.PYTHON_BASE)
    ws.build()
    cluster = {"nodes": ["prod"], "start": "false", "stop": ":", "url": "http://127.0.0.1:1"}
    for run, state in (("typo", "not-run"), ("true", "error")):
        gates = {"glm": {"probe": "serving", "optional": True, "cluster": cluster}}
        ws.release(base=engines.PYTHON_BASE, gates=gates | {"command": {"args": {"run": run}}})
        assert ws.build(code=1).gates["glm"]["state"] == state


def test_a_bundle_has_a_groups_baseline_but_not_its_history_or_a_secret(
    ws, operator, new_engine, monkeypatch, tmp_path
):
    for name, text in {
        "cases.json": "[]",
        "hf-token": "abc",
        "run.sh": "API_KEY=0123abcd9",
    }.items():
        ws.write(f"private-project/{name}", text)
    run = "echo 150 # /m/cases.json /m/hf-token /m/run.sh"
    gate = {"args": {"run": run, "numbers": {"n": r"\d+"}}, "mounts": {"/m": "private-project"}}
    ws.release("r0", base=engines.PYTHON_BASE, gates={"command": gate})
    ws.build(release="r0")
    ws.run("promote", "r0", "prod")
    gate["scores"] = {"n": {"baseline": "prod", "max_drop": 0}}
    ws.release(base=engines.PYTHON_BASE, gates={"command": gate})
    assert "hf-token" in ws.run("bundle", "r1", "--with-base", "-o", tmp_path / "r1.tar").err
    with tarfile.open(tmp_path / "r1.tar") as bundle:
        assert b"/m/" not in bundle.extractfile("records.json").read()

    engine = new_engine()
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    operator.use_store("site")
    site = Workspace(tmp_path / "site")
    site.run("bundle", "--load", tmp_path / "r1.tar")
    assert [path.name for path in site.root.glob("private-project/*")] == ["cases.json"]
    assert "(prod: 150)" in site.build("--offline").gates["command"]["detail"]
    assert not engine.records("history", f"{ws.name}:prod")
