"""Shapes that real projects have, and that need no setting from the user."""

import pytest

from support import projects

WRITES_ITS_LIST = """
[build-system]
requires = ["setuptools"]
build-backend = "backend"
backend-path = ["."]

[project]
name = "flashinfer-jit-cache"
version = "1.0"
dynamic = ["dependencies"]

[tool.setuptools.dynamic]
dependencies = {file = ["written.txt"]}
"""
SHIM = {"flashinfer-jit-cache/pyproject.toml": WRITES_ITS_LIST}
PROVIDER = {
    "flashinfer-jit-cache-provider/pyproject.toml": '[build-system]\nrequires = ["ninja"]\n',
    "flashinfer-jit-cache-provider/setup.py": "import setuptools\nsetuptools.setup(name=name())\n",
}


def problems(ran):
    return [f["detail"] for f in ran.findings if f["level"] != "ok" and f["subject"] != "base"]


@pytest.mark.parametrize("provider", [PROVIDER, {}], ids=["from 0.7", "until 0.6"])
def test_flashinfers_kernels_need_no_setting(ws, app, index, tmp_path, provider):
    index.wheel("ninja", "1.0")
    app(SHIM | provider).release({"build": "flashinfer-jit-cache"})
    assert problems(ws.check()) == []
    ws.run("render", "r1", "-o", tmp_path / "out")
    assert ("ninja" in ws.lock()["python"]["packages"]) == bool(provider)
    assert ("provider" in (tmp_path / "out/inputs/app.json").read_text()) == bool(provider)


def test_a_list_of_requirements_may_be_missing_only_if_the_build_can_write_it(ws, app):
    source = app({"pyproject.toml": WRITES_ITS_LIST})
    assert problems(ws.check()) == [
        "its requirements are computed by its build, so they were not read"
    ]
    plain = WRITES_ITS_LIST.replace('build-backend = "backend"\nbackend-path = ["."]', "")
    source.change({"pyproject.toml": plain})
    source.release()
    assert "app has no file written.txt" in ws.check(code=1).text


def test_a_misspelt_extra_project_is_refused(ws, app):
    app().release({"build": {"with": "wheel", "extra_projects": ["plugn"]}})
    assert "plugn has neither pyproject.toml nor setup.py" in ws.check(code=1).text


@pytest.mark.parametrize(("exclude", "errors"), [(["cubin"], 0), (["six"], 1)])
def test_an_extra_index_for_an_excluded_package_is_not_missed(ws, app, index, exclude, errors):
    index.wheel("six", "1.0")
    index.wheel("cubin", "1.0")
    listed = "six\n--extra-index-url https://example.invalid/whl/\ncubin==1.0\n"
    build = {"with": "wheel", "requirements": ["cuda.txt"]}
    app(projects.PURE | {"cuda.txt": listed}).release({"build": build}, {"exclude": exclude})
    assert len(problems(ws.check(code=errors))) == errors
