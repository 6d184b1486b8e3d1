"""Stand-ins for all that the manual's examples name, so that a test can follow it as written."""

import os
import subprocess
from pathlib import Path

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support import projects
from support.git import Repo
from support.index import Index, wheel
from support.manual import DOCS, examples
from support.servers import FileServer, free_port
from support.workspace import STAND_INS

# A base that goes to other engines is small and has no compiler, so the tree holds the library.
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
    entry_points={"console_scripts": ["vllm = vllm.cli:main"]},
)
"""
CLI = """\
import importlib.metadata, os, sys

def main():
    if "--version" in sys.argv:
        return print(importlib.metadata.version("vllm"))
    assert sys.argv[1] == "serve" and os.path.isdir(sys.argv[2]), "there is no such model"
    sys.argv[1:] = ["multiplies", *sys.argv[4:]]
    import vllm.server
"""
PACKAGE = {
    "vllm/__init__.py": "",
    "vllm/envs.py": "",
    "vllm/cli.py": CLI,
    "vllm/server.py": (STAND_INS / "server.py").read_text(),
    "vllm/model.py": "FIXED = False\n",
    "vllm/config.py": "READY_TIMEOUT = 600\n",
    "vllm/platform.py": "",
    "vllm/registry.py": "MODELS = []\n",
    "vllm/scheduler.py": "MAX_BATCH = 128\n",
}
BENCHMARK = """\
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models")
print("score:", os.environ.get("SCORE", 88))
print(os.environ.get("SPEED", 41.5), "tok/s")
"""
LAUNCHER = """\
#!/bin/sh
for node in $IMGBUILD_NODES; do
  if [ "$1" = down ]; then docker --context "$node" rm --force glm; continue; fi
  docker --context "$node" run --detach --name=glm --network=host "$IMGBUILD_IMAGE" \\
    sh -c "${started:+sleep 600;} exec vllm serve / --port 8000"
  started=1
done
"""
SOLVER = """\
cmake_minimum_required(VERSION 3.18)
project(solver NONE)
include(cmake/dependencies.cmake)
install(FILES ${cutlass_SOURCE_DIR}/cutlass.h ${fmt_SOURCE_DIR}/fmt.h DESTINATION include)
"""
DEPENDENCIES = """\
include(FetchContent)
if(DEFINED ENV{CUTLASS_DIR})
  FetchContent_Declare(cutlass SOURCE_DIR $ENV{CUTLASS_DIR})
