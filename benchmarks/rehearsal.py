"""A rehearsal's release, on a copy of its vLLM that the benchmarks change."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from benchmarks.measure import CACHE, Run, build_by_hand, fresh, imgbuild, run, write_yaml
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import LIBRARY, Workspace
from scripts.lib.repository import Repository

RELEASE = os.environ.get("REHEARSAL", "quick")
HOME = CACHE / {"quick": "rehearsal", "upstream": "rehearsal/upstream"}[RELEASE]
MODEL = "vllm/model_executor/models/llama.py"
TAG = "localhost/rehearsal:bench"
PORT = 19418
URL = f"git://127.0.0.1:{PORT}/vllm"


class Bench:
    """Its release has no gates, unless `gated` is set."""

    def __init__(self) -> None:
        self.home = fresh("rebuild")
        self.workspace = self.home / "workspace"
        self.versions = self.workspace / "versions"
        shutil.copytree(HOME / "workspace/versions", self.versions)
        shutil.copy(self.versions / f"{RELEASE}.lock.json", self.versions / "bench.lock.json")
        run("git", "clone", "--quiet", HOME / "remotes/vllm", self.home / "vllm")
        self.vllm = Repository(self.home / "vllm")
        self.recipe = load(Workspace(self.workspace), RELEASE)
        self.gated = False
        self.kernel = self.vllm.git("ls-files", "csrc/*pos_encoding_kernels.cu")
        self.patches: list[str] = []
        self.other_sources: dict[str, object] = {}

    def command(self, name: str, *arguments: str, env: Mapping[str, str] = {}) -> Run:
        source = self.vllm.pin() | {"url": URL, "patches": self.patches}
        release = {
            "extends": f"versions/{RELEASE}",
            "sources": {"vllm": source} | self.other_sources,
        }
        gates = self.recipe.gates
        on_gpu = [name for name, gate in gates.items() if gate.gpu]
        left_out = dict.fromkeys(on_gpu if self.gated else gates)
        write_yaml(self.versions / "bench.yaml", release | {"gates": left_out})
        return imgbuild("-C", self.workspace, name, "bench", *arguments, env=env)

    def patch(self) -> None:
        find = "\nclass LlamaMLP("
        edit = {"file": MODEL, "find": find, "replace": f"\n# {os.urandom(8).hex()}{find}"}
        write_yaml(self.versions / "model.yaml", {"edits": [edit]})
        self.patches = ["model.yaml"]

    def commit(self, file: str, line: str) -> None:
        with (self.vllm.path / file).open("a") as stream:
            stream.write(line.format(os.urandom(8).hex()))
        self.vllm.commit(f"Change {file}")

    def add_dependencies(self, repositories: int, files: int) -> None:
        """Add a source whose CMake declares some repositories, with so many small files each."""
        cmake = "project(bulk)\n"
        for number in range(repositories):
            dep = Repository(self.home / f"dep{number}")
            for file in range(files):
                dep.write(f"include/{file % 100}/h{file}.h", b"// %d %d\n" % (number, file))
            origin = f"GIT_REPOSITORY {dep.path} GIT_TAG {dep.commit('Add files')}"
            cmake += f"FetchContent_Declare(dep{number} {origin})\n"
            cmake += f"FetchContent_MakeAvailable(dep{number})\n"
        bulk = Repository(self.home / "bulk")
        bulk.write("CMakeLists.txt", cmake.encode())
        bulk.commit("Declare the dependencies")
        build = {"with": "commands", "run": ["find /deps -type f | wc -l >$OUT/bulk"]}
        self.other_sources["bulk"] = bulk.pin() | {"cmake": {}, "build": build}

    def build(self) -> tuple[Run, float]:
        """A build, and the megabytes of its layers from the first that is new."""
        before = _layers(TAG)
        built = self.command("build")
        after = _layers(TAG)
        same = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
        new = len(after) - len(list(same))
        template = "--format={{.Size}} {{.CreatedBy}}"
        history = run("docker", "history", "--human=false", template, TAG).out
        sizes = [int(size) for size in re.findall(r"^(\d+) COPY ", history, re.MULTILINE)]
        return built, sum(sizes[:new]) / 1e6

    def cache_hits(self) -> tuple[list[dict[str, Any]], int]:
        """The cached units in the profile of vLLM's last compile, and that compile's jobs."""
        reports = self.workspace / ".imgbuild/bench"
        units = json.loads((reports / "profile.json").read_text())["sources"]["vllm"]["units"]
        log = max(reports.glob("logs/*-build.log")).read_text()
        jobs = int(re.findall(r"\[vllm\.native\] MAX_JOBS=(\d+)", log)[0])
        return [unit for unit in units if unit["cached"]], jobs

    def baseline(self) -> Run:
        context = self.home / "baseline"
        if not context.exists():
            self._write_baseline()
        arguments = (f"--build-arg=REPO={URL}", f"--build-arg=PIN={self.vllm.pin()['commit']}")
        base = f"--build-arg=BASE={self.recipe.release.base}"
        return build_by_hand("vllm", context, "--tag=localhost/baseline", base, *arguments)

    def _write_baseline(self) -> None:
        """The same dependencies, packages, patches and variables, taken from imgbuild."""
        context = self.home / "baseline"
        rendered = self.home / "rendered"
        lock = json.loads((self.versions / "bench.lock.json").read_text())
        for name in lock["sources"]["vllm"]["deps"]:
            self.command("checkout", f"vllm/{name}", str(context / "deps" / name))
            shutil.rmtree(context / "deps" / name / ".git")
        packages = lock["python"]["packages"].items()
        pins = (f"{name}=={pin['version']}\n" for name, pin in packages if "build" in pin["groups"])
        (context / "requirements.txt").write_text("".join(pins))
        shutil.copy(LIBRARY / "build/lib/layer/toolkit.sh", context)
        self.command("render", "-o", str(rendered))
        shutil.copy(rendered / "inputs/vllm.native-tree/diff", context / "patches.diff")
        dockerfile = (rendered / "Dockerfile").read_text()
        stage = dockerfile.partition(" AS vllm.native\n")[2].partition("RUN ")[0]
        variables = [line.removeprefix("ENV ") for line in stage.splitlines()]
        jobs = min(len(os.sched_getaffinity(0)), self.recipe.release.jobs.max)
        variables += ["CUDA_HOME=/usr/local/cuda", f"MAX_JOBS={jobs}"]
        (context / "env").write_text("\n".join(variables))


def _layers(image: str) -> list[str]:
    images: Any = json.loads(run("docker", "image", "inspect", image, codes=(0, 1)).out)
    return list(images[0]["RootFS"]["Layers"]) if images else []


@contextmanager
def bench_with_server() -> Iterator[Bench]:
    bench = Bench()
    command = ["git", "daemon", "--export-all", "--reuseaddr", "--listen=127.0.0.1"]
    command += [f"--port={PORT}", f"--base-path={bench.home}"]
    with subprocess.Popen(command) as daemon:
        try:
            bench.command("build")
            yield bench
        finally:
            daemon.terminate()
