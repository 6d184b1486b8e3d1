"""One policy for every server, engine and node: how long it may be silent, which of its failures
are tried again, and what the user is told. docs/guides/troubleshooting.md lists the same."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from itertools import count
from typing import TypeVar

from imgbuild.core import events, process
from imgbuild.core.errors import MissingResource

T = TypeVar("T")

LONGEST_WAIT = 120
"""A server that asks for a wait of more seconds than this is not waited for."""
SLOWEST_CALL = 600
"""Seconds for one call to an engine that answers others. Deleting a large image takes minutes."""
LONGEST_PAUSE_IN_TRANSFER = 3600
"""The same for a transfer. `docker save` writes a whole image to disk before its first byte."""


def silence_limit() -> int:
    """Return the seconds of silence allowed where an answer should come at once."""
    return _seconds_in("IMGBUILD_NETWORK_TIMEOUT", 20)


def busy_silence_limit() -> int:
    """Return the seconds of silence allowed to a download, or to an engine that is at work.

    A mirror may fetch a file before it answers, and a machine that is short of memory is slow.
    """
    return _seconds_in("IMGBUILD_NETWORK_TIMEOUT", 60)


def worker_silence_limit() -> int:
    """Return the seconds for which a compile worker may report nothing, as when it pulls a base."""
    return _seconds_in("IMGBUILD_WORKER_TIMEOUT", 900)


def _seconds_in(variable: str, default: int) -> int:
    setting = os.environ.get(variable, "")
    return int(setting) if setting.isdecimal() and int(setting) else default


class Fault(Enum):
    """Why an attempt failed. The value completes a sentence about the service."""

    THROTTLED = "is throttling requests"
    WANTS_LOGIN = "wants a login"
    SERVER_ERROR = "has a fault"
    CUT_SHORT = "broke off a transfer"
    UNREACHABLE = "is not reachable"
    SILENT = "is silent"
    COLLIDED = "lost a step that it shared with another build"


_DELAYS: dict[Fault, tuple[float, ...]] = {
    Fault.THROTTLED: (2, 4, 8, 16, 32),
    Fault.WANTS_LOGIN: (2, 4, 8),  # GitHub asks for one when it throttles a public repository.
    Fault.SERVER_ERROR: (0.5, 1),
    Fault.CUT_SHORT: (0.5, 1, 2, 4),
    Fault.UNREACHABLE: (0.5, 1),
    Fault.SILENT: (),  # More attempts would multiply the limit on silence.
    Fault.COLLIDED: (0, 0.5, 1),
}
# How git, uv, apt, Docker and urllib3 report each fault. The first that matches counts.
_WORDS = {
    Fault.THROTTLED: r"too ?many ?requests|rate limit|temporarily limiting|(error:|status) 429\b",
    Fault.SERVER_ERROR: r"(error:|status:?) 5\d\d\b|\b5\d\d +(internal|bad gate|service|gateway)",
    Fault.SILENT: r"timed out|(i/o |handshake |network |client\.)timeout|deadline exceeded",
    Fault.CUT_SHORT: r"connection reset|broken pipe|\bEOF\b",
}


def fault_in(output: str) -> Fault | None:
    """Return the fault that a program's error message reports, if it is a known one."""
    faults = (fault for fault, words in _WORDS.items() if re.search(words, output, re.IGNORECASE))
    return next(faults, None)


def retry_after_in(output: str) -> float:
    """Return the seconds that the last Retry-After header in some output asks for, or 0."""
    from email.utils import parsedate_to_datetime  # It is slow to import, and seldom needed.

    values = re.findall(r"(?i)\bretry-after: *(.*\S)", output)
    if not values:
        return 0
    if seconds := re.match(r"(\d+(?:\.\d+)?)s?(?:,|$)", values[-1]):
        return float(seconds[1])
    with suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(values[-1]) - datetime.now(UTC)).total_seconds(), 0)
    return 0


class ServiceFailed(MissingResource):
    """A server has failed, and its retries are used up."""


class Retryable(MissingResource):
    """A failure that may pass. `with_retries` tries again after it."""

    def __init__(
        self, message: str, advice: str, service: str, fault: Fault, retry_after: float = 0
    ) -> None:
        super().__init__(message, advice)
        self.service = service
        self.fault = fault
        self.retry_after = retry_after

    def final(self) -> ServiceFailed:
        """Return the same failure as one that is not tried again."""
        return ServiceFailed(self.message, self.advice)


@dataclass(frozen=True)
class Service:
    """A server, and what a user can do when it fails. Each way out follows "Try again, or"."""

    name: str
    way_out: str
    way_out_of_throttling: str = ""

    def failure(self, message: str, fault: Fault, retry_after: float = 0) -> Retryable:
        """Return the error for a failed attempt. A server that names a time is throttling."""
        fault = Fault.THROTTLED if retry_after else fault
        when = f"in {retry_after:.0f} s" if retry_after else "later"
        way_out = self.way_out
        if fault is Fault.THROTTLED:
            opening = f"The service {self.name} is throttling requests."
            way_out = self.way_out_of_throttling or way_out
        elif fault is Fault.SERVER_ERROR:
            opening = f"The fault is the server's, at {self.name}."
        elif fault is Fault.SILENT:
            opening = f"If {self.name} is only slow, raise IMGBUILD_NETWORK_TIMEOUT."
        else:
            opening = f"Check the network between here and {self.name}."
        advice = f"{opening} Try again {when}, or {way_out}."
        return Retryable(message, advice, self.name, fault, retry_after)


def with_retries(attempt: Callable[[], T], given_up: set[str] | None = None) -> T:
    """Return the result of the first attempt that does not raise `Retryable`.

    `given_up` collects the services whose retries ran out. From then on they get one attempt.
    """
    given_up = set() if given_up is None else given_up
    for number in count():
        try:
            return attempt()
        except Retryable as error:
            failure = error
        service = failure.service
        if service in given_up or not wait(service, failure.fault, number, failure.retry_after):
            break
    given_up.add(service)
    raise failure.final()


def wait(service: str, fault: Fault, attempt: int, retry_after: float = 0) -> bool:
    """Wait after a failed attempt, counted from 0. Return False if it is time to give up."""
    if attempt >= len(_DELAYS[fault]) or retry_after > LONGEST_WAIT:
        return False
    seconds = max(_DELAYS[fault][attempt], retry_after)
    events.note(f"{service} {fault.value}; trying again in {seconds:.3g} s")
    process.pause(seconds)
    return True
