"""Mods and scripts run in the base as their authors run them, and only when their inputs change."""

import re
import shutil

import pytest

from support import engines
from support.index import wheel
from support.projects import BASE_SITE as SITE
from support.workspace import PROJECT

TILES = "--- a/tiles.py\n+++ b/tiles.py\n@@ -1 +1 @@\n-block = 64\n+block = {}\n"


@pytest.fixture
def add_patch(ws, docker):
    """Makes the base from an image and this machine's `patch`, which the suite's base lacks."""

    def make(image):
        shutil.copy(
            shutil.which("patch"),
            ws.write("tool/Dockerfile", f"FROM {image}\nCOPY patch /usr/bin/\n").parent,
        )
        ws.defaults["base"] = f"{ws.name}:with-patch"
        docker("buildx", "build", f"--tag={ws.defaults['base']}", ws.root / "tool")

    return make


@pytest.fixture
def overlay(ws, base):
    base(wheel("server", "1.0", {"server/__init__.py": "", "server/tiles.py": "block = 64\n"}))
    return lambda *patches, **keys: ws.release(
        overlay={"packages": {"server": {"patches": list(patches)}}}, **keys
    )


def test_the_example_of_five_mods_builds_as_it_is(ws, docker, add_patch, elsewhere):
    shutil.copytree(PROJECT / "examples/mods", ws.root, dirs_exist_ok=True)
    base = f"{ws.name}:base"
    docker("buildx", "build", f"--tag={base}", f"--build-arg=BASE={engines.BASE}", ws.root / "base")
    add_patch(base)
    ws.release(extends="versions/mods")
    built = ws.build()
    assert [f for f in ws.check().findings if f["level"] != "ok"] == []
    said = docker.shell(ws.tag, "cd /opt/site/engine; grep -h = *.py; ls -1 . memory /srv")
    assert [line for line in said.splitlines() if line not in ("", "__pycache__")] == [
        *("TILE = 64", "STAGES = 2", "TIMEOUT_SECONDS = 3600", "MAX_TOKENS = 4096"),
        *(".:", "__init__.py", "kernels.py", "limits.py", "memory"),
        *("/srv:", "chat.jinja", "memory:", "__init__.py", "unified.py"),
    ]
    assert elsewhere().build("--offline", "--locked").json["identity"] == built.json["identity"]


def test_a_script_in_the_package_borrows_the_files_beside_it(ws, overlay, add_patch):
    add_patch(ws.defaults["base"])
    ws.write("versions/p/tiles.patch", TILES.format(8))
    ws.write("versions/p/fix.sh", "patch --forward -p1 <tiles.patch || echo skipped")
    overlay("p/fix.sh")
    assert ws.checkout("server") == {"__init__.py": "", "tiles.py": "block = 8\n"}

    overlay(ws.edits("first", ("tiles.py", "64", "32")), "p/fix.sh")
    assert "drifted: the script changed nothing" in ws.check(code=1).about("server patch fix")
    ws.write("versions/p/fix.sh", "touch new.py; patch --forward -p1 <tiles.patch || echo skipped")
    assert f"hunks for {SITE}/server/tiles.py did not fit" in ws.check(code=1).about(
        "server patch fix"
    )


def test_only_what_follows_an_edit_runs_again(ws, overlay):
    def runs():
        return sorted({*re.findall(r"run (\w+) in the base", ws.run("lock", "r1").err)})

    ws.write("versions/value", "1")
    ws.write("versions/p/value", "1")
    ws.write("versions/p/a.sh", "touch a")
    ws.write("versions/p/b.sh", 'cp "$(dirname "$0")/value" b')
    ws.write("versions/p/c.sh", "cp /opt/val* c")
    ws.write("versions/p/later.diff", TILES.format(8))
    ws.write("versions/p/d.sh", "touch d")
    overlay("p/a.sh", "p/b.sh", "p/c.sh", "p/later.diff", "p/d.sh", files={"/opt/value": "value"})
    assert runs() == ["a", "b", "c", "d"]
    ws.write("versions/p/later.diff", TILES.format(16))
    assert runs() == ["d"]
    ws.write("versions/value", "2")
    assert runs() == ["c", "d"]
    ws.write("versions/p/value", "3")
    assert runs() == ["b", "c", "d"]
    assert {"b": "3", "c": "2"}.items() <= ws.checkout("server").items()


def test_a_script_cannot_change_what_files_adds(ws, overlay):
    ws.write("versions/value", "1")
    ws.write("versions/fix.sh", "touch made; sed -i s/1/2/ /opt/value")
    overlay("fix.sh", files={"/opt/value": "value"})
    assert "'files' puts it there" in ws.check(code=1).about("server script fix")


def test_files_that_a_script_does_not_read_are_not_in_its_way(ws, docker, overlay):
    ws.write("versions/value", "1")
    ws.write("versions/fix.sh", "[ -d /srv/app ] || install -d -o nobody /srv/app; touch made")
    overlay("fix.sh", files={"/srv/app/value": "value"})
    ws.build()
    assert docker.shell(ws.tag, "stat -c %U /srv/app; cat /srv/app/value") == "nobody\n1"


def test_a_script_sees_the_bases_version_of_a_file_that_files_replaces(ws, overlay):
    ws.write("versions/value", "ours")
    ws.write("versions/fix.sh", "cp /etc/debian_version saved")
    overlay("fix.sh", files={"/etc/debian_version": "value"})
    assert ws.checkout("server")["saved"].startswith("12")
