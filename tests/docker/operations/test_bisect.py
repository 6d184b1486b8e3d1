"""Finding the change that fails, among commits, merges, patches, packages and settings."""

import math
import random

import pytest

from imgbuild.operations.bisect import search
from support import engines, projects

BROKEN = f"grep -rq BROKEN {projects.SITE} --include=*.py"
GATES = projects.NO_GATES | {"sane": {"probe": "command", "args": {"run": f"! {BROKEN}"}}}


def project(name):
    pyproject = projects.PYPROJECT.replace('"app"', f'"{name}"')
    return {
        "pyproject.toml": pyproject,
        **{f"{name}/{m}.py": "" for m in ("__init__", "a", "b", "c", "log")},
    }


@pytest.fixture
def pair(ws, docker, index, repo):
    """Two sources, and a function that writes a release of their present heads."""
    ws.defaults["base"] = engines.PYTHON_BASE
    repos = {name: repo(name, project(name)) for name in ("one", "two")}

    def release(name, one=None, packages=(), **keys):
        build = {"with": "wheel", "not_native": ["/{package}/**"]}
        sources = {key: made.pin() | {"build": build} for key, made in repos.items()}
        sources["one"] |= one or {}
        python = projects.PYTHON | {"packages": list(packages)}
        ws.release(name, sources=sources, python=python, gates=GATES, **keys)
        ws.run("lock", name)

    release.one, release.two = repos.values()
    return release


def bisect(ws, *arguments):
    ran = ws.run("bisect", *(arguments or ("r1", "r2")), "--gate", "sane", "--json")
    assert len(ran.json["steps"]) <= math.log2(ran.json["changes"]) + 3
    return ran


def test_one_bad_commit_is_found_among_200_in_two_sources_after_a_kill(ws, docker, pair):
    pair("r1")
    ws.build()
    heads = []
    for number in range(200):
        made, name = (pair.one, "one") if number % 2 else (pair.two, "two")
        made.change(
            {f"{name}/log.py": f"n = {number}\n"}
            | ({f"{name}/a.py": "# BROKEN\n"} if number == 74 else {})
        )
        heads.append(made.head)
    pair("r2")
    before = (
        [path.read_bytes() for path in sorted(ws.root.glob("versions/*"))],
        docker.tags(ws.name),
    )

    log = ws.root / "tested"
    command = f'echo >>{log}; ! docker run --rm --network=none "$IMGBUILD_IMAGE" {BROKEN}'
    first = ws.start("bisect", "r1", "r2", "--run", command)
    said = ""
    while "step 5: up to" not in said:
        said += (line := first.stderr.readline())
        assert line, said
    first.kill()
    ws.finish(first)
    assert "200 changes: both ends, then at most 8 steps with at most 0 compiles" in said

    ran = ws.run("bisect", "r1", "r2", "--run", command, "--json")
    assert "resuming after 4 steps" in ran.err and ".native: done" not in ran.err
    assert ran.json["culprit"] == {
        "kind": "commit",
        "owner": "two",
        "name": heads[74],
        "detail": "change",
    }
    assert len(log.read_text()) <= math.log2(200) + 3
    assert before == (
        [path.read_bytes() for path in sorted(ws.root.glob("versions/*"))],
        docker.tags(ws.name),
    )


@pytest.mark.parametrize(("kind", "name"), [("merge", "#2"), ("patch", "c"), ("package", "lib-b")])
def test_a_bad_change_of_each_kind_is_found_among_the_others(ws, pair, index, kind, name):
    def text(one):
        return "# BROKEN\n" if one == name else f"# {one}\n"

    for package in ("lib-a", "lib-b"):
        index.wheel(package, "1.0")
    pair("r1", packages=["lib-a", "lib-b"])
    for package in ("lib-a", "lib-b"):
        index.wheel(package, "2.0", {f"{package[-1]}.py": text(package)})
    pair.one.change({"one/log.py": "n = 1\n", "one/c.py": "# old\n"})
    for number, file in ((1, "a"), (2, "b")):
        pair.one.pull_request(number, {f"one/{file}.py": text(f"#{number}")})
    changes = {
        "merge": [{"pr": 1}, {"pr": 2}],
        "patches": [ws.edits("c", ("one/c.py", "# old\n", text("c")))],
    }
    pair("r2", one=changes, packages=["lib-a", "lib-b>=2"], env={"A": 1})
    culprit = bisect(ws).json["culprit"]
    assert (culprit["kind"], culprit["name"]) == (kind, name)


def test_commits_that_do_not_build_are_skipped(ws, pair):
    pair("r1")
    working = project("one")["pyproject.toml"]
    pair.one.change({"one/log.py": "n = 1\n"})
    first = pair.one.change({"pyproject.toml": "not toml"})
    second = pair.one.change({"one/a.py": "# BROKEN\n"})
    third = pair.one.change({"pyproject.toml": working})
    pair.one.change({"one/log.py": "n = 2\n"})
    pair("r2")
    result = ws.run("bisect", "r1", "r2", "--gate", "sane", "--json").json
    assert result["culprit"] is None
    assert [one["name"] for one in result["suspects"]] == [first, second, third]


def test_an_earlier_lock_is_an_end_even_if_its_patch_no_longer_fits(ws, pair):
    pair.one.change({"one/c.py": "# old\n"})
    old = ws.edits("old", ("one/c.py", "# old", "# patched"))
    pair("r1", one={"patches": [old]})
    ws.write("before.json", ws.read("versions/r1.lock.json"))
    pair.one.change({"one/c.py": "# rewritten\n"})
    bad = pair.one.change({"one/a.py": "# BROKEN\n"})
    pair.one.change({"one/log.py": "n = 1\n"})
    pair("r2")
    assert bisect(ws, "before.json", "r2").json["culprit"]["name"] == bad

    ws.edits("old", ("one/c.py", "# old", "# other"))
    assert (
        "no longer matches that lock"
        in ws.run("bisect", "before.json", "r2", "--run=true", code=2).err
    )


def test_both_ends_are_confirmed_first(ws, docker):
    for name, env in {"r1": {}, "r2": {"A": 1}}.items():
        ws.release(name, env=env)
        ws.run("lock", name)
    assert "the bad end is good" in ws.run("bisect", "r1", "r2", "--run=true", code=1).err
    assert "the good end is bad" in ws.run("bisect", "r1", "r2", "--run=false", code=1).err
    assert "cannot be tested" in ws.run("bisect", "r1", "r2", "--run=exit 125", code=1).err
    assert "nothing to bisect" in ws.run("bisect", "r1", "r1", "--run=true", code=2).err


@pytest.mark.parametrize("seed", range(50))
def test_the_search_keeps_to_the_cost_that_it_announces(seed):
    chance = random.Random(seed)
    compiles = [chance.random() < 0.1 for _ in range(chance.randint(1, 300))]
    culprit = chance.randint(1, len(compiles))
    verdicts = {0: "good", len(compiles): "bad"}
    while (point := search.next_point(verdicts, compiles)) is not None:
        verdicts[point] = "bad" if point >= culprit else "good"
    assert search.bounds(verdicts) == (culprit - 1, culprit)
    assert len(verdicts) <= math.log2(len(compiles)) + 3
    compiled = {sum(compiles[:point]) for point in verdicts} - {0, sum(compiles)}
    assert len(compiled) <= search.most_compiles(compiles)
