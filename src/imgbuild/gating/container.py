"""Gates run in a container of the finished image. The probes arrive on its standard input, so
nothing is mounted or copied, and it works the same on an engine elsewhere."""

import json
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from imgbuild.core import process
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.options import csv_option
from imgbuild.gating.payload import Payload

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


def lacks_python(engine: Engine, image: str, interpreter: str) -> bool:
    """Whether the built-in probes cannot run. Any other failure is left for them to report."""
    result = engine.run(image, [interpreter, *ISOLATED, "-c", _FIT_FOR_PROBES])
    return result.code == _NOT_FOUND or (result.code == _TOO_OLD and "daemon" not in result.err)


def bind_mount(source: Path, target: str) -> str:
    return csv_option("mount", type="bind", ro="true", source=source, target=target)


def run_in_container(
    engine: Engine,
    image: str,
    interpreter: str,
    options: Sequence[str],
    payload: Payload,
    job: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """Yield exactly one outcome for each gate as it ends, even if the container dies."""
    waiting = [gate["name"] for gate in job["gates"]]
    options = ["--interactive", "--workdir=/", "--no-healthcheck", *options]
    command = [interpreter, *ISOLATED, "-c", _BOOTSTRAP]
    limit = GRACE + payload.size() / _SLOWEST_COPY + sum(gate["timeout"] for gate in job["gates"])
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
                payload.write(child.stdin, job)
            for line in child.stdout:
                for name in waiting:
                    if line.startswith(b'{"gate": %b' % json.dumps(name).encode()):
                        waiting.remove(name)
                        yield json.loads(line)
                        break
            child.wait()
            process.check_interrupt()
        finally:
            watchdog.cancel()
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if waiting:
        engine.raise_if_engine_failed(said)
        engine.remove(container)
    detail = f"its container exited with status {child.returncode}: {last_line(said)}"
    if overdue.is_set():
        detail = f"its container gave no result in {limit:.0f} s, and was stopped"
    killed = child.returncode == _KILLED and not overdue.is_set()
    outcome = {"state": "error", "detail": detail, "seconds": 0, "output": said, "killed": killed}
    for name in waiting:
        yield {"gate": name, **outcome}
