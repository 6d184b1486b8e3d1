"""How long to wait for a server that limits its clients."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from imgbuild.core import events, process

DELAYS = (2, 4, 8, 16, 32)
LONGEST = 120
"""A server that asks for more seconds than this is not waited for."""


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, or 0."""
    if header.isdecimal():
        return int(header)
    with suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    return 0


def wait(reason: str, attempt: int, asked: float = 0) -> bool:
    """Wait after a refused attempt, counted from 0. False if it is time to give up."""
    if attempt >= len(DELAYS) or asked > LONGEST:
        return False
    seconds = max(DELAYS[attempt], asked)
    events.note(f"{reason}; trying again in {seconds:.0f} s")
    process.pause(seconds)
    return True
