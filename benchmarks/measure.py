"""Timing, and the table that the figures go into."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).parents[1]
CACHE = Path(os.environ["IMGBUILD_DEV_CACHE"])
RUNS = int(os.environ.get("RUNS", "3"))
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
        sys.exit(
            f"{command} ended with status {done.returncode}:\n"
            f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
        )
    return Run(seconds, done.stdout, done.stderr)


def imgbuild(*arguments: Word, env: Mapping[str, str] = {}, codes: Sequence[int] = (0,)) -> Run:
    return run(sys.executable, "-c", _IMGBUILD, *arguments, env=env, codes=codes)


def median(runs: Sequence[Run]) -> float:
    return statistics.median(one.seconds for one in runs)


def repeated(work: Callable[[], Run]) -> list[Run]:
    return [work() for _ in range(RUNS)]


def report(case: str, ours: Sequence[Run], theirs: Sequence[Run] = (), note: str = "") -> None:
    cells = [case, f"{median(ours):.2f} s"]
    cells += (
        [f"{median(theirs):.2f} s", f"{median(theirs) / median(ours):.1f}"] if theirs else ["", ""]
    )
    cells += [f"{max(one.megabytes for one in ours):.0f} MB", note]
    print("|", " | ".join(cells), "|", flush=True)


def fresh(name: str) -> Path:
    folder = CACHE / "benchmark" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
