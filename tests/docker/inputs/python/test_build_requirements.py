"""A build's requirements are its own, but for what its output may link against."""

import pytest

from support import projects
from support.index import sdist, wheel

HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
PROJECT = '[project]\nname = "app"\nversion = "1.0"\ndependencies = ["runtime"]\n'


def versions(pins, group="build"):
    return {name: pin["version"] for name, pin in pins.items() if group in pin["groups"]}


@pytest.fixture
def sources(ws, repo, index):
    """Locks a release with a source for each list of build requirements."""
    for version in ("1.0", "2.0"):
        index.wheel("tool", version)
        index.wheel("torch", version)
        index.wheel("arrow", version, {"arrow/libarrow.so.1": version})

    def lock(*packages, python=None, code=0, **to_build):
        pins = {}
        for name, requirements in to_build.items():
            pyproject = projects.requiring(to_build=requirements).replace('"app"', f'"{name}"')
            pins[name] = repo(name, {"pyproject.toml": pyproject}).pin() | {"build": "wheel"}
        python = projects.PYTHON | {"packages": list(packages)} | (python or {})
        ws.release(sources=pins, python=python)
        ran = ws.run("lock", "r1", code=code)
        return ran.text if code else ws.lock()["python"]

    return lock


@pytest.mark.parametrize("in_image", ["tool>=2", "tool"])
def test_a_build_neither_conflicts_with_the_image_nor_holds_it_back(sources, in_image):
    locked = sources(in_image, old=["tool==1.0"])
    assert versions(locked["packages"], "run") == {"tool": "2.0"}
    assert versions(locked["builds"]["old"]["packages"])["tool"] == "1.0"


def test_builds_that_agree_share_one_toolchain(sources):
    locked = sources("tool<2", one=["tool"], two=["tool", "torch"])
    assert "builds" not in locked
    assert locked["packages"]["tool"]["groups"] == ["build", "run"]


def test_two_builds_may_need_different_versions(sources, index):
    index.wheel("plugin", "1.0", requires=["tool>=2"])
    locked = sources("torch", new=["plugin", "torch"], old=["tool<2", "torch"])
    assert versions(locked["packages"])["tool"] == "2.0"
    assert versions(locked["builds"]["old"]["packages"]) == {"tool": "1.0"}
    assert locked["builds"]["old"]["without"] == ["plugin"]


def test_a_conflict_among_indirect_requirements_is_none_either(sources, index):
    index.wheel("plugin", "1.0", requires=["tool<2"])
    locked = sources("tool==2.0", old=["plugin"])
    assert versions(locked["builds"]["old"]["packages"])["tool"] == "1.0"


def test_build_packages_may_differ_from_the_images(sources):
    locked = sources("tool==2.0", python={"build_packages": ["tool==1.0"]}, app=[])
    assert versions(locked["builds"]["app"]["packages"])["tool"] == "1.0"


def test_a_source_distribution_has_its_own_too(sources, index):
    files = {"pyproject.toml": projects.requiring(to_build=["tool<2"]).replace('"app"', '"raw"')}
    index.add(sdist("raw", "1.0", files))
    locked = sources("raw", "tool>=2")
    assert versions(locked["builds"]["sdist.raw"]["packages"])["tool"] == "1.0"


@pytest.mark.parametrize("name", ["torch", "arrow"])
def test_what_may_be_linked_has_one_version(sources, index, name):
    index.wheel("plugin", "1.0", requires=[f"{name}<2"])
    for source, requirement in {"direct": f"{name}<2", "indirect": "plugin"}.items():
        locked = sources(name, **{source: [requirement]})
        assert "builds" not in locked
        assert versions(locked["packages"], "run") == {name: "1.0"}
    assert f"contradicts {name}<2" in sources(f"{name}==2.0", clashing=[f"{name}<2"], code=1)


def test_a_build_keeps_its_own_version_until_it_is_updated(ws, sources, index):
    sources("tool>=2", old=["tool<2"])
    index.wheel("tool", "1.5")
    index.wheel("six", "1.0")
    ws.write("versions/r1.yaml", ws.read("versions/r1.yaml").replace("- tool", "- six\n  - tool"))
    assert "tool" not in ws.run("lock", "r1").out
    assert "python tool for old: 1.0 -> 1.5" in ws.run("lock", "r1", "--update", "tool").out


def test_requirements_that_change_places_are_locked_again(ws, sources):
    sources(one=["tool==2.0"], two=["tool==1.0"])
    release = ws.read("versions/r1.yaml")
    ws.write("versions/r1.yaml", release.replace("  one:", "  x:").replace("  two:", "  one:"))
    ws.run("lock", "r1")
    assert list(ws.lock()["python"]["builds"]) == ["one"]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ('[tool.hatch.build.hooks.custom]\ndependencies = ["helper"]', {"helper"}),
        ('[tool.hatch.build.targets.wheel.hooks.x]\ndependencies = ["helper"]', {"helper"}),
        ('[tool.hatch.build.targets.wheel]\ndependencies = ["helper"]', {"helper"}),
        ("[tool.hatch.build.hooks.custom]\nrequire-runtime-dependencies = true", {"runtime"}),
        ('[tool.hatch.build.targets.sdist.hooks.x]\ndependencies = ["helper"]', set()),
        ('[tool.hatch.build.hooks.x]\nenable-by-default = false\ndependencies = ["helper"]', set()),
    ],
)
def test_the_requirements_of_hatch_hooks_are_locked(ws, app, index, settings, wanted):
    for name in ("hatchling", "helper", "runtime"):
        index.wheel(name, "1.0")
    app({"pyproject.toml": HATCH + PROJECT + settings})
    ws.run("lock", "r1")
    assert versions(ws.lock()["python"]["packages"]).keys() == {"hatchling", *wanted}


def test_each_build_runs_with_its_own_packages(ws, docker, repo, index):
    for version in ("1.0", "2.0"):
        index.wheel("tool", version)
    index.wheel("plugin", "1.0")
    setup = """
import importlib.util, setuptools, tool
has_plugin = bool(importlib.util.find_spec("plugin"))
open("NAME.py", "w").write(f"print({tool.VERSION}, {has_plugin})")
setuptools.setup(py_modules=["NAME"])
"""

    def files(name, *to_build):
        pyproject = projects.requiring(to_build=to_build).replace('"app"', f'"{name}"')
        return {"pyproject.toml": pyproject, "setup.py": setup.replace("NAME", name)}

    index.add(sdist("raw", "1.0", files("raw", "tool<2")))
    trees = {"new": files("new", "tool", "plugin"), "old": files("old", "tool==1.0")}
    pins = {name: repo(name, tree).pin() | {"build": "wheel"} for name, tree in trees.items()}
    ws.release(sources=pins, python=projects.PYTHON | {"packages": ["tool>=2", "raw"]})
    ws.build()
    said = docker.shell(ws.tag, "python -c 'import new, old, raw, tool; print(tool.VERSION)'")
    assert said.splitlines() == ["2.0 True", "1.0 False", "1.0 False", "2.0"]
    assert "pkg:pypi/tool@1.0" in ws.read(".imgbuild/r1/sbom.cdx.json")


def test_an_overlay_is_not_built_against_another_torch_than_its_base_has(ws, base, app, index):
    base(wheel("torch", "1.0"))
    index.wheel("torch", "2.0")
    source = app(projects.PURE | {"pyproject.toml": projects.requiring(to_build=["torch>=2"])})
    source.release(overlay={})
    assert "against torch 2.0, and the base has 1.0" in ws.check(code=1).text
    source.release(overlay={}, python={"overrides": ["torch"]})
    ws.check()
