"""What the records beside an image share: how copies are joined, and how entries are ordered.

A record only grows, and joining copies gives the same result in any order. So several machines can
write one record at the same time, with no lock between them.
"""

import getpass
import socket
import time
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime
from typing import ClassVar, Self, TypeVar

from imgbuild.recipe.model import Model

E = TypeVar("E", bound=Model)


class Record(Model):
    KIND: ClassVar[str]
    subject: str
    """The identity or the tag that it is about."""

    def joined(self, other: Self) -> Self:
        """Return all that two copies know."""
        raise NotImplementedError

    def public(self) -> Self:
        """Return it for a registry or a bundle: with no output, account, host or path."""
        raise NotImplementedError

    def after_damage(self) -> Self:
        """Return what can still be trusted if another copy cannot be read."""
        return self

    @property
    def is_empty(self) -> bool:
        return self == type(self)(subject=self.subject)


def one_of_each(
    entries: Iterable[E], key: Callable[[E], Hashable], version: Callable[[E], int] = lambda _: 0
) -> list[E]:
    """Return the latest version of each entry. A whole copy wins over a public one."""

    def rank(entry: E) -> tuple[int, int, str]:
        text = entry.model_dump_json()
        return version(entry), len(text), text

    return list({key(entry): entry for entry in sorted(entries, key=rank)}.values())


def time_after(times: Iterable[int]) -> int:
    """Return the present time in microseconds, but later than all of some times.

    So an entry comes after all that its writer has seen, even if the machines' clocks differ.
    """
    return max(time.time_ns() // 1000, max(times, default=0) + 1)


def date_of(microseconds: int) -> str:
    """Return a time for people. An entry from an older store has only a serial number."""
    if microseconds < 10**12:
        return "an earlier version"
    return f"{datetime.fromtimestamp(microseconds / 1e6).astimezone():%Y-%m-%d %H:%M}"


def this_account() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run with a user ID that has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
