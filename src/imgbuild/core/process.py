"""Starts every subprocess, with closed input and a fixed locale, and ensures that it ends."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from imgbuild.core import events
from imgbuild.core.display import redact
from imgbuild.core.errors import MissingResource
from imgbuild.core.masking import command_line

T = TypeVar("T")
R = TypeVar("R")
Command = Sequence[str | Path]
Stream = int | IO[bytes]
PIPE = subprocess.PIPE
STDOUT = subprocess.STDOUT
DEVNULL = subprocess.DEVNULL

_running: dict["subprocess.Popen[bytes]", bool] = {}
_owners: dict["subprocess.Popen[bytes]", threading.Thread] = {}
_cancelled: set[threading.Thread] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Result:
    code: int
    out: bytes
    err: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return self.out.decode(errors="replace").strip()


@contextmanager
def spawn(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: Stream = DEVNULL,
    stdout: Stream = PIPE,
    stderr: Stream = PIPE,
    detached: bool = False,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process that ends with the block. A detached one has no terminal to prompt on."""
    check_interrupt()
    try:
        child = subprocess.Popen(
            command,
            env={**(os.environ if env is None else env), "LC_ALL": "C.UTF-8", "LANGUAGE": ""},
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=detached,
        )
    except FileNotFoundError:
        raise MissingResource(f"{command[0]} is not installed", "Run: imgbuild doctor") from None
    _running[child] = detached
    _owners[child] = threading.current_thread()
    line = command_line(command)
    began = time.monotonic()
    try:
        events.emit(events.Event("run", line))
        yield child
    finally:
        stop(child)
        del _running[child], _owners[child]
        for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
            with suppress(OSError):
                pipe.close()
        status = f"exit status {child.returncode}"
        events.emit(events.Event("ran", line, status, time.monotonic() - began))


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    feed: bytes | None = None,
    stdout: Stream = PIPE,
    timeout: float | None = None,
    detached: bool = False,
) -> Result:
    stdin = DEVNULL if feed is None else PIPE
    with spawn(command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, detached=detached) as child:
        try:
            out, err = child.communicate(feed, timeout)
        except subprocess.TimeoutExpired:
            return Result(-signal.SIGTERM, b"", f"timed out after {timeout:g} s", timed_out=True)
    return Result(child.returncode, out or b"", _clean(err))


def run_with_idle_timeout(command: Command, *, env: Mapping[str, str], cwd: Path) -> Result:
    """Run a detached transfer with no time limit, but stop it if it prints nothing for too long."""
    silence = network_timeout()
    with spawn(command, env=env, cwd=cwd, detached=True) as child:
        assert child.stdout and child.stderr
        out = bytearray()
        err = bytearray()
        heard = {child.stdout.fileno(): out, child.stderr.fileno(): err}
        while heard:
            ready = select.select(heard, [], [], silence)[0]
            if not ready:
                return Result(
                    -signal.SIGTERM, b"", f"timed out after {silence:g} s", timed_out=True
                )
            for descriptor in ready:
                if block := os.read(descriptor, 1 << 16):
                    heard[descriptor] += block
                else:
                    del heard[descriptor]
        return Result(child.wait(), bytes(out), _clean(err))


def network_timeout() -> float:
    """The seconds to wait for a server that sends nothing."""
    setting = os.environ.get("IMGBUILD_NETWORK_TIMEOUT", "")
    return int(setting) if setting.isdecimal() and int(setting) else 20


def pause(seconds: float) -> None:
    _stopping.wait(seconds)
    check_interrupt()


def check_interrupt() -> None:
    """Raise in a worker thread after Ctrl-C, since Python interrupts only the main thread."""
    thread = threading.current_thread()
    if thread in _cancelled or (_stopping.is_set() and thread is not threading.main_thread()):
        raise KeyboardInterrupt


def cancel(thread: threading.Thread) -> None:
    """Interrupt one thread, and stop the processes that it started."""
    _cancelled.add(thread)
    for child, owner in list(_owners.items()):
        if owner is thread:
            stop(child)


def parallel(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Map over threads, in order. An interrupt stops the processes that they started."""
    with ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(work, items))
        except KeyboardInterrupt:
            _stopping.set()
            for child in list(_running):
                stop(child)
            raise


def wait_for_exit(child: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Give a process time to end by itself, before it is stopped."""
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)


def stop(child: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is not None:
            return
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            (os.killpg if _running.get(child) else os.kill)(child.pid, number)
            child.wait(3)


def _clean(output: bytes | bytearray) -> str:
    return redact(output.decode(errors="replace")).strip()
