import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from support import projects
from support.servers import serve


def wanting(ws, *packages, **keys):
    ws.release(python=projects.PYTHON | {"packages": list(packages)}, **keys)


def errors(ran):
    return {f["subject"]: f["detail"] for f in ran.findings if f["level"] == "error"}


@pytest.mark.parametrize(
    ("bound", "also"), [("<2", ["shared==2.0"]), ("<2", ["new"]), (">=3", []), ("-gone", [])]
)
def test_a_conflict_that_five_packages_share_is_one_error(ws, index, bound, also):
    names = [f"user-{letter}" for letter in "abcde"]
    for version in ("1.0", "2.0"):
        index.wheel("shared", version)
        index.wheel("new", version, requires=["shared>=2"])
        index.wheel("middle", version, requires=[f"shared{bound}"])
        for name in names:
            index.wheel(name, version, requires=["middle" if name < "user-c" else f"shared{bound}"])
    wanting(ws, *names, *also, "absent")
    ran = ws.check(code=1)
    cause = "python shared-gone" if bound == "-gone" else "python shared"
    assert [f["subject"] for f in ran.findings if f["level"] == "error"].count(cause) == 1
    assert errors(ran).keys() == {cause, "python absent"}
    assert [name for name in names if name not in errors(ran)[cause]] == []
    assert len(errors(ran)[cause]) < 1500


def test_a_conflict_between_ranges_with_gaps_names_its_package(ws, index):
    for version in ("1.0", "2.0", "3.0", "4.0"):
        index.wheel("shared", version)
        index.wheel("user", version, requires=["shared>=2,!=3.0"])
    wanting(ws, "user!=2.0", "shared<2")
    said = errors(ws.check(code=1))
    assert said.keys() == {"python shared"}
    assert "Asked for: user!=2.0" in said["python shared"]


def test_a_day_before_the_installer_existed_can_be_locked(ws, index):
    index.wheel("uv", "0.5.0", uploaded="2024-11-07")
    index.wheel("dep", "1.0", uploaded="2025-01-01")
    index.wheel("dep", "2.0", uploaded="2025-02-01")
    wanting(ws, "dep", as_of="2025-01-15")
    ws.run("lock", "r1")
    packages = ws.lock()["python"]["packages"]
    assert packages["dep"]["version"] == "1.0"
    assert packages["uv"]["version"] != "0.5.0"


def test_a_silent_index_is_asked_once(ws, stack, monkeypatch):
    asked = []
    over = threading.Event()

    class Silent(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            over.wait()

    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{stack.enter_context(serve(Silent))}/simple")
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "1")
    stack.callback(over.set)
    wanting(ws)
    assert "timed out" in ws.check(code=3).about("python")
    assert asked == ["/simple/uv/"]


def test_a_silent_download_is_tried_once(ws, index, monkeypatch):
    name = index.wheel("dep", "1.0")
    wanting(ws, "dep")
    ws.run("lock", "r1")
    monkeypatch.setenv("IMGBUILD_STORE", str(ws.root.parent / "empty"))
    monkeypatch.setenv("IMGBUILD_NETWORK_TIMEOUT", "3")
    index.mishaps[name] = ["silence"] * 5
    assert f"{name}: timed out after 3 s" in ws.run("fetch", "r1", code=3).err
    assert len(index.mishaps[name]) == 4


@pytest.mark.parametrize("variable", ["IMGBUILD_STORE", "UV_CACHE_DIR"])
@pytest.mark.root
def test_a_full_disk_is_named_while_locking(ws, index, tmp_path, stack, monkeypatch, variable):
    small = tmp_path / "small"
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", small], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", small], check=True)
    monkeypatch.setenv(variable, str(small / "data"))
    # uv caches a wheel's metadata, and the store a small wheel whole.
    unused = [f"p{number}; extra == 'x'" for number in range(15_000)]
    index.wheel("big", "1.0", {"big.bin": os.urandom(300_000)}, requires=unused)
    wanting(ws, "big")
    said = ws.run("lock", "r1", code=3).err
    assert re.search(f"the disk of (the store )?{small}/\\S+ is full", said)


@pytest.mark.no_savings
def test_a_base_whose_platform_was_never_checked_is_not_called_ok(ws):
    ws.release()
    assert "platform was not checked" in ws.run("lock", "r1").err
    assert ws.check().about("base").startswith("warning: its platform was not checked")


def test_a_missing_git_is_named_for_a_local_source(ws, repo):
    ws.release(sources={"app": repo().pin()})
    ran = ws.finish(ws.start("check", "r1", env=os.environ | {"PATH": str(ws.root)}))
    assert ran.code == 3 and "git is not installed" in ran.text
