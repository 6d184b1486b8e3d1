"""Turns Ctrl-C, SIGTERM and SIGHUP into KeyboardInterrupt, but never in the middle of a clean-up.

Wrap each clean-up in `uninterrupted()`. It must end by itself, since only SIGKILL can stop it.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WAKE_UP = signal.SIGURG  # Nothing else uses it, and without a handler it does nothing.


class _ThreadState(threading.local):
    clean_ups = 0
    """How many `uninterrupted` blocks this thread is in."""
    has_delayed_signal = False


_this_thread = _ThreadState()
_cancelled_threads: set[threading.Thread] = set()
_is_stopping = False  # Not an Event, since a signal handler must not wait for a lock.


def handle_signals() -> None:
    """Install the signal handlers. A signal that is ignored, as under nohup, stays ignored."""
    _wake_main_thread_after_signals()
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _on_signal)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Run a block or function to its end. A signal that comes meanwhile takes effect afterwards."""
    _this_thread.clean_ups += 1
    try:
        yield
    finally:
        _this_thread.clean_ups -= 1
        if _this_thread.has_delayed_signal and not _this_thread.clean_ups:
            _this_thread.has_delayed_signal = False
            _interrupt()


def is_cleaning_up() -> bool:
    return _this_thread.clean_ups > 0


def check_interrupt() -> None:
    """Raise in a worker thread that should stop. Python itself interrupts only the main thread."""
    thread = threading.current_thread()
    is_worker = thread is not threading.main_thread()
    if is_worker and (_is_stopping or thread in _cancelled_threads) and not is_cleaning_up():
        raise KeyboardInterrupt


def cancel_thread(thread: threading.Thread) -> None:
    _cancelled_threads.add(thread)


def cancel_all_threads() -> None:
    global _is_stopping
    _is_stopping = True


@cache
def _wake_main_thread_after_signals() -> None:
    """Start a thread that makes sure that each signal's handler runs.

    Python runs handlers only in the main thread. That thread sleeps through a signal that the
    kernel gives to another, or that comes just before it starts to wait for a lock or a process.
    """
    main_thread = threading.get_ident()
    is_awake = False

    def on_wake_up(_number: int, _frame: object) -> None:
        nonlocal is_awake
        is_awake = True

    def watch() -> None:
        nonlocal is_awake
        while True:
            is_awake = os.read(reader, 1)[0] not in _SIGNALS
            while not is_awake:
                signal.pthread_kill(main_thread, _WAKE_UP)
                time.sleep(0.05)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(_WAKE_UP, on_wake_up)
    threading.Thread(target=watch, daemon=True).start()


def _on_signal(_number: int, _frame: object) -> None:
    if not (is_cleaning_up() or _is_handling_interrupt()):
        _interrupt()
    _this_thread.has_delayed_signal = not _is_handling_interrupt()
    with suppress(OSError):  # The terminal may be gone. print() is not safe in a signal handler.
        os.write(2, b"imgbuild will stop as soon as it has cleaned up\n")


def _interrupt() -> None:
    cancel_all_threads()
    raise KeyboardInterrupt


def _is_handling_interrupt() -> bool:
    """Return whether this is a `finally` or `except` block that runs because of an interrupt."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
