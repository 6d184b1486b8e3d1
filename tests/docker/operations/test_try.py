"""Variations of a release, which leave the release as it is."""

import subprocess

import pytest

from scripts.lib.repository import ENVIRONMENT
from support import projects

SHOW = f"cd {projects.SITE}/app; cat model.py; ls *.py"


@pytest.fixture
def source(ws, docker, app):
    made = app(
        projects.NATIVE | {".gitignore": "ignored.py\n", "app/old.py": "", "app/p.py": "p = 0\n"}
    )
    made.pull_request(5, {"app/merged.py": ""})
    patches = [ws.edits("fix", ("app/p.py", "0", "1"))]
    made.release(projects.SPLIT | {"merge": [{"pr": 5}], "patches": patches})
    ws.build()
    return made


def state(ws, docker):
    files = [
        ws.read(name)
        for name in ("versions/r1.yaml", "versions/r1.lock.json", ".imgbuild/r1/receipt.json")
    ]
    return files, docker.inspect(ws.tag)["Id"], docker.tags(ws.name) - {"r1-try"}


def test_a_working_tree_is_built_as_it_stands(ws, docker, source):
    before = state(ws, docker)
    (source.path / "app/model.py").write_text("x = 'edited'\n")
    assert "uncommitted changes" in ws.check().about("app")
    tried = ws.run("try", "r1", "--source", f"app={source.path}", "--json")
    assert "nothing to compile" in tried.err and tried.json["image"] == f"{ws.tag}-try"
    assert docker.layers(tried.json["image"])[:-2] == docker.layers(ws.tag)[:-2]

    source.change({"app/old.py": None})
    for name in ("untracked.py", "ignored.py"):
        (source.path / "app" / name).touch()
    status = source.git("status", "--porcelain")
    image = ws.run("try", "r1", "--source", f"app={source.path}", "--json").json["image"]
    said = docker.shell(image, f"{SHOW}; cat p.py").split("\n")
    assert said == [
        "x = 'edited'",
        "__init__.py",
        "merged.py",
        "model.py",
        "p.py",
        "untracked.py",
        "p = 1",
    ]
    assert state(ws, docker) == before and source.git("status", "--porcelain") == status
    assert "nothing has changed" in ws.build().err


def test_a_trial_is_labelled_with_what_it_leaves_out(ws, docker, source):
    before = state(ws, docker)
    image = ws.run("try", "r1", "--without", "#5", "--without", "fix", "--json").json["image"]
    assert "merged.py" not in (said := docker.shell(image, f"{SHOW}; cat p.py")) and "p = 0" in said
    assert (
        docker.inspect(image)["Config"]["Labels"]["imgbuild.trial"]
        == "without app#5; without app:fix"
    )
    assert state(ws, docker) == before


def test_patches_of_one_name_are_told_apart_by_their_paths(ws, docker, app):
    made = app(projects.NATIVE | {"app/p.py": "p = 0\nq = 0\n"})
    patches = [ws.edits(f"{name}/fix", ("app/p.py", f"{name} = 0", f"{name} = 1")) for name in "pq"]
    # A file that is listed twice is one patch, as it is for `drop`.
    made.release(projects.SPLIT | {"patches": [*patches, patches[0]]})
    refusal = ws.run("try", "r1", "--without=fix", code=2).err
    assert refusal.count("p/fix.yaml") == 1
    assert "app:versions/patches/p/fix.yaml or app:versions/patches/q/fix.yaml" in refusal
    image = ws.run("try", "r1", "--without=app:p/fix", "--json").json["image"]
    assert docker.shell(image, f"cat {projects.SITE}/app/p.py") == "p = 0\nq = 1"


def test_merges_of_one_name_are_not_both_left_out(ws, docker, app):
    merges = [{"pr": 5}, {"pr": 5, "url": "http://127.0.0.1:1/fork.git"}]
    app(projects.NATIVE).release(projects.SPLIT | {"merge": merges})
    assert "has 2 merges 'app#5'" in ws.run("try", "r1", "--without=#5", code=2).err


@pytest.mark.smoke
def test_a_trial_can_never_be_promoted(ws, docker):
    ws.release()
    ws.build()
    before = state(ws, docker)
    unchanged = ws.run("try", "r1", "--json").json["image"]
    assert "can never be promoted" in ws.run("verify", unchanged, "--promote", code=1).err
    assert state(ws, docker) == before


def test_a_checkout_is_taken_with_only_its_own_edits(ws, docker, source, tmp_path):
    ws.run("checkout", "r1", "app", tmp_path / "work")
    (tmp_path / "work/app/model.py").write_text("x = 3\n")
    image = ws.run(
        "try", "r1", f"--source=app={tmp_path / 'work'}", "--without=fix", "--json"
    ).json["image"]
    said = docker.shell(image, f"{SHOW}; cat p.py")
    assert "x = 3" in said and "merged.py" in said and "p = 0" in said


def test_an_edit_inside_a_submodule_is_taken(ws, docker, repo, tmp_path):
    inner = repo("inner", {"value": "1"})
    outer = repo("outer")
    outer.submodules["sub"] = (inner.url, inner.head)
    outer.commit("Add a submodule")
    ws.release(
        sources={
            "tool": outer.pin() | {"build": {"with": "commands", "run": ["cp sub/value $OUT"]}}
        }
    )
    clone = ["git", "-c", "protocol.file.allow=always", "clone", "--quiet", outer.url]
    subprocess.run([*clone, "--recursive", tmp_path / "full"], env=ENVIRONMENT, check=True)
    subprocess.run([*clone, tmp_path / "bare"], env=ENVIRONMENT, check=True)
    (tmp_path / "full/sub/value").write_text("2")
    for folder, value in {"full": "2", "bare": "1"}.items():
        image = ws.run("try", "r1", f"--source=tool={tmp_path / folder}", "--json").json["image"]
        assert docker.shell(image, "cat /value") == value
    assert not ws.has_lock()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--source=ap=."], "Did you mean 'app'?"),
        (["--source=app"], "expected NAME=DIR"),
        (["--source=app=versions"], "is not the top of a git working tree"),
        (["--without=fx"], "has no patch or merge 'fx'"),
    ],
)
def test_a_variation_that_names_nothing_is_refused(ws, app, options, message):
    app()
    assert message in ws.run("try", "r1", *options, code=2).err
