"""Which changes to a release end its JIT caches."""

import re

import pytest

from support import projects


@pytest.fixture
def key(ws, repo, index, tmp_path_factory):
    """The key of a release with one change."""
    for name in ("torch", "helper"):
        for version in ("1.0", "2.0"):
            index.wheel(name, version)
    kernels = repo("kernels", {"kernel.cu": "1"}).pin()
    template = '{% extends "images/Dockerfile.j2" %}{% block layers %}COPY own.h /\n{% endblock %}'
    ws.write("images/mine/Dockerfile.j2", template)
    ws.write("images/mine/image.yaml", ws.defaults)

    def of(change="", **jit):
        def value(name, usual="1"):
            return "2" if change == name else usual

        ws.write("versions/file.h", value("file"))
        ws.write("own.h", value("template"))
        patches = [ws.edits("fix", ("kernel.cu", "1", "2"))] if change == "patch" else []
        build = {"with": "commands", "run": [f"echo {value('build')} >$OUT/tile.h"]}
        packages = [f"{name}=={value(name)}.0" for name in ("torch", "helper")]
        ws.release(
            extends="images/mine",
            sources={"kernels": kernels | {"patches": patches, "build": build}},
            python=projects.PYTHON | {"packages": packages},
            files={"/opt/file.h": "file.h"},
            env={"NVCC_APPEND_FLAGS": f"-O{value('flags')}", "LOG": value("log")},
            labels={"team": value("label")},
            jit={"caches": ["/cache"], **jit},
        )
        folder = tmp_path_factory.mktemp("rendered")
        ws.run("render", "r1", "-o", folder)
        return re.search(r"imgbuild.jit.key=(\w+)", (folder / "Dockerfile").read_text())[1]

    return of


def test_the_key_follows_all_that_a_kernel_could_be_compiled_from(key):
    changes = ("", "patch", "build", "helper", "file", "template", "flags")
    keys = [key(change, inputs=["torch"]) for change in changes]
    assert len(set(keys)) == len(changes)
    assert key("log") == key("label") == keys[0]


def test_what_is_ignored_keeps_the_key_unless_it_is_an_input(key):
    jit = {"ignore": ["*"], "inputs": ["helper"]}
    first = key(**jit)
    assert key("patch", **jit) == first
    assert first not in (key("helper", **jit), key("torch", **jit))


def test_a_name_to_ignore_must_match(ws, repo):
    ws.release(jit={"caches": ["/cache"], "ignore": ["kernls"]}, sources={"kernels": repo().pin()})
    assert "Did you mean 'kernels'?" in ws.check(code=2).about("release")