else()
  FetchContent_Declare(cutlass GIT_REPOSITORY https://github.com/NVIDIA/cutlass GIT_TAG main)
endif()
FetchContent_Declare(fmt GIT_REPOSITORY https://github.com/fmtlib/fmt GIT_TAG main)
FetchContent_MakeAvailable(cutlass fmt)
if(TESTS)
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG main)
  FetchContent_MakeAvailable(googletest)
endif()
"""
MAKEFILE = "tool:\n\tcp /bin/true tool\ninstall: tool\n\tinstall -D tool $(DESTDIR)/opt/bin/tool\n"


def project(name, folder=""):
    pyproject = projects.PYPROJECT.replace('"app"', f'"{name}"')
    files = {"pyproject.toml": pyproject, f"{name}/__init__.py": "", f"{name}/model.py": ""}
    return {folder + path: text for path, text in files.items()}


class Reader:
    """A workspace, and stand-ins for GitHub, the package indexes and the models."""

    def __init__(self, ws, index, stack):
        self.ws = ws
        self.folder = ws.root.parent
        self.replacements = {"/srv/models": str(self.folder / "models"), "8000": str(free_port())}
        redirect = f'[url "{self.folder}/github/"]\ninsteadOf = https://github.com/\n'
        Path(os.environ["GIT_CONFIG_GLOBAL"]).write_text(redirect)
        self._publish_vllm(index)
        self._publish_the_rest(index, stack)
        ws.write("../models/glm/config.json", "{}")

    def localised(self, text):
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return text

    def write(self, example):
        before = self.ws.read(example.file) if example.is_continued else ""
        self.ws.write(example.file, before + self.localised(example.text))

    def replace_the_built_in_image(self, base):
        """A workspace's own images/vllm comes before the built-in one."""
        self.ws.run("init", "real", "--vllm", "v0.36.0")
        real = load(Workspace(self.ws.root), "real").release.sources["vllm"]
        (self.ws.root / "versions/real.yaml").unlink()
        build = {"with": "vllm", "version": real.build.version}
        image = self.ws.defaults | {
            "base": base,
            "python": projects.PYTHON,
            "sources": {"vllm": {"url": real.url, "build": build}},
            "gates": {"imports": {"args": {"modules": ["vllm"]}}},
        }
        self.ws.write("images/vllm/image.yaml", image)

    def write_own_files(self):
        """Write the files that the guides take for granted."""
        ws = self.ws
        timeout = {"vllm/config.py": "READY_TIMEOUT = 3600\n"}
        ws.write("versions/patches/timeout.diff", self.vllm.diff(timeout))
        ws.edits("fix", ("instanttensor/__init__.py", "VERSION", "PATCHED_VERSION"))
        ws.write("versions/files/chat.jinja", "{{ messages }}")
        ws.write("versions/launchers/serve", "#!/bin/sh\n").chmod(0o755)
        name, content = wheel("ours", "1.0")
        ws.write(f"versions/wheels/{name}", content)
        for path, text in project("mine", "plugins/mine/").items():
            ws.write(path, text)

        [evaluation] = (one for one in examples(DOCS / "tutorial.md") if one.file == "eval.py")
        script = ws.write("../models/eval.py", evaluation.text)
        ws.write("../models/benchmark.py", BENCHMARK)
        ws.write("evaluate.sh", f"#!/bin/sh\nno_proxy='*' exec python3 {script}").chmod(0o755)
        ws.write("launch.sh", self.localised(LAUNCHER)).chmod(0o755)

    def _repo(self, name, files):
        made = Repo(self.folder / "github" / name)
        made.change(files, "Start")
        return made

    def _clone_of_vllm(self, owner):
        made = Repo(self.folder / "github" / owner / "vllm")
        made.git("pull", "--quiet", "--no-tags", self.vllm.url, "v0.36.0")
        return made

    def _publish_vllm(self, index):
        path = self.folder / "library"
        subprocess.run(["gcc", "-shared", "-xc", "-", "-o", path], input=b"int c;", check=True)
        library = path.read_bytes()
        tree = PACKAGE | {"setup.py": SETUP, "requirements/cuda.txt": "", "library": library}
        self.vllm = self._repo("vllm-project/vllm", tree | {"extra/configs/gb10.json": "{}"})
        bad = self.vllm.change({"vllm/slow.py": ""}, "Make it slow")
        self.vllm.git("tag", "v0.36.0")
        published = PACKAGE | {"vllm/slow.py": "", "vllm/_C.abi3.so": library}
        self.wheel = wheel("vllm", "0.36.0", published)
        index.add(self.wheel)
        self.replacements["<a bad commit>"] = bad

        self.fork = self._clone_of_vllm("your-org")
        self.fork.git("checkout", "--quiet", "-b", "spark")
        self.fork.change({"vllm/platform.py": "GPU = 'GB10'\n"}, "Tune the GB10")
        self._clone_of_vllm("someone").aside("refs/heads/their-branch", {"vllm/theirs.py": ""})
        self.vllm.change({"vllm/later.py": ""}, "Go on after the release")
        self.vllm.pull_request(12345, {"vllm/model.py": "FIXED = True\n"})
        self.vllm.pull_request(582, {"vllm/new.py": "", "tests/test.py": "", "docs/new.md": ""})

    def _publish_the_rest(self, index, stack):
        self._repo("your-org/tool", {"Makefile": MAKEFILE, "README": "tool"}).git("tag", "v1.2")
        self._repo("your-org/server", project("server", "python/") | project("kernels", "kernels/"))
        headers = (
            "install:\n\tinstall -Dm644 Makefile $(DESTDIR)/usr/include/rdma/ib_user_verbs.h\n"
        )
        rdma = self._repo("your-org/rdma", {"Makefile": headers, "configure": "#!/bin/sh\n"})
        (rdma.path / "configure").chmod(0o755)
        rdma.commit("Make it executable")
        solver = {"CMakeLists.txt": SOLVER, "cmake/dependencies.cmake": DEPENDENCIES}
        self._repo("your-org/solver", solver)
        self._repo("NVIDIA/cutlass", {"cutlass.h": ""})
        self._repo("fmtlib/fmt", {"fmt.h": ""})

        index.wheel("ray", "2.0", requires=["six; extra == 'default'"])
        for name in ("six", "instanttensor"):
            index.wheel(name, "1.0")
        pytorch, server = Index(stack), FileServer(stack)
        pytorch.wheel("torchvision", "1.0", requires=["torch"], uploaded=None)
        pytorch.wheel("torch", "2.13", uploaded=None)
        index.wheel("torch", "2.12", requires=["nvidia-cublas==13.1.0.3"])
        for version in ("13.1.0.3", "13.8.2.12"):
            index.wheel("nvidia-cublas", version)
        server.add(*wheel("mine", "1.0"))
        for name in ("o200k", "model.tar"):
            server.add(name, name)
        self.replacements["https://download.pytorch.org/whl/cu130"] = pytorch.url
        self.replacements["https://example.com"] = server.url
