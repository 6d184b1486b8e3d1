"""Runs a build's command with the compilers wrapped. compile.sh starts this."""

import marshal
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import process, shims
from .call import FROM_QUEUE, IN_COMPILER
from .log import BoundedLog
from .memo import file_clock
from .process import Environment
from .state import State


def main(cache_folder: str, parallel_compiles: str, *words: str) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # To put nvcc back.
    began = file_clock()
    cache = Path(cache_folder)
    environment = process.build_environment()
    state = State.create(environment)
    state.results.write_text("")
    shims.link(state.stage_output, f"/proc/{os.getpid()}/fd/1")
    if environment.get("IMGBUILD_RETARGET"):
        state.retarget.write_text(environment["TORCH_CUDA_ARCH_LIST"])
    state.not_needed.unlink(missing_ok=True)
    if marks := environment.pop("IMGBUILD_NOT_NEEDED", ""):
        shutil.copyfile(marks, state.not_needed)

    log = BoundedLog()
    with shims.installed(state, environment, cache) as build_environment:
        status = _run_logged(words, build_environment, log)
        if state.queue.is_dir():
            _run_queue(state, int(parallel_compiles), log)
    if status:
        log.print_failure()
    if results := state.results.read_text().split():
        _keep_used_entries(cache, began)
        counts = results.count("compiled"), results.count("cached")
        print("ccache: {} compiled, {} from the cache".format(*counts))
    if state.native_cpu.exists():
        Path(f"{cache}.native-cpu").touch()
    if copy := shims.find_copied_shim(Path(environment.get("OUT") or "/out"), state):
        print(
            f"error: the build copied imgbuild's compiler wrapper to {copy}. Install the compiler"
            " as an apt or Python package, or copy nvcc.real in place of nvcc."
        )
        return 1
    return status


def _run_logged(words: Sequence[str], environment: Environment, log: BoundedLog) -> int:
    # Through env, which explains a missing program in the usual words.
    with subprocess.Popen(
        ["env", "--", *words], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as build:
        assert build.stdout
        log.copy_from(build.stdout.fileno())
    return process.shell_status(build.returncode)


def _run_queue(state: State, parallel_compiles: int, log: BoundedLog) -> None:
    """Compile this worker's share, the longest unit first. Errors are left to the real compile."""

    def compile_queued(job: Path) -> Path:
        words, environment, folder, output = marshal.loads(job.read_bytes())
        Path(folder, output).parent.mkdir(parents=True, exist_ok=True)
        Path(folder).mkdir(parents=True, exist_ok=True)
        with job.open("wb") as messages:
            subprocess.run(
                [state.folder / "launcher", *words],
                env=environment | {IN_COMPILER: "", FROM_QUEUE: "1"},
                cwd=folder,
                stdout=messages,
                stderr=messages,
            )
        return job

    with ThreadPoolExecutor(parallel_compiles) as pool:
        for job in pool.map(compile_queued, sorted(state.queue.iterdir(), reverse=True)):
            with job.open("rb") as messages:
                log.copy_from(messages.fileno())
            job.unlink()


def _keep_used_entries(cache: Path, began: int) -> None:
    """Copy the cache's entries that this command made or used, for imgbuild's store to keep."""
    kept = Path(f"{cache}.used")
    kept.mkdir(exist_ok=True)
    for top in [*cache.glob("?/?"), cache / "markers"]:
        for parent, _, names in os.walk(top):
            for entry in (Path(parent, name) for name in names if name != "stats"):
                if entry.stat().st_mtime_ns >= began:
                    copy = kept / entry.relative_to(cache)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(entry, copy)
