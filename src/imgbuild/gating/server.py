"""A server that a gate checks, and that runs outside the gate's own container."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from imgbuild.gating.gpu.machine import Shortage
from imgbuild.image.results import Gpus
from imgbuild.recipe.gate import Gate


class Server(Protocol):
    @property
    def url(self) -> str: ...

    def logs(self) -> str | None:
        """Return the server's logs, or None if they cannot be read."""

    def confirm(self) -> None:
        """Raise unless the image under test is what has answered. Called after a pass."""

    def keep_jit_caches(self) -> None:
        """Store what the server has compiled. Called if its numbers pass too."""

    def shortage_behind(self, failure: str) -> Shortage | None:
        """Return the shortage that explains a failure, if any. Called after the server's stop."""


class Nodes(Protocol):
    """The nodes of a cluster gate, once each has the image."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def gpus(self) -> Gpus: ...

    def serving(self) -> AbstractContextManager[Server]:
        """Start the server, and stop it after the block."""


Reserve = Callable[[str, Gate], AbstractContextManager[Nodes]]


class Running:
    """A server that the user has started."""

    def __init__(self, url: str) -> None:
        self.url = url

    def logs(self) -> None:
        return None

    def confirm(self) -> None:
        """The image cannot be confirmed, so these results never count towards a tag."""

    def keep_jit_caches(self) -> None:
        """Its caches are the user's own."""

    def shortage_behind(self, failure: str) -> None:
        """The server's machine is not known, so no shortage can be seen."""


def log_problems(log: str, required: Sequence[str], forbidden: Sequence[str]) -> Iterator[str]:
    for pattern in required:
        if not re.search(pattern, log, re.MULTILINE):
            yield f"no node's log has a line that matches {pattern}"
    for pattern in forbidden:
        if line := next((line for line in log.splitlines() if re.search(pattern, line)), None):
            yield f"a node's log says: {line.strip()[:300]}"
