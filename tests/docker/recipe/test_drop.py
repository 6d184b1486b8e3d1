"""`{drop: X}` in any list, and what leaves with a source or dependency."""

import pytest

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace

PIN = {"url": "https://localhost/a", "commit": "1" * 40}


def extended(ws, parent, child):
    ws.release("r0", **parent)
    ws.release(extends="versions/r0", **child)
    return load(Workspace(ws.root), "r1").release


@pytest.mark.parametrize(
    ("inherited", "written", "result"),
    [
        (["a", "b"], [{"drop": "a"}], ("b",)),
        (["a", "b"], [{"drop": "a"}, "c"], ("b", "c")),
        (["a", "b"], ["c"], ("c",)),
        (["a", "b"], [{"keep": "all"}, "c"], ("a", "b", "c")),
        (None, [{"keep": "all"}, "c"], ("c",)),
        (
            ["torch==2.13", "torchvision"],
            [{"drop": "torch"}, "torch<3"],
            ("torchvision", "torch<3"),
        ),
        (["a[x]>=1", "a[y]"], [{"drop": "a[y]"}], ("a[x]>=1",)),
    ],
)
def test_a_list_with_a_drop_edits_the_inherited_one(ws, inherited, written, result):
    parent = {"python": {"version": "3.12", "packages": inherited}}
    assert extended(ws, parent, {"python": {"packages": written}}).python.packages == result


@pytest.mark.parametrize("drop", [7, {"pr": 7}])
def test_a_mapping_is_dropped_by_a_value(ws, drop):
    parent = {"sources": {"app": PIN | {"merge": [{"pr": 7}, {"pr": 8}]}}}
    release = extended(ws, parent, {"sources": {"app": {"merge": [{"drop": drop}]}}})
    assert [merge.pr for merge in release.sources["app"].merge] == [8]


def test_a_drop_reaches_a_builders_default_through_several_files(ws):
    def hiding(*entries):
        return {"sources": {"app": {"build": {"not_native": list(entries)}}}}

    build = {"with": "vllm", "not_native": [{"keep": "all"}, {"drop": "/docs/"}, "/a/", "/b/"]}
    parent = {"sources": {"app": PIN | {"build": build}}, "python": {"version": "3.12"}}
    hidden = extended(ws, parent, hiding({"drop": "/tests/"}, {"drop": "/a/"})).builds["app"]
    assert {"/docs/", "/tests/", "/a/", "/b/", "/rust/"} & {*hidden.not_native} == {"/b/", "/rust/"}

    ws.release(extends="versions/r0", **hiding({"drop": "/test/"}))
    assert "has no '/test/' to drop" in ws.run("check", "r1", code=2).err


def test_drop_edits_only_the_gate_arguments_that_are_inherited(ws):
    parent = {"gates": {"imports": {"args": {"modules": ["a", "b"]}}}}
    child = {"gates": {"imports": {"args": {"modules": [{"drop": "a"}], "data": [{"drop": "x"}]}}}}
    arguments = extended(ws, parent, child).gates["imports"].args
    assert arguments == {"modules": ["b"], "data": [{"drop": "x"}]}


@pytest.mark.parametrize(
    ("inherited", "drop", "message"),
    [
        (["numpy"], "nunpy", "Did you mean 'numpy'?"),
        (None, "numpy", "the inherited list has no 'numpy' to drop"),
        (["a[x]", "a[y]"], "a", "could be the entry at"),
        (["a"], ["a"], "'drop' takes one entry"),
    ],
)
def test_a_drop_that_names_no_one_entry_is_an_error(ws, inherited, drop, message):
    ws.release("r0", python={"version": "3.12", "packages": inherited})
    ws.release(extends="versions/r0", python={"packages": [{"drop": drop}]})
    assert message in ws.run("check", "r1", code=2).err


def test_a_gate_leaves_with_its_source(ws):
    ws.release(extends="versions/r27", sources={"lmcache": None})
    gates = load(Workspace(ws.root), "r1").gates
    assert [name for name in gates if name.startswith(("lmcache", "b12x"))] == [
        "b12x-imports",
        "b12x-roce",
    ]


@pytest.fixture
def with_dep(ws, repo):
    """Writes a release whose gate and output need the dependency `extra`, declared or not."""
    extra, app = repo("extra"), repo("app")

    def release(*, declared, name="extra"):
        clone = f"FetchContent_Declare(extra GIT_REPOSITORY {extra.url} GIT_TAG {extra.head})\n"
        clone += "FetchContent_MakeAvailable(extra)\n"
        app.change({"CMakeLists.txt": f"include(FetchContent)\n{clone if declared else ''}"})
        build = {"with": "commands", "run": ["cp README $OUT"]}
        build["outputs"] = ["README", {"path": "extra.txt", "dep": name}]
        source = {"cmake": {}, "deps": {"extra": {"optional": True}}, "build": build}
        gate = {"source": f"app/{name}", "probe": "command", "args": {"run": "false"}}
        ws.release(sources={"app": app.pin() | source}, gates={"extra": gate})
        return app

    return release


def test_checks_leave_with_their_dependency(ws, docker, with_dep):
    with_dep(declared=True)
    assert "does not produce extra.txt" in ws.build(code=4).json["error"]
    ws.write("versions/r1.yaml", ws.read("versions/r1.yaml").replace("extra.txt", "README"))
    assert ws.build(code=1).gates["extra"]["state"] == "fail"

    with_dep(declared=False)
    assert ws.check().about("app/extra") == ""
    assert "extra" not in ws.build().gates


def test_a_misspelt_dependency_takes_no_gate_or_output_away(ws, with_dep):
    with_dep(declared=True, name="extar")
    said = ws.check(code=2).about("release")
    assert said.count("'app/extar' is not a source or dependency of the release Did you mean") == 2
