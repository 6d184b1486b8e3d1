import io
import json
import shutil
import tarfile

import pytest

from imgbuild.store.bundle import write_bundle
from support import engines, projects
from support.workspace import Workspace


def test_diff_shows_every_kind_of_change(ws, app, index):
    index.wheel("dep", "1.0")
    source = app()
    ws.run("lock", "r1")
    for name in ("yaml", "lock.json"):
        shutil.copy(ws.root / f"versions/r1.{name}", ws.root / f"versions/r0.{name}")
    source.change({"app/new.py": ""}, "Add a model")
    source.pull_request(3, {"three": "3"})
    changes = {"merge": [{"pr": 3}], "patches": [ws.edits("fix", ("app/model.py", "1", "2"))]}
    source.release(
        changes, {"packages": ["dep"]}, cuda_arch="9.0a", env={"A": "1"}, entrypoint=["vllm"]
    )

    said = ws.run("diff", "r0", "r1", "--files").out
    for line in (
        "arch: 12.1a -> 9.0a",
        "merge app refs/pull/3/head: added",
        "patch app fix: added",
        "python dep: added (1.0)",
    ):
        assert line in said
    for line in (
        "env A: added (1)",
        'entrypoint: added (["vllm"])',
        "app gains 1 commit:",
        "Add a model",
        "A app/app/new.py",
    ):
        assert line in said
    assert ws.run("diff", "versions/r0.lock.json", "r0").out == "No differences.\n"


def test_images_are_compared_with_or_without_a_lock(ws, docker, app):
    ws.defaults["base"] = engines.PYTHON_BASE
    source = app()
    source.pull_request(1, {"one": "1"})
    source.release({"merge": [{"pr": 1}]})
    first = f"{ws.tag}-{ws.build().json['identity'][:12]}"
    source.release({"merge": [{"pr": 1}], "patches": [ws.edits("fix", ("app/model.py", "1", "2"))]})
    ws.build()

    found = ws.run("diff", first, ws.tag, "--files", "--json").json
    assert [change["subject"] for change in found["changes"]] == ["patch app fix", "tree app"]
    assert "/opt/venv/lib/python3.11/site-packages/app/model.py" in [
        file["subject"] for file in found["files"]
    ]
    said = ws.run("diff", ws.defaults["base"], ws.tag).out
    assert "python app: added (1.0)" in said and "apt " not in said


def test_status_says_whether_an_image_contains_a_commit(ws, docker, app):
    source = app()
    inside, merged = source.head, source.pull_request(1, {"one": "1"})
    source.pull_request(2, {"two": "2"})
    outside = source.pull_request(3, {"three": "3"})
    source.change({"two": "2"}, "Squash 2")
    source.release({"merge": [{"pr": 1}]})
    ws.build()

    answers = {
        what: ws.run("status", "r1", "--contains", what, code=None).code
        for what in (inside, merged[:8], outside, "#1", "app#2", "#3")
    }
    assert list(answers.values()) == [0, 0, 1, 0, 0, 1]


@pytest.fixture
def bundle(ws, app, index, tmp_path, monkeypatch):
    """A bundle of a release whose remote and index are gone, and an empty place to load it into."""
    index.wheel("setuptools", "99")  # Nothing is built, so a small one will do.
    source = app()
    source.pull_request(1, {"one": "1"})
    source.release({"merge": [{"pr": 1}], "patches": [ws.edits("fix", ("app/model.py", "1", "2"))]})
    ws.write("gates/mine.py", "def check(image): ...\n")
    ws.run("bundle", "r1", "-o", tmp_path / "r1.tar")
    shutil.rmtree(source.path)
    index.files.clear()
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "empty-store"))
    return tmp_path / "r1.tar", Workspace(tmp_path / "elsewhere")


def held(elsewhere):
    store = elsewhere.root.parent / "empty-store"
    return [*elsewhere.root.iterdir(), *store.glob("files/*"), *store.glob("git/objects/pack/*")]


def test_a_bundle_carries_a_release_into_an_empty_store(bundle):
    path, elsewhere = bundle
    elsewhere.run("bundle", "--load", path)
    elsewhere.run("check", "r1", "--offline", "--locked")
    assert elsewhere.checkout() == projects.PURE | {"one": "1", "app/model.py": "x = 2\n"}
    assert (elsewhere.root / "gates/mine.py").exists()


def test_loading_a_bundle_overwrites_no_file(bundle):
    path, elsewhere = bundle
    elsewhere.write("versions/r1.yaml", "mine")
    assert "other content" in elsewhere.run("bundle", "--load", path, code=1).err
    assert elsewhere.read("versions/r1.yaml") == "mine"


def test_a_damaged_or_cut_off_bundle_is_refused_whole(bundle):
    path, elsewhere = bundle
    data = path.read_bytes()
    with tarfile.open(path) as archive:
        members = archive.getmembers()
    flipped = [data[: m.offset_data] + b"~" + data[m.offset_data + 1 :] for m in members]
    cut = [data[:place] for m in members[1:] for place in (m.offset, m.offset_data + 1)]
    for damaged in [*flipped, *cut, data.replace(b'"release": "r1"', b'"release": "r2"', 1)]:
        path.write_bytes(damaged)
        assert "is damaged" in elsewhere.run("bundle", "--load", path, code=1).err
        assert held(elsewhere) == []


@pytest.mark.parametrize("name", ["../outside", "link/outside", ".git/hooks/pre-commit"])
def test_a_bundle_writes_nothing_outside_the_workspace(ws, tmp_path, name):
    (ws.root / "link").symlink_to(tmp_path)
    write_bundle(tmp_path / "b.tar", {}, {f"workspace/{name}": ws.write("content", "x")})
    assert "would be outside" in ws.run("bundle", "--load", tmp_path / "b.tar", code=1).err
    assert not (ws.root / name).exists()


def test_a_bundle_of_a_newer_format_is_refused_by_name(ws, tmp_path):
    manifest = json.dumps({"format": 2}).encode()
    with tarfile.open(tmp_path / "b.tar", "w") as archive:
        (member := tarfile.TarInfo("bundle.json")).size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    assert "has bundle format 2" in ws.run("bundle", "--load", tmp_path / "b.tar", code=2).err
