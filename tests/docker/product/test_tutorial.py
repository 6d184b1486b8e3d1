"""The tutorial, followed from an installed wheel at 80 columns, with a stand-in for vLLM.

With TUTORIAL_OUTPUT set to a file, the test writes there what each command printed.
"""

import os
import re
import subprocess
from pathlib import Path

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support import engines, projects
from support.git import Repo
from support.installed import install
from support.workspace import PROJECT

# The base goes to two engines, so it is small and has no compiler. The tree holds the library.
SETUP = """\
import os, shutil
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Copy(build_ext):
    def build_extension(self, module):
        shutil.copy("library", self.get_ext_fullpath(module.name))

setup(
    name="vllm",
    version=os.environ["VLLM_VERSION_OVERRIDE"],
    packages=["vllm"],
    ext_modules=[Extension("vllm._C", [], py_limited_api=True)],
    cmdclass={"build_ext": Copy},
)
"""
VLLM = {
    "setup.py": SETUP,
    "requirements/cuda.txt": "",
    "vllm/__init__.py": "",
    "vllm/envs.py": "",
    "vllm/model.py": "FIXED = False\n",
    "vllm/config.py": "READY_TIMEOUT = 600\n",
}
BLOCK = re.compile(r"^```(console|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def stand_in_for_the_image(ws):
    """A workspace's own images/vllm comes before the built-in one."""
    ws.run("init", "real", "--vllm", "v0.36.0")
    real = load(Workspace(ws.root), "real").release.sources["vllm"]
    (ws.root / "versions/real.yaml").unlink()
    build = {"with": "vllm", "version": real.build.version}
    image = {
        "base": ws.defaults["base"],
        "jobs": ws.defaults["jobs"],
        "python": projects.PYTHON,
        "sources": {"vllm": {"url": real.url, "build": build}},
        "gates": {"imports": {"args": {"modules": ["vllm"]}}},
    }
    ws.write("images/vllm/image.yaml", image)


def test_the_tutorial_can_be_followed(
    ws, docker, index, wheel, new_engine, nodes, tmp_path, monkeypatch
):
    ws.defaults["base"] = engines.PYTHON_BASE
    library = tmp_path / "library"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=b"int c;", check=True)
    vllm = Repo(tmp_path / "github/vllm-project/vllm")
    vllm.change(VLLM | {"library": library.read_bytes()}, "Release 0.36.0")
    vllm.git("tag", "v0.36.0")
    python = {name: text for name, text in VLLM.items() if name.startswith("vllm/")}
    index.wheel("vllm", "0.36.0", python | {"vllm/_C.abi3.so": library.read_bytes()})
    vllm.pull_request(12345, {"vllm/model.py": "FIXED = True\n"})
    redirect = f'[url "{tmp_path}/github/"]\ninsteadOf = https://github.com/\n'
    Path(os.environ["GIT_CONFIG_GLOBAL"]).write_text(redirect)
    stand_in_for_the_image(ws)
    here, node = new_engine(), nodes[0]  # The tutorial's tags must not land among the user's.
    docker.give(engines.PYTHON_BASE, here)
    monkeypatch.setenv("DOCKER_HOST", here.host)
    (tmp_path / "client").mkdir()
    (tmp_path / "client/cli-plugins").symlink_to(node.home / "client/cli-plugins")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "client"))
    install(wheel, tmp_path / "venv")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    printed = []

    def type_in(command):
        done = subprocess.run(
            ["script", "-qec", f"stty cols 80 rows 24; {command}", "/dev/null"],
            cwd=ws.root,
            env=os.environ | {"TERM": "dumb", "COLUMNS": "80"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        output = re.sub(r"\x1b\[[\d;?]*\w", "", done.stdout)
        assert done.returncode == 0, f"{command}\n{output}"
        printed.append(f"$ {command}\n{output}")
        return output

    type_in(f"docker context create spark-2 --docker host={node.host}")
    for language, text in BLOCK.findall((PROJECT / "docs/tutorial.md").read_text()):
        if language == "yaml":
            name, _, content = text.partition("\n")
            ws.write(name.removeprefix("# "), content)
        for command in re.findall(r"^\$ (.*)", text, re.MULTILINE):
            output = type_in(command)
            assert [line for line in output.splitlines() if len(line) > 80] == []
    if file := os.environ.get("TUTORIAL_OUTPUT"):
        Path(file).write_text("\n".join(printed))

    show = "python -c 'import vllm.config; print(vllm.config.READY_TIMEOUT)'"
    assert [engine.shell("vllm:r1", show) for engine in (here, node)] == ["600", "600"]
    assert "\n3600\n" in "".join(printed) and "nothing to compile" in "".join(printed)
