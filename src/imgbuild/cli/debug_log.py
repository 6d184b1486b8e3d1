"""Every event of a run, with its time, in a file beside the build log."""

import sys
import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from imgbuild import __version__
from imgbuild.core.events import Event
from imgbuild.core.masking import command_line, masked
from imgbuild.recipe.workspace import Workspace

_KEPT = 20


class DebugLog:
    """Lines wait in memory until the release is known. A failed write never fails the run."""

    def __init__(self) -> None:
        self._guard = threading.RLock()
        self._path: Path | None = None
        self._waiting: list[str] = []
        self.write(f"imgbuild {__version__}: {command_line(sys.argv[1:])}")

    def __call__(self, event: Event) -> None:
        if event.kind != "progress":
            time = f"{event.seconds:.2f}s" if event.seconds else ""
            facts = ", ".join(filter(None, (event.detail, time)))
            self.write(f"{event.kind}: {event.subject}" + (f" ({facts})" if facts else ""))

    def keep_for(self, workspace: Workspace, release: str) -> None:
        with suppress(OSError):
            self._path = workspace.log(release, "debug")
            for old in sorted(self._path.parent.glob("[0-9]*[0-9]-debug.log"))[: 1 - _KEPT]:
                old.unlink()
        self.write(f"release: {release}")

    def write(self, line: str) -> None:
        with self._guard, suppress(OSError):
            self._waiting.append(f"{datetime.now().astimezone():%T.%f}"[:-3] + f" {line}\n")
            if self._path:
                with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(masked("".join(self._waiting)))
                self._waiting.clear()
