"""Gates run in a container of the finished image. The probes arrive on its standard input, so
nothing is mounted or copied, and it works the same on an engine elsewhere."""

import csv
import io
import json
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from imgbuild import cuda, process
from imgbuild.engine.client import Engine, last_line
from imgbuild.recipe.load import read
from imgbuild.recipe.workspace import Workspace

GRACE = 60  # Seconds for a container to start, beyond its gates' own timeouts.

_BOOTSTRAP = """
import io, sys, tempfile, zipfile
payload = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
sys.path[0] = tempfile.mkdtemp()
zipfile.ZipFile(io.BytesIO(payload)).extractall(sys.path[0])
from gates.lib.runner import run_all
run_all()
"""


def probe_files(workspace: Workspace) -> dict[str, bytes]:
    """All that the container is sent."""
    files = {f"{package}/__init__.py": b"" for package in ("gates", "gates/lib", "imgbuild")}
    for name in workspace.files("gates") + workspace.files("gates/lib"):
        if name.endswith((".py", ".sh")):
            files[name] = read(workspace, name).encode()
        else:
            files[name] = workspace.path(name).read_bytes()
    for path in sorted(Path(cuda.__file__).parent.glob("*.py")):
        files[f"imgbuild/cuda/{path.name}"] = path.read_bytes()
    return files


def bind_mount(source: Path, target: str) -> str:
    """Docker reads this option as a row of CSV, and a path may hold a comma."""
    row, fields = io.StringIO(), ["type=bind", "ro=true", f"source={source}", f"target={target}"]
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"


def run_in_container(
    engine: Engine,
    image: str,
    interpreter: str,
    options: Sequence[str],
    files: Mapping[str, bytes],
    job: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """Exactly one outcome for each gate of the job, in order, whatever becomes of the container."""
    payload = io.BytesIO()
    with zipfile.ZipFile(payload, "w") as archive:
        for name, content in {**files, "job.json": json.dumps(job).encode()}.items():
            archive.writestr(name, content)
    waiting = [gate["name"] for gate in job["gates"]]
    options = ["--interactive", "--workdir=/", "--no-healthcheck", *options]
    with (
        tempfile.TemporaryFile() as errors,
        engine.container(image, [interpreter, "-c", _BOOTSTRAP], options) as (container, arguments),
        engine.spawn(*arguments, stdin=process.PIPE, stderr=errors) as child,
    ):
        assert child.stdin and child.stdout
        limit = GRACE + sum(gate["timeout"] for gate in job["gates"])
        watchdog = threading.Timer(limit, engine.remove, [container])
        watchdog.daemon = True
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(b"%d\n%b" % (payload.tell(), payload.getvalue()))
                child.stdin.flush()
            for line in child.stdout:
                if waiting and line.startswith(b'{"gate": %b' % json.dumps(waiting[0]).encode()):
                    waiting.pop(0)
                    yield json.loads(line)
            child.wait()
        finally:
            watchdog.cancel()
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if waiting:
        engine.raise_if_engine_failed(said)
        engine.remove(container)
    for name in waiting:
        detail = f"its container ended with status {child.returncode}: {last_line(said)}"
        yield {"gate": name, "state": "error", "detail": detail, "seconds": 0, "output": said}
