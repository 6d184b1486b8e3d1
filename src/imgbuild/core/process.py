"""Starts every subprocess, with closed input and a fixed locale, and ensures that it ends."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from imgbuild.core import events, interrupts
from imgbuild.core.display import redact
from imgbuild.core.errors import MissingResource
from imgbuild.core.interrupts import check_interrupt as check_interrupt
from imgbuild.core.masking import command_line

T = TypeVar("T")
R = TypeVar("R")
Command = Sequence[str | Path]
Stream = int | IO[bytes]
PIPE = subprocess.PIPE
STDOUT = subprocess.STDOUT
DEVNULL = subprocess.DEVNULL

_TIME_TO_EXIT = 3  # Seconds between SIGTERM and SIGKILL.


class _Started(NamedTuple):
    thread: threading.Thread
    is_detached: bool
    is_clean_up: bool


_running: dict["subprocess.Popen[bytes]", _Started] = {}


@dataclass(frozen=True)
class Result:
    code: int
    out: bytes
    err: str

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
    """Start a process that ends with the block.

    A detached one has no terminal to prompt on, and its own children end with it. One that is part
    of a clean-up is always detached, so that Ctrl-C and a closed terminal do not reach it.
    """
    check_interrupt()
    is_clean_up = interrupts.is_cleaning_up()
    detached = detached or is_clean_up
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
    _running[child] = _Started(threading.current_thread(), detached, is_clean_up)
    line = command_line(command)
    began = time.monotonic()
    try:
        events.emit(events.Event("run", line))
        check_interrupt()  # One that came just now has not seen this process.
        yield child
    finally:
        with interrupts.uninterrupted():
            stop(child)
            del _running[child]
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
        return finish(child, feed, timeout)


def finish(
    child: "subprocess.Popen[bytes]", feed: bytes | None = None, timeout: float | None = None
) -> Result:
    """Give a process its input, and collect its output until it ends."""
    try:
        out, err = child.communicate(feed, timeout)
    except subprocess.TimeoutExpired as expired:
        return _timed_out(timeout or expired.timeout)
    return Result(child.returncode, out or b"", _clean(err))


def run_until_silent(
    command: Command, *, env: Mapping[str, str], cwd: Path, silence: float
) -> Result:
    """Run a detached transfer with no time limit, but stop it after so many seconds of silence."""
    with spawn(command, env=env, cwd=cwd, detached=True) as child:
        assert child.stdout and child.stderr
        out = bytearray()
        err = bytearray()
        open_pipes = {child.stdout.fileno(): out, child.stderr.fileno(): err}
        while open_pipes:
            ready = select.select(open_pipes, [], [], silence)[0]
            if not ready:
                return _timed_out(silence)
            for descriptor in ready:
                if block := os.read(descriptor, 1 << 16):
                    open_pipes[descriptor] += block
                else:
                    del open_pipes[descriptor]
        return Result(child.wait(), bytes(out), _clean(err))


def pause(seconds: float) -> None:
    """Sleep, in a way that an interrupt ends in any thread."""
    end = time.monotonic() + seconds
    check_interrupt()
    while (remaining := end - time.monotonic()) > 0:
        time.sleep(min(remaining, 0.1))
        check_interrupt()


def cancel(thread: threading.Thread) -> None:
    """Interrupt one thread, and stop the processes that it started."""
    interrupts.cancel_thread(thread)
    _stop_work(of_thread=thread)


def parallel(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Map over threads, in order. An interrupt stops the processes that they started."""
    listed = list(items)
    with ThreadPoolExecutor(workers) as pool:
        try:
            with interrupts.uninterrupted():  # The pool would lose a thread that it is starting.
                futures = [pool.submit(work, item) for item in listed]
            try:
                return [future.result() for future in futures]
            except Exception:
                # The pool would wait for these too, but where no interrupt is handled.
                wait([future for future in futures if not future.cancel()])
                raise
        except KeyboardInterrupt:
            interrupts.cancel_all_threads()
            pool.shutdown(wait=False, cancel_futures=True)
            _stop_work()
            raise


def wait_for_exit(child: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Give a process time to end by itself, before it is stopped."""
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)


def stop(child: "subprocess.Popen[bytes]") -> None:
    """Ask a process to end, and kill it if it does not."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        _send(child, number)
        wait_for_exit(child, _TIME_TO_EXIT)


def kill(child: "subprocess.Popen[bytes]") -> None:
    _send(child, signal.SIGKILL)


def _send(child: "subprocess.Popen[bytes]", number: signal.Signals) -> None:
    started = _running.get(child)
    if started and child.poll() is None:
        with suppress(ProcessLookupError):
            (os.killpg if started.is_detached else os.kill)(child.pid, number)


def _stop_work(of_thread: threading.Thread | None = None) -> None:
    """Stop the running processes, except those of a clean-up."""
    for child, started in list(_running.items()):
        if not started.is_clean_up and of_thread in (None, started.thread):
            stop(child)


def _timed_out(seconds: float) -> Result:
    return Result(-signal.SIGTERM, b"", f"timed out after {seconds:g} s")


def _clean(output: bytes | bytearray) -> str:
    return redact(output.decode(errors="replace")).strip()
