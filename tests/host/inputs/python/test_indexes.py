"""Further indexes, and indexes that throttle."""

import re
import shlex
import subprocess
import sys

import pytest

from support import projects
from support.index import Index, wheel
from support.workspace import PROJECT


@pytest.fixture
def extra(index, stack):
    """Like PyTorch's: its own torch, and an old copy of a package that torch requires."""
    index.wheel("top", "1.0", requires=["torch"])
    index.wheel("torch", "3.0")
    index.wheel("six", "1.0")
    index.wheel("six", "2.0")
    made = Index(stack)
    made.wheel("torch", "2.0", requires=["six"])
    made.wheel("six", "1.0")
    return made


def using(ws, *indexes, wanted=("top",), **keys):
    python = projects.PYTHON | {"packages": list(wanted), "indexes": list(indexes)}
    ws.release(python=python, **keys)


def versions(ws):
    packages = ws.lock()["python"]["packages"]
    return {name: pin["version"] for name, pin in packages.items() if "run" in pin["groups"]}


def test_an_old_copy_is_reported_unless_the_release_wants_that_version(ws, extra):
    extra.password = "s3cret"
    url = extra.url.replace("//", "//user:s3cret@") + "/"
    using(ws, {"url": url}, wanted=["top", "torch<3"])
    checked = ws.check()
    assert f"1.0 comes from {extra.url}; another index has 2.0" in checked.about("python six")
    assert checked.about("python torch") == ""
    assert "another index has 2.0" in ws.run("lock", "r1").text


def test_an_old_copy_that_does_not_fit_points_to_the_index(ws, extra):
    using(ws, {"url": extra.url}, wanted=["six>=2"])
    assert "'packages' in 'python.indexes'" in ws.check(code=1).about("python six")


@pytest.mark.parametrize("speaks_json", [True, False])
def test_a_limited_index_serves_only_its_packages(ws, index, extra, speaks_json, tmp_path):
    extra.speaks_json = speaks_json
    extra.password = "s3cret"
    using(ws, {"url": extra.url.replace("//", "//user:s3cret@"), "packages": ["Torch"]})
    assert "warning: python" not in ws.run("fetch", "r1").text
    assert versions(ws) == {"top": "1.0", "torch": "2.0", "six": "2.0"}
    assert extra.asked == {"torch"} and "torch" not in index.asked
    [page] = (tmp_path / "store").rglob("index.html")
    assert "s3cret" not in page.read_text()
    ws.run("check", "r1", "--locked", "--offline")


def test_limiting_an_index_outdates_the_lock(ws, extra):
    using(ws, {"url": extra.url})
    ws.run("lock", "r1")
    using(ws, {"url": extra.url, "packages": ["torch"]})
    ws.run("check", "r1", "--locked", code=1)
    ws.run("lock", "r1", "--update", "python")
    assert versions(ws)["six"] == "2.0"


def test_as_of_holds_on_a_limited_index_which_outranks_an_earlier_one(ws, index, extra):
    extra.wheel("torch", "2.1", uploaded="2026-10-01")
    using(ws, {"url": index.url}, {"url": extra.url, "packages": ["torch"]}, as_of="2026-09-07")
    ws.run("lock", "r1")
    assert versions(ws)["torch"] == "2.0"
    using(ws, {"url": extra.url, "packages": ["torch"], "as_of": False}, as_of="2026-09-08")
    ws.run("lock", "r1")
    assert versions(ws)["torch"] == "2.1"


def test_uv_settings_that_outrank_a_limited_index_are_refused(ws, index, extra, monkeypatch):
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    using(ws, {"url": extra.url, "packages": ["torch"]})
    assert f"torch would come from {index.url}" in ws.check(code=1).about("python")


def test_a_limited_index_may_be_a_folder(ws, extra):
    name, content = wheel("torch", "1.5")
    ws.write(f"simple/torch/{name}", content)
    ws.write("simple/torch/index.html", f'<a href="{name}">{name}</a>')
    using(ws, {"url": (ws.root / "simple").as_uri(), "packages": ["torch"]})
    ws.run("fetch", "r1")
    assert versions(ws)["torch"] == "1.5"


def test_mistakes_in_the_packages_of_an_index_are_named(ws, extra):
    using(ws, {"url": extra.url, "packages": ["top"]})
    assert "no versions of top" in ws.check(code=1).about("python top")
    using(ws, {"url": extra.url, "packages": ["tourch"]})
    assert "nothing requires tourch" in ws.check(code=2).about("python")
    using(ws, {"url": extra.url, "packages": []})
    assert "at least 1 item" in ws.check(code=2).text
    using(ws, *[{"url": f"{extra.url}{end}", "packages": ["torch"]} for end in ("", "2")])
    assert "torch is in the 'packages' of two indexes" in ws.check(code=2).text


def test_the_fetch_stage_asks_a_limited_index_only_for_its_packages(ws, index, extra):
    using(ws, {"url": extra.url, "packages": ["torch"]})
    ws.run("render", "r1", "-o", ws.root / "rendered")
    dockerfile = ws.read("rendered/Dockerfile")
    assert 'ARG PIP_EXTRA_INDEX_URL=""' in dockerfile
    arguments = shlex.split(re.findall(r"download.py /list /out(.*)", dockerfile)[-1])
    listing = ws.root / "rendered/inputs/python.run-wheels"
    command = [
        sys.executable,
        PROJECT / "fetch/lib/download.py",
        listing,
        ws.root / "out",
        *arguments,
    ]
    extra.throttled = {"files": 1}
    subprocess.run(command, env={"PIP_INDEX_URL": index.url}, check=True)
    got = {path.name.removesuffix("-py3-none-any.whl") for path in ws.root.glob("out/*/*")}
    assert got == {"top-1.0", "torch-2.0", "six-2.0"}
    assert extra.asked == {"torch"}


@pytest.mark.parametrize(("kind", "first"), [("simple", 2), ("files", 3)])
def test_an_index_that_throttles_is_waited_for(ws, index, extra, waits, kind, first):
    using(ws, wanted=["six"])
    if kind == "files":
        ws.run("lock", "r1")
    index.throttled = {kind: 1000}
    assert "is throttling requests" in ws.run("fetch", "r1", code=3).text
    assert waits == [first, 4, 8, 16, 32]
    index.throttled = {kind: 2}
    ws.run("fetch", "r1")
