"""The releases that `try` and `bisect` build say all that the original says."""

import pytest

from imgbuild.engine.client import Engine
from imgbuild.inputs.resolver import resolve
from imgbuild.operations.bisect.changes import Differences
from imgbuild.operations.bisect.sides import TRIAL, side_of
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import load
from imgbuild.recipe.variation import data_of, varied
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import projects


def task_of(recipe):
    return Task(recipe, Store(), Engine())


def errors(recipe, data):
    findings = resolve(task_of(varied(recipe, data, TRIAL)).origins, None).findings
    return [finding.detail for finding in findings if finding.level == "error"]


@pytest.mark.parametrize("name", ["r1", "r27", "sglang-gb10"])
def test_a_setting_that_equals_its_default_is_kept(ws, name):
    source = {"url": "app", "ref": "main", "cmake": {"files": ["CMakeLists.txt"]}}
    source["build"] = {"with": "wheel", "subdir": "python", "requirements": [], "rust": False}
    ws.release(sources={"app": source}, python=projects.PYTHON)
    recipe = load(Workspace(ws.root), name)
    copy = varied(recipe, data_of(recipe.release), TRIAL).release
    assert copy.model_dump(exclude_unset=True) == recipe.release.model_dump(exclude_unset=True)


def test_each_step_of_a_bisection_has_what_either_end_accepts(ws, index, app):
    index.wheel("setuptools-rust", "1.0")
    made = app(projects.PURE | {"pyproject.toml": projects.requiring(to_build=["setuptools-rust"])})
    source = made.pin() | {"build": {"with": "wheel", "rust": False}}
    ws.release("r1", sources={"app": source}, python=projects.PYTHON)
    spare = made.pin() | {"patches": [ws.edits("fix", ("pyproject.toml", '"app"', '"app" '))]}
    keys = {"python": projects.PYTHON, "accept": {"unused-source": ["spare"]}, "env": {"A": "1"}}
    ws.release("r2", sources={"app": source, "spare": spare}, **keys)
    good, bad = (load(Workspace(ws.root), name) for name in ("r1", "r2"))
    sides = (side_of(task_of(good), None, bad), side_of(task_of(bad), None, good))
    differences = Differences(*sides, task_of(bad).origins.remotes)
    changes = differences.all()
    assert [change.name for change in changes] == ["sources.spare", "env.A"]
    draft = differences.start()
    for change in changes:
        change.apply(draft)
        assert errors(bad, draft.data) == []


def test_a_variation_may_lack_a_package_that_the_release_names(ws, index):
    index.wheel("lib", "1.0")
    python = projects.PYTHON | {"packages": ["lib"], "overrides": ["lib==1.0"], "prefer": ["lib"]}
    ws.release(python=python, jit={"caches": ["/cache"], "inputs": ["lib"]})
    recipe = load(Workspace(ws.root), "r1")
    data = data_of(recipe.release)
    data["python"]["packages"] = []
    assert errors(recipe, data) == []
