"""No failure of a patch script passes for a patch that does not fit."""

import sys

import pytest

from imgbuild.inputs.patches import confine, script, script_run
from support import projects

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
    monkeypatch.setattr(script_run, "TIMEOUT", 2)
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
        ("sed -i s/a/b/ gone\necho bye >README\n", "fix.sh:1: the command failed with status 2"),
        ("echo bye >README\ncat gone | cat\n", "fix.sh:2: the command failed with status 1"),
        ("f() {\n cat gone | cat\n}\nf\necho bye >README\n", "fix.sh:2: the command failed"),
        ("grep x gone | cat\necho bye >README\n", "fix.sh:1: the command failed with status 2"),
        ("mkdir -p cache\necho bye >README\n", "leaves cache/ empty"),
    ],
)
def test_a_shell_script_that_goes_wrong_is_an_error(ws, scripted, content, message):
    scripted("fix.sh", content, present_when=HOLDS)
    assert message in ws.check(code=1).about("app patch fix")


def test_a_failure_that_a_script_expects_is_no_error(ws, scripted):
    script = """
        set -u
        grep -q hello README || exit 3
        if cat gone | grep -q x; then exit 4; fi
        if [ -n "$(grep absent README)" ]; then exit 5; fi
        grep -l absent README | xargs -r rm
        grep absent README | while read -r line; do echo "$line"; done
        yes | head -1 | cat
        { cat gone || true; } | cat
        cmp -s README old/tool | true
        test -f gone && rm gone
        echo bye >README
        """
    scripted("fix.sh", script)
    assert ws.check().about("app patch fix") == "ok: applied"


def test_watching_a_script_does_not_change_what_it_does(ws, scripted):
    script = """
        IFS=,
        true a b && echo "$_" >README
        [[ ab =~ a(.) ]] && echo "${BASH_REMATCH[1]}" >>README
        true | false || echo "$? ${PIPESTATUS[*]}" >>README
        """
    scripted("fix.sh", script)
    assert ws.checkout()["README"] == "b\nb\n1 0,1\n"


# This machine's Python has both yaml and click. The script writes only to a file of the tree.
FINDS = """\
import importlib.util, os, pathlib, site, sysconfig
assert not importlib.util.find_spec("click") and not importlib.util.find_spec("imgbuild")
assert site.getsitepackages()[0] == sysconfig.get_path("purelib") == os.getcwd()
path = pathlib.Path(importlib.util.find_spec("yaml").origin)
assert path.is_relative_to(os.getcwd())
import yaml
path.write_text("x = 2")
"""


@pytest.mark.parametrize(
    ("top", "command"),
    [("", None), ("src/", "python3"), ("python/", sys.executable)],
    ids=["py", "sh", "by path"],
)
def test_a_script_finds_the_trees_package_and_none_of_this_machines(ws, repo, top, command):
    app = repo(files={f"{top}yaml/__init__.py": "x = 1"})
    ws.write("versions/fix.py", FINDS)
    ws.write("versions/fix.sh", '! python -I -c "import click" || exit\n"$1" "${0%sh}py"\n')
    patch = {"file": "fix.sh", "args": [command]} if command else "fix.py"
    ws.release(sources={"app": app.pin() | {"patches": [patch]}})
    assert ws.checkout() == {f"{top}yaml/__init__.py": "x = 2"}


def test_a_script_finds_the_wheel_that_it_patches(ws, index):
    index.wheel("yaml", "1.0")
    ws.write("versions/fix.py", FINDS)
    ws.release(python=projects.PYTHON | {"packages": ["yaml"], "patches": {"yaml": ["fix.py"]}})
    assert ws.checkout("python/yaml") == {"yaml/__init__.py": "x = 2"}


@pytest.mark.skipif(not confine.landlock_version(), reason="the kernel has no Landlock")
@pytest.mark.parametrize("command", ["sed -i s/1/2/", "echo 2 >>", "rm"])
def test_a_script_cannot_change_this_machines_files(ws, scripted, tmp_path, monkeypatch, command):
    monkeypatch.setattr(script, "ALSO_WRITABLE", ())  # The test's own files are in those folders.
    theirs = tmp_path / "theirs.py"
    theirs.write_text("1")
    scripted("fix.sh", f"mv old/tool tool\n{command} {theirs}\n")
    assert "Permission denied" in ws.check(code=1).about("app patch fix")
    assert theirs.read_text() == "1"


def test_the_tree_has_all_that_a_script_does_to_files(ws, scripted, tmp_path):
    scripted("fix.sh", "echo 1 >made.gen\nrm -f old/tool\nchmod +x README\nln -sf README link\n")
    assert ws.check().about("app patch fix") == "ok: applied"
    out = tmp_path / "out"
    ws.run("checkout", "r1", "app", out)
    assert {p.name for p in out.iterdir()} == {".git", ".gitignore", "README", "link", "made.gen"}
    assert (out / "README").stat().st_mode & 0o100
    assert (out / "link").is_symlink()
