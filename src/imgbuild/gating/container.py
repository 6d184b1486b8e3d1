"""Runs a job in a container of the finished image.

The probes arrive on its standard input. Nothing is mounted, so a remote engine works the same.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from imgbuild.core import process
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.gating.host_evaluation import HostEvaluation
from imgbuild.gating.messages import MAX_DETAIL, EvaluationRequest, Job, ProbeOutcome
from imgbuild.gating.payload import Payload
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

GRACE = 60  # Seconds for a container to start, beyond its gates' own timeouts.
_SLOWEST_COPY = 1 << 20  # Bytes a second.

ISOLATED = ("-I", "-S", "-Wignore")
"""With these options, Python ignores the image's variables and packages."""

_BOOTSTRAP = """
import sys, tarfile, tempfile
sys.path.insert(0, tempfile.mkdtemp())
tarfile.open(fileobj=sys.stdin.buffer, mode="r|").extractall(sys.path[0])
from gates.lib.runner import run_all
run_all()
"""
_FIT_FOR_PROBES = "import importlib.metadata, json, sys; sys.exit(sys.version_info < (3, 10))"
_TOO_OLD = 1
_NOT_FOUND = 127
_KILLED = 137  # Nothing inside a container can kill its first process.
_LACKS_PYTHON = Memo("lacks-python", bool)


def lacks_python(engine: Engine, image: Image, interpreter: str, store: Store) -> bool:
    """Return whether the image has no Python that can run the probes.

    Any other failure to start Python is left for the probes to report.
    """

    def try_it() -> bool:
        result = engine.run(image.id, [interpreter, *ISOLATED, "-c", _FIT_FOR_PROBES])
        return result.code == _NOT_FOUND or (result.code == _TOO_OLD and "daemon" not in result.err)

    return store.memo(_LACKS_PYTHON, [image.identity, interpreter], try_it)


def run_in_container(
    engine: Engine,
    image: str,
    interpreter: str,
    options: Sequence[str],
    payload: Payload,
    job: Job,
    on_host: Mapping[str, HostEvaluation] = {},
) -> Iterator[ProbeOutcome]:
    """Yield exactly one outcome for each gate as it ends, even if the container dies.

    `on_host` has the evaluations that run here, by gate. Such gates run in order.
    """
    timeouts = {order.gate: order.timeout for order in job.orders}
    waiting = [order.gate for order in job.orders]
    # The workers of torch and vLLM need more shared memory than Docker's 64 MiB. This is the limit
    # that a host has, and only what is written is used.
    shared_memory = f"--shm-size={engine.info['MemTotal'] // 2}"
    options = ["--interactive", "--workdir=/", "--no-healthcheck", shared_memory, *options]
    command = [interpreter, *ISOLATED, "-c", _BOOTSTRAP]
    limit = GRACE + payload.size() / _SLOWEST_COPY + sum(order.timeout for order in job.orders)
    overdue = threading.Event()

    def give_up(container: str) -> None:
        overdue.set()
        engine.remove(container)

    with (
        tempfile.TemporaryFile() as errors,
        engine.container(image, command, options) as (container, arguments),
        engine.spawn(*arguments, stdin=process.PIPE, stderr=errors) as child,
    ):
        assert child.stdin and child.stdout
        watchdog = threading.Timer(limit, give_up, [container])
        watchdog.daemon = True
        watchdog.start()
        try:
            with suppress(BrokenPipeError):  # Its status and output say why it has ended.
                payload.write(child.stdin, job.to_json())
            began = time.monotonic()
            report: Mapping[str, str] = {}
            for line in child.stdout:
                if waiting and waiting[0] in on_host and (asked := EvaluationRequest.in_line(line)):
                    # It is stopped just before its gate would be, so that the log gets its output.
                    seconds = began + timeouts[waiting[0]] - time.monotonic() - 1
                    evaluated = on_host[waiting[0]].run(asked, seconds)
                    report = evaluated.report
                    with suppress(BrokenPipeError):
                        answer = vars(replace(evaluated, report={}))
                        child.stdin.write(json.dumps(answer).encode() + b"\n")
                        child.stdin.flush()
                elif name := next((n for n in waiting if ProbeOutcome.is_outcome_of(n, line)), ""):
                    waiting.remove(name)
                    outcome = ProbeOutcome.from_json(line)
                    began = time.monotonic()
                    yield replace(outcome, report={**outcome.report, **report})
                    report = {}
            child.wait()
            process.check_interrupt()
        finally:
            watchdog.cancel()
        if errors.seek(max(errors.seek(0, os.SEEK_END) - MAX_DETAIL, 0)):
            errors.readline()  # Half a line may hold half a secret, which could not be hidden.
        output = errors.read().decode(errors="replace")
    if waiting:
        engine.raise_if_engine_failed(output)
        engine.remove(container)
    detail = f"its container exited with status {child.returncode}: {last_line(output)}"
    if overdue.is_set():
        detail = f"its container gave no result in {limit:.0f} s, and was stopped"
    killed = child.returncode == _KILLED and not overdue.is_set()
    for name in waiting:
        yield ProbeOutcome(name, "error", detail, output=output, was_killed=killed)
