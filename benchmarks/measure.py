"""Timing, and the table that the figures go into."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

PROJECT = Path(__file__).parents[1]
CACHE = Path(os.environ["IMGBUILD_DEV_CACHE"])
RUNS = int(os.environ.get("RUNS", "3"))
BASE = "localhost/imgbuild-debian:12"
DEMO_GATES = (
    "identity",
    "arch",
    "symbols",
    "entrypoint",
    "built-imports",
    "imports",
    "units",
    "kernel",
)
Word = str | Path

# Prints the peak memory of imgbuild's own process, without that of git, uv or docker.
_IMGBUILD = """
import atexit, re, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
from imgbuild.cli.main import main
main()
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    out: str
    err: str

    @property
    def megabytes(self) -> float:
        return int(self.err.split()[-1]) * 1024 / 1e6


def run(*command: Word, env: Mapping[str, str] = {}, codes: Sequence[int] = (0,)) -> Run:
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | dict(env), capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode not in codes:
        output = done.stdout[-3000:] + done.stderr[-3000:]
        sys.exit(f"{command} ended with status {done.returncode}:\n{output}")
    return Run(seconds, done.stdout, done.stderr)


def imgbuild(*arguments: Word, env: Mapping[str, str] = {}, codes: Sequence[int] = (0,)) -> Run:
    return run(sys.executable, "-c", _IMGBUILD, *arguments, env=env, codes=codes)


def median(runs: Sequence[Run]) -> float:
    return statistics.median(one.seconds for one in runs)


def repeated(work: Callable[[], Run]) -> list[Run]:
    return [work() for _ in range(RUNS)]


def report(case: str, ours: Sequence[Run], theirs: Sequence[Run] = (), note: str = "") -> None:
    baseline = f"{median(theirs):.2f} s" if theirs else ""
    ratio = f"{median(theirs) / median(ours):.1f}" if theirs else ""
    memory = max(one.megabytes for one in ours)
    cells = [case, f"{median(ours):.2f} s", baseline, ratio, f"{memory:.0f} MB", note]
    print("|", " | ".join(cells), "|", flush=True)


def fresh(name: str) -> Path:
    folder = CACHE / "benchmark" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


@contextmanager
def new_engine(name: str = "engine") -> Iterator[str]:
    """The address of an empty engine, which ends with the block."""
    home = fresh(name)
    script = PROJECT / "scripts/private-engine"
    try:
        yield re.findall(r"DOCKER_HOST=(\S+)", run(script, "start", home).out)[0]
    finally:
        run(script, "stop", home)
        shutil.rmtree(home)


def save_and_load(image: str, host: str) -> Run:
    return run("bash", "-o", "pipefail", "-c", f"docker save {image} | docker --host {host} load")


def build_by_hand(name: str, context: Path, *options: str, env: Mapping[str, str] = {}) -> Run:
    file = f"--file={PROJECT}/benchmarks/{name}.Dockerfile"
    return run("docker", "buildx", "build", "--network=host", file, *options, context, env=env)


def write_yaml(path: Path, content: object) -> None:
    path.write_text(yaml.safe_dump(content))
