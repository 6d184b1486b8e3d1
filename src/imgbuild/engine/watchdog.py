"""Tells an engine that is silently at work from one that is frozen.

`docker save`, `docker load`, a compile and a gate may rightly print nothing for minutes. So while
such work is silent, the engine is asked a quick question on another connection. The work is given
up only if the engine neither moves data nor answers, for the whole limit on silence.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, cast

from imgbuild.core import retry
from imgbuild.core.errors import MissingResource
from imgbuild.engine.errors import Frozen, Stalled

CHECK_EVERY = 0.2  # Seconds.
_QUESTIONS_PER_LIMIT = 4


@dataclass
class Watchdog:
    subject: str
    """The engine or builder, as messages name it."""
    answers_within: Callable[[float], bool]
    """Asks it a question, and returns whether it answered within so many seconds."""
    longest_pause: float = math.inf
    """The seconds for which the work may stand still, even if the questions are answered."""
    _moved_at: float = field(default_factory=time.monotonic)
    _answered_at: float = -math.inf
    _asked_at: float = -math.inf

    def note_progress(self) -> None:
        self._moved_at = time.monotonic()

    def watched(self, stream: IO[bytes]) -> IO[bytes]:
        """Return a stream for `tarfile`, on which each read or write counts as progress."""
        return cast(IO[bytes], _WatchedStream(stream, self))

    def check(self) -> None:
        """Raise if the work should be given up. Call this often, while waiting for the work."""
        now = time.monotonic()
        if now - self._moved_at > self.longest_pause:
            message = f"a transfer on {self.subject} made no progress in {self.longest_pause:g} s"
            raise Stalled(message, "Run it again.")
        limit = retry.busy_silence_limit()
        if now - max(self._moved_at, self._asked_at) < limit / _QUESTIONS_PER_LIMIT:
            return
        has_answered = self.answers_within(limit)
        self._asked_at = time.monotonic()
        if has_answered:
            self._answered_at = self._asked_at
        elif self._asked_at - max(self._moved_at, self._answered_at) >= limit:
            raise Frozen(self.subject, limit)

    @contextmanager
    def guarding(self, abort: Callable[[], None]) -> Iterator[None]:
        """Check from another thread during the block. To give up, call `abort`, and raise."""
        has_ended = threading.Event()
        failures: list[MissingResource] = []

        def keep_checking() -> None:
            with suppress(KeyboardInterrupt):
                try:
                    while not has_ended.wait(CHECK_EVERY):
                        self.check()
                except MissingResource as failure:
                    failures.append(failure)
                    if not has_ended.is_set():
                        abort()

        threading.Thread(target=keep_checking, daemon=True).start()
        try:
            yield
        except Exception:
            if not failures:  # Otherwise this error is only a result of `abort`.
                raise
        finally:
            has_ended.set()
        if failures:
            raise failures[0]


@dataclass(frozen=True)
class _WatchedStream:
    stream: IO[bytes]
    watchdog: Watchdog

    def read(self, size: int = -1) -> bytes:
        data = self.stream.read(size)
        self.watchdog.note_progress()
        return data

    def write(self, data: bytes) -> int:
        count = self.stream.write(data)
        self.watchdog.note_progress()
        return count
