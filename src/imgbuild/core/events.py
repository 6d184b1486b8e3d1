"""Progress events. The steps emit them, and the command line displays them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from imgbuild.core.warning_kinds import Warn

Kind = Literal["start", "progress", "done", "failed", "note", "warning", "run", "ran"]
"""`run` and `ran` are the start and end of a command, or of a call to the Docker API."""


@dataclass(frozen=True)
class Event:
    kind: Kind
    subject: str
    detail: str = ""
    seconds: float = 0.0


_listeners: list[Callable[[Event], None]] = []


@contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(event: Event) -> None:
    """Tell every listener. One that fails, as when the terminal is gone, does not stop the work."""
    for listener in tuple(_listeners):
        with suppress(Exception):
            listener(event)


def note(message: str) -> None:
    emit(Event("note", message))


def warn(kind: Warn, message: str) -> None:
    assert isinstance(kind, Warn)
    emit(Event("warning", message))


@contextmanager
def step(subject: str) -> Iterator[Callable[[str], None]]:
    """Time a piece of work. It may report its progress through the function it is given."""
    began = time.monotonic()
    emit(Event("start", subject))
    try:
        yield lambda detail: emit(Event("progress", subject, detail, time.monotonic() - began))
    except BaseException:
        emit(Event("failed", subject, seconds=time.monotonic() - began))
        raise
    emit(Event("done", subject, seconds=time.monotonic() - began))
