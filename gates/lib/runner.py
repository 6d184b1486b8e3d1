"""Runs a container's job: each probe in a process of its own, and a line of JSON for each."""

import importlib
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
from dataclasses import replace
from numbers import Real
from pathlib import Path

from gates.lib import host, probe
from gates.lib.output import read_tail
from imgbuild.cuda.arch import Arch
from imgbuild.gating.messages import (
    JOB_FILE,
    MAX_DETAIL,
    MAX_OUTPUT,
    REPORTS,
    Job,
    Order,
    ProbeOutcome,
    ProbeState,
    read_report,
    shortened,
)

HOME = Path(__file__).parents[2]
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
    """Run every order of the job. This is the container's first process."""
    threading.Thread(target=_listen_to_the_client, daemon=True).start()
    job = _read_job()
    # At least two, so that the core has work while one probe waits for the disk.
    workers = max(len(os.sched_getaffinity(0)), 2) if job.side_by_side else 1
    with ThreadPoolExecutor(workers) as pool:
        for done in as_completed(pool.submit(_run, *order) for order in enumerate(job.orders)):
            print(done.result().to_json(), flush=True)
    os._exit(0)


def run_probe(number: int, outcome_file: str) -> None:
    """Call the probe of one order, and write its outcome. This is the probe's own process."""
    job = _read_job()
    order = job.orders[number]
    state, detail = _call_probe(order, _image(job, order))
    detail = shortened(detail, MAX_DETAIL)
    outcome = ProbeOutcome(order.gate, state, detail, scores=probe.scores, ranges=probe.ranges)
    Path(outcome_file).write_text(outcome.to_json())


def _image(job: Job, order: Order) -> probe.Image:
    facts = job.facts
    return probe.Image(
        arch=Arch.parse(facts.arch),
        lock=facts.lock,
        excluded=list(facts.excluded),
        overridden=facts.overridden,
        compiled=facts.compiled,
        excused=facts.excused,
        named_wheels=facts.named_wheels,
        gated_wheels=facts.gated_wheels,
        accepted=facts.accepted,
        patched_files=job.patched_files,
        workdir=job.workdir,
        command=job.command,
        with_base=not order.is_default,
        server=order.server,
        limited=order.limited,
        api_keys=order.api_keys,
        has_gpu=order.has_gpu,
        on_host=order.on_host,
    )


def _call_probe(order: Order, image: probe.Image) -> tuple[ProbeState, str]:
    try:
        returned = importlib.import_module(f"gates.{order.probe}").check(image, **order.args)
        if returned is False:
            raise probe.Failed("the probe returned False")
        _measure(returned, image)
    except AssertionError as failure:
        traceback.print_exc()
        line = traceback.extract_tb(failure.__traceback__)[-1].line
        return "fail", str(failure) or str(line)
    except Exception as error:
        traceback.print_exc()
        return "error", f"{type(error).__name__}: {error}"
    detail = returned if isinstance(returned, str) and returned else "; ".join(probe.seen)
    return ("pass", detail) if detail or probe.scores else ("error", "the probe returned no result")


def _measure(returned: object, image: probe.Image) -> None:
    """Record the numbers that a probe has returned.

    A bare number may be an exit status that means failure, so it counts only if it has a limit.
    """
    if isinstance(returned, dict) and all(
        type(value) is not bool and isinstance(value, Real) for value in returned.values()
    ):
        for name, value in returned.items():
            probe.measure(name, value)
    elif isinstance(returned, int | float) and "score" in image.limited:
        probe.measure("score", returned)


def _read_job() -> Job:
    return Job.from_json((HOME / JOB_FILE).read_text())


def _listen_to_the_client() -> None:
    """Pass on imgbuild's answers. Exit when its input closes, however imgbuild has died."""
    partial = host.ANSWER.with_suffix(".part")
    while block := os.read(0, 1 << 20):
        if block := block.lstrip(b"\0"):  # The padding of the job's archive.
            with partial.open("ab") as file:
                file.write(block)
            if block.endswith(b"\n"):
                partial.replace(host.ANSWER)
    os._exit(1)


def _oom_kills() -> int:
    for counter in _OOM_COUNTERS:
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", Path(counter).read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def _run(number: int, order: Order) -> ProbeOutcome:
    """Start a probe's process, and return its outcome with what only its parent can know."""
    began = time.monotonic()
    outcome_file = HOME / f"{number}.json"
    log = HOME / f"{number}.log"
    secrets = HOME / f"{number}.secrets"
    secrets.touch()
    earlier_kills = _oom_kills()
    (reports := HOME / f"{number}.reports").mkdir()
    channel = [os.dup(sys.stdout.fileno())] if order.on_host else []
    env = {**os.environ, **order.env, probe.SECRETS: str(secrets), REPORTS: str(reports)}
    env |= {host.CHANNEL: str(channel[0])} if channel else {}
    env[probe.OPTIMIZE] = env.pop("PYTHONOPTIMIZE", "")
    with log.open("wb") as file:
        child = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, outcome_file, str(number), HOME],
            cwd=tempfile.mkdtemp(),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            pass_fds=channel,
            start_new_session=True,
        )
    outcome = _wait(child, order, outcome_file)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    output = read_tail(log, MAX_OUTPUT)
    notice = f"[the first {output.left_out:,} bytes are left out]\n" if output.left_out else ""
    return replace(
        outcome,
        seconds=time.monotonic() - began,
        output=notice + output.tail,
        was_killed=_oom_kills() > earlier_kills,
        secrets=sorted(set(os.fsdecode(secrets.read_bytes()).split("\0")) - {""}),
        report=read_report(reports),
    )


def _wait(child: "subprocess.Popen[bytes]", order: Order, outcome_file: Path) -> ProbeOutcome:
    try:
        status = child.wait(order.timeout)
    except subprocess.TimeoutExpired:
        return ProbeOutcome(order.gate, "error", f"no result in {order.timeout:g} s")
    if status < 0:
        return ProbeOutcome(order.gate, "error", f"the probe crashed: {signal.strsignal(-status)}")
    if status or not outcome_file.exists():
        detail = f"the probe exited with status {status} and no result"
        return ProbeOutcome(order.gate, "error", detail)
    return ProbeOutcome.from_json(outcome_file.read_text())
