"""The kinds of failure, one for each exit code."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches


class Error(Exception):
    """A failure that the user can act on: what happened, and what to do next."""

    exit_code = 1

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice


class CheckFailed(Error):
    """An input is not what the release says, or a gate did not pass."""


class BadInput(Error):
    """Wrong usage, or an invalid file."""

    exit_code = 2


class MissingResource(Error):
    """Something is missing on this machine: an engine, the network, a GPU, memory or disk."""

    exit_code = 3


class Offline(MissingResource):
    """An input is missing, and --offline prevents downloading it."""

    def __init__(self, missing: str) -> None:
        advice = "Run 'imgbuild fetch RELEASE' with a network, or load a bundle."
        super().__init__(f"offline, and {missing}", advice)


class BuildFailed(Error):
    """A build step failed."""

    exit_code = 4


class Damaged(Exception):
    """An entry of the store is corrupt. After `repair`, the command can fetch it again."""

    def __init__(self, message: str, repair: Callable[[], object]) -> None:
        super().__init__(message)
        self.repair = repair


def did_you_mean(word: str, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """Return advice for an unknown name: the nearest known one, `otherwise`, or all of them."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean '{close[0]}'?"
    if otherwise is not None:
        return otherwise
    return f"Known: {', '.join(names)}." if names else ""
