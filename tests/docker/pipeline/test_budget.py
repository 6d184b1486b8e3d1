import os
import shutil
from pathlib import Path

import pytest

from imgbuild.engine import resources
from imgbuild.engine.resources import Resources
from imgbuild.pipeline import budget
from imgbuild.recipe.release import Release
from support import engines, projects
from support.workspace import PROJECT

pytestmark = pytest.mark.no_savings

GIB = 1 << 30


@pytest.mark.parametrize(
    ("cores", "free", "asked", "jobs"),
    [
        (20, 110, None, 13),
        (20, 500, None, 16),
        (4, 110, None, 4),
        (20, 3, None, 1),
        (20, 110, 2, 2),
        (2, 8, 99, 16),
    ],
)
def test_the_lowest_limit_sets_the_number_of_jobs(cores, free, asked, jobs):
    release = Release(name="x", base="x", jobs={"max": 16, "memory": "8GiB"})
    assert budget.jobs_that_fit(release, Resources(cores, free * GIB, 128 * GIB, 0), asked) == jobs


def test_a_cgroup_limit_counts(docker, ws):
    script = (PROJECT / "build/lib/host/resources.sh").read_text()
    options = ["--rm", "--network=none", "--cgroupns=host", "--memory=200m", "--entrypoint="]
    _, free, total, _ = map(
        int, docker("run", *options, ws.defaults["base"], "bash", "-c", script).split()
    )
    assert 150 << 20 < free <= total == 200 << 20


def test_a_killed_compile_is_retried_with_half_the_jobs(ws, docker, commands):
    commands(
        f"# {ws.name}",
        "if ((MAX_JOBS > 2)); then sh -c 'kill -9 $$'; fi",
        "echo $MAX_JOBS >$OUT/jobs",
    )
    said = ws.build("--jobs", "8").err
    assert "tool.native ran out of memory" in said
    assert "with 4 jobs" in said
    assert "with 2 jobs" in said
    assert docker.shell(ws.tag, "cat /jobs") == "2"


def test_a_compile_killed_with_one_job_is_an_error(ws, docker, commands):
    commands("sh -c 'kill -9 $$'")
    assert "That was with one job" in ws.build("--jobs", "1", code=3).json["advice"]


def test_too_little_memory_is_refused_up_front_with_nvcc_threads_counted(ws, docker, commands):
    commands("true", build={"env": {"NVCC_THREADS": "4"}}, jobs={"memory": "1T"})
    assert "one compiler may need 4096.0 GiB" in ws.build(code=3).json["error"]
    assert not list(ws.root.glob(".imgbuild/r1/logs/*-build.log"))
    ws.build("--ignore-resources")


def test_a_serving_container_is_named_without_being_stopped(
    ws, docker, commands, monkeypatch, stack
):
    """No Spark is here to be filled, so the figures and the container's GPU are made up."""
    server = docker(
        "run", "--detach", "--rm", "--network=none", ws.defaults["base"], "sleep", "600"
    )
    stack.callback(docker, "rm", "--force", server)
    real = resources.Engine.containers

    def containers(engine, *filters, **options):
        found = real(engine, *filters, **options)
        return [
            c | {"HostConfig": {"DeviceRequests": [{}]}, "Name": "/glm"}
            for c in found
            if c["Id"] == server
        ]

    monkeypatch.setattr(resources.Engine, "containers", containers)
    monkeypatch.setattr(
        resources, "measure", lambda *_: Resources(20, 11 * GIB, 121 * GIB, 900 * GIB)
    )
    commands("true")
    said = ws.build(code=3).json["error"]
    assert "11.0 GiB of 121.0 GiB of memory is free while glm holds the GPU" in said
    assert docker("inspect", "--format={{.State.Running}}", server) == "true"


def test_a_source_with_no_artifact_is_announced_and_gets_its_budget(
    ws, docker, commands, new_engine
):
    ws.defaults |= {"base": engines.SHELL_BASE, "gates": projects.NO_GATES}
    commands("sleep 2")
    assert "3 jobs" in ws.build("--jobs", "3").err
    commands("sleep 2", env={"A": "1"})
    assert "job" not in ws.build("--jobs", "3").err

    # The store knows of the last build but has no artifact, and this engine has none of it.
    shutil.rmtree(Path(os.environ["IMGBUILD_STORE"], "artifacts"))
    other = new_engine()
    docker.give(ws.defaults["base"], other)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", other.host)
        said = ws.build("--jobs", "2").err
    assert "to compile: tool" in said and "2 jobs" in said


def test_compiling_stages_take_turns(ws, docker, repo):
    clock = {
        "with": "commands",
        "run": [
            "date +%s%N >>$OUT/$(cat README)",
            "sleep 1",
            "date +%s%N >>$OUT/$(cat README)",
            f"# {ws.name}",
        ],
    }
    ws.release(sources={name: repo(name).pin() | {"build": clock} for name in ("one", "two")})
    ws.build()
    first, second = sorted(docker.shell(ws.tag, f"cat /{name}").split() for name in ("one", "two"))
    assert first[1] < second[0]
