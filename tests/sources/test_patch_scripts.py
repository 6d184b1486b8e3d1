"""No failure of a patch script passes for a patch that does not fit."""

import pytest

from imgbuild.sources.patches import script

HOLDS = {"file": "README", "contains": "hello"}


@pytest.fixture
def scripted(ws, repo):
    app = repo(files={"README": "hello\n", ".gitignore": "*.gen\n", "old/tool": "x\n"})

    def write(name, content, **keys):
        ws.write(f"versions/{name}", content)
        ws.release(sources={"app": app.pin() | {"patches": [{"file": name, **keys}]}})

    return write


@pytest.mark.parametrize(
    "keys", [{"optional": True}, {"present_when": HOLDS}, {"obsolete_when": HOLDS}], ids=str
)
def test_a_script_that_crashes_is_an_error_with_its_output(ws, scripted, keys):
    scripted("fix.py", "print('looking')\nimport no_such_module\n", **keys)
    said = ws.check(code=1).about("app patch fix")
    assert "exited with status 1\nlooking\n" in said
    assert "No module named 'no_such_module'" in said


def test_a_script_that_times_out_is_an_error_with_its_output(ws, scripted, monkeypatch):
    monkeypatch.setattr(script, "TIMEOUT", 2)
    scripted("fix.sh", "echo waiting\nsleep 600\n", optional=True)
    assert "timed out after 2 s\nwaiting" in ws.check(code=1).about("app patch fix")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("true\nsedd -i s/a/b/ README\ntrue\n", "fix.sh:2: the command could not be run"),
        ("true\nsedd README && echo done\ntrue\n", "fix.sh:2: the command could not be run"),
        ("#!/bin/bash -e\nfalse\necho bye >README\n", "exited with status 1"),
        ("kill -KILL $$\n", "got signal 9"),
        ("git init -q lib\necho x >lib/x\n", "leaves a git repository in lib"),
    ],
)
def test_a_shell_script_that_goes_wrong_is_an_error(ws, scripted, content, message):
    scripted("fix.sh", content, present_when=HOLDS)
    assert message in ws.check(code=1).about("app patch fix")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sed -i s/a/b/ gone\necho bye >README\n", "fix.sh:1: the command failed with status 2"),
        ("grep -q hello README || exit 3\necho bye >README\n", "exits with status 3 on a tree"),
        ("mkdir -p cache\necho bye >README\n", "leaves cache/ empty"),
    ],
)
def test_what_a_working_script_loses_is_a_warning(ws, scripted, content, message):
    scripted("fix.sh", content)
    assert message in ws.check().about("app patch fix")


def test_the_tree_has_all_that_a_script_does_to_files(ws, scripted, tmp_path):
    scripted("fix.sh", "echo 1 >made.gen\nrm -f old/tool\nchmod +x README\nln -sf README link\n")
    assert ws.check().about("app patch fix") == "ok: applied"
    out = tmp_path / "out"
    ws.run("checkout", "r1", "app", out)
    assert {p.name for p in out.iterdir()} == {".git", ".gitignore", "README", "link", "made.gen"}
    assert (out / "README").stat().st_mode & 0o100
    assert (out / "link").is_symlink()
