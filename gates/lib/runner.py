"""Runs gates inside a container, each in a process of its own, and prints a JSON line for each."""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

from gates.lib import probe
from gates.lib.reuse import checks
from imgbuild.cuda.arch import Arch

HOME = Path(__file__).parents[2]
MAX_OUTPUT = 8 << 20
# The files in which cgroups 2 and 1 count the processes that were killed for memory.
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

# A probe sees the image's path and site hooks, which may have imported a `gates` of their own.
_START = """
import os, sys
os.environ.pop("PYTHONOPTIMIZE", None)
for name in [name for name in sys.modules if name.partition(".")[0] in ("gates", "imgbuild")]:
    del sys.modules[name]
sys.path[:] = [sys.argv.pop(), *filter(None, sys.path)]
from gates.lib.runner import run_probe
run_probe(int(sys.argv.pop()), sys.argv.pop())
"""


def run_all() -> None:
    threading.Thread(target=_leave_with_the_client, daemon=True).start()
    job = _job()
    # A second at least, so that one that waits for the disk leaves no core idle.
    workers = max(len(os.sched_getaffinity(0)), 2) if job["side_by_side"] else 1
    with ThreadPoolExecutor(workers) as pool:
        for done in as_completed(pool.submit(_run, *gate) for gate in enumerate(job["gates"])):
            print(json.dumps(done.result()), flush=True)
    os._exit(0)


def run_probe(number: int, result: str) -> None:
    """The inside of a gate's process."""
    job = _job()
    gate = job["gates"][number]
    image = probe.Image(
        arch=Arch.parse(job["arch"]),
        lock=job["lock"],
        excluded=job["excluded"],
        overridden=job["overridden"],
        compiled=job["compiled"],
        excused=job["excused"],
        with_base=not gate["default"],
        server=gate.get("server"),
        limited=gate.get("limited", ()),
        api_keys=gate.get("api_keys", ()),
        named_wheels=job["named_wheels"],
        gated_wheels=job["gated_wheels"],
        patched_files=job["patched_files"],
        accepted=job["accepted"],
        workdir=job["workdir"],
        command=job["command"],
        has_gpu=gate["gpu"],
    )
    if "earlier" in gate:
        checks.start(job["layers"], gate["earlier"], (HOME / "job.json").stat().st_ctime_ns)
    try:
        said = importlib.import_module(f"gates.{gate['probe']}").check(image, **gate["args"])
        detail = said if isinstance(said, str) and said else "; ".join(probe.seen)
        if said is False:
            raise probe.Failed("the probe returned False")
        _measure(said, image)
        outcome = (
            ("pass", detail)
            if detail or probe.scores
            else ("error", "the probe returned no result")
        )
    except AssertionError as failure:
        traceback.print_exc()
        line = traceback.extract_tb(failure.__traceback__)[-1].line
        outcome = ("fail", str(failure) or str(line))
    except Exception as error:
        traceback.print_exc()
        outcome = ("error", f"{type(error).__name__}: {error}")
    measured = [probe.scores, probe.ranges]
    Path(result).write_text(json.dumps([*outcome, list(checks.made), checks.reused, *measured]))


def _measure(said: object, image: probe.Image) -> None:
    """A bare number may be an exit status that means failure, so it passes only with a limit."""
    if isinstance(said, dict) and all(
        type(v) is not bool and isinstance(v, Real) for v in said.values()
    ):
        for name, value in said.items():
            probe.measure(name, value)
    elif isinstance(said, int | float) and "score" in image.limited:
        probe.measure("score", said)


def _job() -> dict[str, Any]:
    return dict(json.loads((HOME / "job.json").read_text()))


def _leave_with_the_client() -> None:
    """Exit when standard input closes, so that the container ends however imgbuild dies."""
    while os.read(0, 1):
        pass
    os._exit(1)


def _oom_kills() -> int:
    for counter in _OOM_COUNTERS:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counter).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def _run(number: int, gate: dict[str, Any]) -> dict[str, Any]:
    began = time.monotonic()
    result = HOME / f"{number}.json"
    log = HOME / f"{number}.log"
    secrets = HOME / f"{number}.secrets"
    secrets.touch()
    earlier_kills = _oom_kills()
    env = {**os.environ, **gate["env"], probe.SECRETS: str(secrets)}
    env[probe.OPTIMIZE] = env.pop("PYTHONOPTIMIZE", "")
    made: list[str] = []
    reused = 0
    scores = {}
    ranges = {}
    with log.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, result, str(number), HOME],
            cwd=tempfile.mkdtemp(),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = child.wait(gate["timeout"])
        if status < 0:
            state = "error"
            detail = f"the probe crashed: {signal.strsignal(-status)}"
        elif status or not result.exists():
            state = "error"
            detail = f"the probe exited with status {status} and no result"
        else:
            state, detail, made, reused, scores, ranges = json.loads(result.read_text())
    except subprocess.TimeoutExpired:
        state = "error"
        detail = f"no result in {gate['timeout']:g} s"
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    with log.open("rb") as file:
        if file.seek(max(log.stat().st_size - MAX_OUTPUT, 0)):
            file.readline()  # Half a line may hold half a secret, which could not be hidden.
        cut = f"[the first {file.tell():,} bytes are left out]\n" if file.tell() else ""
        said = cut + file.read().decode(errors="replace")
    return {
        "gate": gate["name"],
        "state": state,
        "detail": detail,
        "seconds": time.monotonic() - began,
        "output": said,
        "checks": made,
        "reused_checks": reused,
        "scores": scores,
        "ranges": ranges,
        "killed": _oom_kills() > earlier_kills,
        "secrets": sorted(set(os.fsdecode(secrets.read_bytes()).split("\0")) - {""}),
    }
