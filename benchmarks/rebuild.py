"""Changes to real vLLM, each to a new image, and that to a node. Needs the quick rehearsal."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from benchmarks.measure import (
    CACHE,
    PROJECT,
    RUNS,
    Run,
    build_by_hand,
    fresh,
    imgbuild,
    new_engine,
    repeated,
    report,
    run,
    save_and_load,
    write_yaml,
)
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from scripts.lib.repository import Repository

MODEL = "vllm/model_executor/models/llama.py"
KERNEL = "csrc/libtorch_stable/pos_encoding_kernels.cu"
TAG, PORT = "localhost/rehearsal:bench", 19418
URL = f"git://127.0.0.1:{PORT}/vllm"


class Bench:
    """The rehearsal's release with no gates, on a copy of its vLLM that can be changed."""

    def __init__(self) -> None:
        self.home = fresh("rebuild")
        self.workspace = self.home / "workspace"
        self.versions = self.workspace / "versions"
        shutil.copytree(CACHE / "rehearsal/workspace/versions", self.versions)
        shutil.copy(self.versions / "quick.lock.json", self.versions / "bench.lock.json")
        run("git", "clone", "--quiet", CACHE / "rehearsal/remotes/vllm", self.home / "vllm")
        self.vllm = Repository(self.home / "vllm")
        self.gates = load(Workspace(self.workspace), "quick").gates
        self.patches: list[str] = []

    def command(self, name: str, *arguments: str) -> Run:
        source = self.vllm.pin() | {"url": URL, "patches": self.patches}
        release = {"extends": "versions/quick", "sources": {"vllm": source}}
        write_yaml(self.versions / "bench.yaml", release | {"gates": dict.fromkeys(self.gates)})
        return imgbuild("-C", self.workspace, name, "bench", *arguments)

    def patch(self) -> None:
        find = "\nclass LlamaMLP("
        edit = {"file": MODEL, "find": find, "replace": f"\n# {os.urandom(8).hex()}{find}"}
        write_yaml(self.versions / "model.yaml", {"edits": [edit]})
        self.patches = ["model.yaml"]

    def commit(self, file: str, line: str) -> None:
        with (self.vllm.path / file).open("a") as stream:
            stream.write(line.format(os.urandom(8).hex()))
        self.vllm.commit(f"Change {file}")

    def build(self) -> tuple[Run, float]:
        """A build, and the megabytes of its layers from the first that is new."""
        before = _layers(TAG)
        built = self.command("build")
        after = _layers(TAG)
        same = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
        new = len(after) - len(list(same))
        history = run("docker", "history", "--human=false", "--format={{.Size}}", TAG).out
        sizes = [size for size in map(int, history.split()) if size]
        return built, sum(sizes[:new]) / 1e6

    def baseline(self) -> Run:
        context = self.home / "baseline"
        if not context.exists():
            self._write_baseline()
        arguments = (f"--build-arg=REPO={URL}", f"--build-arg=PIN={self.vllm.pin()['commit']}")
        return build_by_hand("vllm", context, "--tag=localhost/baseline", *arguments)

    def _write_baseline(self) -> None:
        """The same dependencies, packages, patches and variables, taken from imgbuild."""
        context, rendered = self.home / "baseline", self.home / "rendered"
        lock = json.loads((self.versions / "bench.lock.json").read_text())
        for name in lock["sources"]["vllm"]["deps"]:
            self.command("checkout", f"vllm/{name}", str(context / "deps" / name))
            shutil.rmtree(context / "deps" / name / ".git")
        packages = lock["python"]["packages"].items()
        pins = (f"{name}=={pin['version']}\n" for name, pin in packages if "build" in pin["groups"])
        (context / "requirements.txt").write_text("".join(pins))
        self.command("render", "-o", str(rendered))
        shutil.copy(rendered / "inputs/vllm.native-tree/diff", context / "patches.diff")
        shutil.copytree(PROJECT / "build", context / "scripts")
        dockerfile = (rendered / "Dockerfile").read_text()
        stage = dockerfile.partition(" AS vllm.native\n")[2].partition("RUN ")[0]
        variables = [line.removeprefix("ENV ") for line in stage.splitlines()]
        variables += ["CUDA_HOME=/usr/local/cuda", "SOURCE_DATE_EPOCH=315532800"]
        (context / "env").write_text("\n".join(variables))


def _layers(image: str) -> list[str]:
    found: Any = json.loads(run("docker", "image", "inspect", image, codes=(0, 1)).out)
    return list(found[0]["RootFS"]["Layers"]) if found else []


@contextmanager
def _bench() -> Iterator[Bench]:
    bench = Bench()
    command = ["git", "daemon", "--export-all", "--reuseaddr", "--listen=127.0.0.1"]
    command += [f"--port={PORT}", f"--base-path={bench.home}"]
    with subprocess.Popen(command) as daemon:
        try:
            bench.command("build")
            yield bench
        finally:
            daemon.terminate()


def rebuild() -> None:
    with _bench() as bench:
        bench.baseline()
        patched, bumped, compiled, python_baseline, kernel_baseline = [], [], [], [], []
        for _ in range(RUNS):
            bench.patch()
            patched.append(bench.build())
            bench.commit(MODEL, "# {}\n")
            bumped.append(bench.build())
            python_baseline.append(bench.baseline())
            # Each side compiles a change of its own, since they share the compiler cache.
            bench.commit(KERNEL, "int changed_{} = 1;\n")
            compiled.append(bench.build())
            bench.commit(KERNEL, "int changed_{} = 1;\n")
            kernel_baseline.append(bench.baseline())
            bench.vllm.git("reset", "--quiet", "--hard", "HEAD~")
        for case, ours, theirs in (
            ("A patch to one model file", patched, python_baseline),
            ("A bump that changes only Python", bumped, python_baseline),
            ("One `.cu` file changed", compiled, kernel_baseline),
        ):
            note = f"new layers: {max(size for _, size in ours):.1f} MB"
            report(case, [built for built, _ in ours], theirs, note)
        report("Nothing changed, to the tag", repeated(lambda: bench.command("build")))
        report("`check`, with a warm store", repeated(lambda: bench.command("check")))
        report("`--help`", repeated(lambda: imgbuild("--help")))


def sync() -> None:
    with new_engine() as node, _bench() as bench:
        save_and_load(TAG, node)
        ours, theirs = [], []
        for _ in range(RUNS):
            bench.commit(MODEL, "# {}\n")
            bench.command("build")
            ours.append(bench.command("sync", "--to", node))
            bench.commit(MODEL, "# {}\n")
            bench.command("build")
            theirs.append(save_and_load(TAG, node))
    sent = re.findall(r"sent .*", ours[-1].out)[0]
    report("`sync` after a bump of Python", ours, theirs, sent)
