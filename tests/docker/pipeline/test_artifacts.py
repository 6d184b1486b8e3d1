"""What was compiled once is not compiled again, wherever it is needed."""

import json
import os
from pathlib import Path

import pytest

from support import engines, projects
from support.registry import tags_in

# No two runs of this give the same file, so an equal identity shows that it ran once.
UNREPEATABLE = "cat /proc/sys/kernel/random/uuid >$OUT/made"


@pytest.fixture(autouse=True)
def on_the_small_base(ws, docker):
    ws.defaults |= {"base": engines.SHELL_BASE, "gates": projects.NO_GATES}


@pytest.fixture
def built(ws, commands):
    commands(UNREPEATABLE, f"# {ws.name}")
    return ws.build().json["identity"]


@pytest.fixture
def move(docker, tmp_path, monkeypatch):
    """Go on at another machine, with an empty store and an engine that has only the base."""

    def to(other):
        docker.give(engines.SHELL_BASE, other)
        monkeypatch.setenv("DOCKER_HOST", other.host)
        monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / f"store-{other.home.name}"))
        return other

    return to


def stored_artifacts():
    store = Path(os.environ["IMGBUILD_STORE"])
    records = [json.loads(path.read_text())["value"] for path in store.glob("artifacts/*")]
    return {record["key"]: store / "files" / record["sha256"] for record in records}


def test_code_for_the_builders_own_processor_leaves_no_artifact(ws, commands):
    commands("echo 1 >$OUT/made", build={"env": {"RUSTFLAGS": "-C target-cpu=native"}})
    ws.build()
    assert stored_artifacts() == {}


def test_an_image_from_an_artifact_equals_a_plain_build(ws, docker, commands):
    run = [
        f"# {ws.name}",
        "mkdir -p $OUT/opt/x/empty && cd $OUT/opt/x && echo 1 >a && ln a hard && ln -s /etc soft",
        "chown 12:34 a && chmod 4750 a && chmod 1770 empty && mkfifo pipe",
        f"echo 2 >'{'long é ' * 30}' && truncate -s 5M sparse",
    ]
    commands(*run)
    ws.build()
    commands(*run, env={"A": "1"})
    assert "tool.unpack: done" in ws.build().err
    result = ws.run("reproduce", "r1", "--json")
    assert result.json["first"] == result.json["second"]
    assert "tool.native: done" in result.err and "tool.unpack" not in result.err


def test_a_change_of_the_job_ceiling_compiles_nothing(ws, docker, commands, built):
    before = docker.shell(ws.tag, "cat /made")
    commands(UNREPEATABLE, f"# {ws.name}", jobs={"memory": "256M", "max": 3})
    assert "nothing to compile" in ws.build().err
    assert docker.shell(ws.tag, "cat /made") == before


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_damaged_artifact_is_made_again(ws, docker, commands, keeps_its_time):
    commands("echo right >$OUT/made", f"# {ws.name}")
    ws.build()
    [file] = stored_artifacts().values()
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"right", b"wrong"))
    if keeps_its_time:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    commands("echo right >$OUT/made", f"# {ws.name}", env={"A": "1"})
    assert "was damaged" in ws.build().err
    assert docker.shell(ws.tag, "cat /made") == "right"
    commands("echo right >$OUT/made", f"# {ws.name}", env={"A": "2"})
    assert "tool.unpack: done" in ws.build().err


def test_artifacts_reach_other_engines_through_a_registry_or_a_node(
    ws, built, registry, new_engine, move
):
    repository = f"{registry}/team/artifacts"
    first, second, third = new_engine("containerd"), new_engine("classic", "26"), new_engine()
    ws.build("--artifacts-to", repository)
    assert tags_in(repository) == {f"artifact-{key}" for key in stored_artifacts()}

    move(first)
    there = ws.build("--artifacts-from", repository, "--artifacts-to", second.host)
    assert there.json["identity"] == built and not first.tags(repository)
    move(third)
    assert ws.build("--artifacts-from", second.host).json["identity"] == built
    move(second)
    assert ws.build().json["identity"] == built

    ws.run("gc", "--keep-compiled", "0")
    assert not second.tags("localhost/imgbuild-artifact") and not stored_artifacts()


