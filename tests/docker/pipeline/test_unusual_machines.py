"""Bases that print at start, paths with punctuation, and homes that cannot be written."""

import pytest

from support import projects
from support.index import wheel
from support.workspace import Workspace

NOISY = {
    "hello.py": "import atexit\nprint('welcome')\natexit.register(print, 'goodbye')\n",
    "hello.pth": "import hello, os; os.write(1, b'no newline')\n",
}


def test_a_base_whose_python_prints_is_built_on_from_paths_with_punctuation(
    ws, docker, base, index, repo, tmp_path, monkeypatch
):
    base(wheel("server", "1.0", {"server/__init__.py": "block = 64\n"}), wheel("noisy", "1", NOISY))
    index.wheel("extra", "1.0", requires=["server"])
    tool = repo("tool").pin() | {"build": {"with": "commands", "run": ["cp README $OUT/tool"]}}
    odd = tmp_path / 'a,b "c"=d'
    for variable in ("IMGBUILD_STORE", "TMPDIR"):
        (odd / variable).mkdir(parents=True)
        monkeypatch.setenv(variable, str(odd / variable))
    there = Workspace(odd / "workspace", **ws.defaults)
    there.write("versions/patches/edit.sh", "sed -i s/64/32/ __init__.py\n")
    there.release(
        overlay={"packages": {"server": {"patches": ["patches/edit.sh"]}}},
        python=projects.PYTHON | {"packages": ["extra"]},
        sources={"tool": tool},
    )
    there.build()
    code = "import extra, server; print('block', server.block)"
    assert "block 32" in docker.shell(ws.tag, f'python3 -c "{code}"')


def test_a_container_that_cannot_start_shows_the_cause(ws, docker):
    ws.release(overlay={"python": "/no/python", "packages": {"server": {"patches": []}}})
    said = ws.check(code=None).about("server")
    assert "/no/python" in said
    assert "--help" not in said


@pytest.fixture
def no_home(tmp_path, monkeypatch):
    """A home that not even root can write to."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)


def test_packages_are_locked_without_a_home(ws, index, no_home, monkeypatch):
    monkeypatch.delenv("UV_CACHE_DIR")
    index.wheel("dep", "1.0")
    ws.release(python=projects.PYTHON | {"packages": ["dep"]})
    ws.run("lock", "r1")
    assert ws.lock()["python"]["packages"]["dep"]["version"] == "1.0"


def test_a_build_whose_buildx_cannot_keep_its_state_says_what_to_set(
    ws, docker, no_home, tmp_path, monkeypatch
):
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path / "file/buildx"))
    ws.release()
    assert "can write to in BUILDX_CONFIG" in ws.build(code=3).text
    monkeypatch.setenv("BUILDX_CONFIG", str(tmp_path / "buildx"))
    ws.build()


def test_an_account_with_no_home_at_all_needs_only_a_store(ws, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    ws.release()
    ws.check()
    monkeypatch.delenv("IMGBUILD_STORE")
    assert "IMGBUILD_STORE" in ws.run("check", "r1", code=3).text
