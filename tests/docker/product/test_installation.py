import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import engines
from support.installed import install
from support.workspace import PROJECT

NO_ROUTE = ["unshare", "--net"]


def test_the_wheel_builds_a_new_workspace_to_a_tag(wheel, tmp_path, docker, real_index, stack):
    imgbuild = install(wheel, tmp_path / "venv")
    empty = tmp_path / "empty"
    empty.mkdir()
    imgbuild("init", "--base", engines.DEBIAN, cwd=empty)
    built = imgbuild("build", "r1", "--json", cwd=empty).json
    stack.callback(docker, "rmi", *built["tags"])
    shown = docker("run", "--rm", "--network=none", "localhost/hello:r1")
    assert shown == "Hello from a patched image."


@pytest.mark.root
def test_the_wheel_knows_r27(wheel, tmp_path, docker, real_index):
    imgbuild = install(wheel, tmp_path / "venv")
    other = tmp_path / "other"
    other.mkdir()

    for command in ("check", "build"):
        said = imgbuild(command, "r27", cwd=other, code=3, before=NO_ROUTE).text
        for unreached in ("voipmonitor/vllm", "voipmonitor/b12x", "local-inference-lab/LMCache"):
            assert f"cannot reach https://github.com/{unreached}" in said
    assert [path.name for path in other.iterdir()] == [".imgbuild"]  # With the debug log.


@pytest.mark.programs("/usr/bin/python3")
def test_an_ordinary_user_works_with_an_installation_from_a_git_url(stack, repo):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o777)
    tracked = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=PROJECT, text=True
    )
    paths = {name: PROJECT / name for name in tracked.splitlines()}
    source = repo("imgbuild", {name: p.read_bytes() for name, p in paths.items() if p.is_file()})
    imgbuild = install(f"git+file://{source.path}", folder / "venv", "/usr/bin/python3")
    home = {
        "HOME": str(folder),
        "IMGBUILD_STORE": "",
        "XDG_DATA_HOME": "",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }
    as_user = {"cwd": folder, "env": home} | ({"user": "nobody"} if os.geteuid() == 0 else {})
    imgbuild("init", **as_user)
    imgbuild("checkout", "r1", "hello", "out", **as_user)
    assert "patched image" in (folder / "out/hello/__main__.py").read_text()
    assert (folder / ".local/share/imgbuild/format").exists()


def test_bash_completes_every_kind_of_word(ws):
    ws.release("mine")

    def complete(*words):
        script = (
            'eval "$(imgbuild completion bash)"; '
            f"COMP_WORDS=(imgbuild {' '.join(words)}); COMP_CWORD={len(words)}"
        )
        command = [
            "bash",
            "-c",
            f'{script}; _imgbuild_completion imgbuild; echo "${{COMPREPLY[@]}}"',
        ]
        return subprocess.check_output(command, cwd=ws.root, text=True).split()

    assert complete("bu") == ["build", "bump", "bundle"]
    assert complete("build", "--of") == ["--offline"]
    assert complete("build", "''") == ["mine", "r27", "sglang-gb10"]


@pytest.mark.parametrize(
    ("lacking", "advice"),
    [
        pytest.param("engine", "Start Docker", marks=pytest.mark.programs("docker")),
        ("docker", "Install Docker Engine"),
    ],
)
def test_doctor_says_how_to_get_what_is_missing(ws, monkeypatch, lacking, advice):
    if lacking == "docker":
        (ws.root / "git").symlink_to(shutil.which("git"))
        monkeypatch.setenv("PATH", str(ws.root))
    ran = ws.run("doctor", "--json", code=3)
    assert advice in ran.about(lacking) and ran.about("git").startswith("ok")


def test_doctor_is_content_with_a_working_engine(ws, docker):
    assert ws.run("doctor", "--json").about("engine").startswith("ok")