def test_another_stages_artifact_is_refused(ws, docker, commands, registry, tmp_path, monkeypatch):
    repository = f"{registry}/artifacts"
    commands("echo wrong >$OUT/made")
    ws.build("--artifacts-to", repository)
    [wrong] = stored_artifacts()
    commands("echo right >$OUT/made")
    ws.build()
    [right] = stored_artifacts().keys() - {wrong}
    docker("pull", f"{repository}:artifact-{wrong}")
    docker("tag", f"{repository}:artifact-{wrong}", f"{repository}:artifact-{right}")
    docker("push", f"{repository}:artifact-{right}")
    docker("rmi", f"{repository}:artifact-{wrong}", f"{repository}:artifact-{right}")

    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "empty"))
    docker.remove_release(ws.tag)
    said = ws.build("--artifacts-from", repository).err
    assert "was made for another stage key" in said and "to compile: tool" in said
    assert docker.shell(ws.tag, "cat /made") == "right"


def test_a_place_that_fails_costs_no_tag(ws, docker, commands, registry):
    commands("true")
    nowhere = "localhost:1/artifacts"
    places = ("--artifacts-from", nowhere, "--artifacts-from", f"{registry}/empty")
    ran = ws.build(*places, "--artifacts-to", nowhere, code=3)
    assert f"warning: no artifact of tool from {nowhere}: cannot pull" in ran.err
    assert f"\n{registry}/empty has no artifact of tool" in ran.err
    assert "cannot push" in ran.about(nowhere) and ws.tag in ran.json["tags"]


@pytest.mark.parametrize(
    "options",
    [("--artifacts-to", "localhost/x:tag"), ("--offline", "--artifacts-from", "localhost/x")],
)
def test_a_place_that_cannot_be_used_is_refused_before_the_build(ws, commands, options):
    commands("true")
    assert "localhost/x" in ws.build(*options, code=2).json["error"]
    assert not ws.has_lock()


def test_a_bundle_carries_artifacts_on_request(ws, built, tmp_path, new_engine, move):
    ws.run("bundle", "r1", "-o", tmp_path / "r1.tar", "--with-artifacts")
    move(new_engine(isolated=True))
    ws.run("bundle", "--load", tmp_path / "r1.tar")
    assert ws.build("--offline").json["identity"] == built


def test_a_bundle_is_refused_without_the_artifacts_that_were_asked_for(ws, commands, tmp_path):
    commands("true")
    said = ws.run("bundle", "r1", "-o", tmp_path / "r1.tar", "--with-artifacts", code=1).err
    assert "no artifact of tool" in said and not (tmp_path / "r1.tar").exists()


def test_gc_keeps_the_most_recent_artifacts_within_its_limit(ws, commands, new_engine, move):
    move(new_engine())
    keys = []
    for number in range(3):
        commands(f"head -c 1M /dev/urandom >$OUT/{number}")
        ws.build()
        keys += stored_artifacts().keys() - keys
    ws.run("gc", "--keep-compiled", "2.5MiB", "--dry-run")
    assert len(stored_artifacts()) == 3
    ws.run("gc", "--keep-compiled", "2.5MiB")
    assert stored_artifacts().keys() == set(keys[1:])
    assert all(file.exists() for file in stored_artifacts().values())


def test_a_compile_is_kept_when_a_later_stage_fails(ws, commands):
    commands(UNREPEATABLE, f"# {ws.name}", build={"outputs": ["missing"]})
    ws.build(code=4)
    assert len(stored_artifacts()) == 1


def test_a_stage_that_gives_more_than_its_layer_has_no_artifact(ws, docker, commands):
    ws.write(
        "images/own/Dockerfile.j2",
        '{% extends "images/Dockerfile.j2" %}\n'
        "{% block layers %}\nCOPY --from=tool.native /extra /extra\n{% endblock %}\n",
    )
    ws.write("images/own/image.yaml", {"cuda_arch": "12.1a"})
    for value in "12":
        commands("echo here >/extra", extends="images/own", env={"A": value})
        ws.build()
        assert docker.shell(ws.tag, "cat /extra") == "here" and not stored_artifacts()
