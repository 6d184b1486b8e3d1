"""What imgbuild makes of Docker's programs, where they differ from those that run here."""

import os
import shutil
from shlex import quote

import pytest

pytestmark = pytest.mark.programs("docker")

POLICY = """\
GC Policy rule#0:
 All:            false
 Filters:        {}
 Keep Duration:  48h0m0s
 Max Used Space: 3.346GiB
"""
KINDS = ("type==source.local", "type==exec.cachemount", "type==source.git.checkout")


@pytest.fixture
def answering(ws, monkeypatch):
    """Gives some commands of `docker` another output."""

    def install(answers, status=0):
        end = f">&{2 if status else 1}; exit {status};;\n"
        cases = "".join(f"'{start}'*) echo {quote(text)} {end}" for start, text in answers.items())
        script = f'#!/bin/sh\ncase "$*" in\n{cases}esac\nexec {shutil.which("docker")} "$@"\n'
        ws.write("bin/docker", script).chmod(0o755)
        monkeypatch.setenv("PATH", f"{ws.root}/bin{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    ("version", "commands", "level"),
    [
        ("v0.0.0+unknown", {}, "ok"),
        ("v0.0.0+unknown", {"buildx --help": "bake build create du inspect ls"}, "error"),
        ("v0.12.1", {}, "error"),
    ],
)
def test_a_buildx_without_a_version_is_judged_by_its_commands(
    ws, answering, version, commands, level
):
    answering({"buildx version": f"github.com/docker/buildx {version}"} | commands)
    assert ws.run("doctor", "--json", code=3).about("buildx").startswith(level)


@pytest.mark.parametrize(("joint", "warns"), [(" ", True), (",", False)], ids=["29.6", "28"])
def test_a_collector_that_drops_the_compiler_cache_is_a_warning(
    ws, docker, answering, joint, warns
):
    answering({"buildx inspect": POLICY.format(joint.join(KINDS))})
    said = ws.run("doctor", "--json", code=None).about("compiler cache")
    assert ("has not been used for 48h To keep it" in said) == warns
    assert said.startswith("warn") == warns


@pytest.mark.parametrize(
    "command", [["build"], ["build", "--builder=other"], ["lock"]], ids=" ".join
)
def test_a_missing_buildx_is_named_as_the_cause(ws, docker, answering, command):
    """Debian and Ubuntu package the plugin apart from Docker."""
    ws.release(**({"base": "localhost:1/base:1"} if command == ["lock"] else {}))
    said = "docker: unknown command: docker buildx\n\nRun 'docker --help' for more information"
    answering({"buildx": said}, status=1)
    ran = ws.run(*command, "r1", "--json", code=3)
    assert "docker buildx does not run: docker: unknown command" in ran.text
    assert "with its buildx plugin" in ran.text
