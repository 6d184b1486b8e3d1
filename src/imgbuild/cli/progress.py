"""Progress on standard error: live on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from imgbuild import events
from imgbuild.display import duration, redact
from imgbuild.events import Event

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_PLAIN_INTERVAL = 30  # Seconds between the lines of one step in a CI log.


@contextmanager
def showing_progress() -> Iterator[None]:
    with ExitStack() as stack:
        display = _Terminal(stack) if sys.stderr.isatty() else _Plain()
        with events.listening(display):
            yield


def _line(event: Event) -> str | None:
    """What stays on the screen."""
    if event.kind in ("done", "failed"):
        return f"{event.subject}: {event.kind} in {duration(event.seconds)}"
    if event.kind == "warning":
        return f"{click.style('warning', fg='yellow')}: {redact(event.subject)}"
    return redact(event.subject) if event.kind == "note" else None


class _Plain:
    def __init__(self) -> None:
        self.last_shown: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        line = _line(event)
        is_due = event.seconds > self.last_shown.get(event.subject, 0) + _PLAIN_INTERVAL
        if event.kind == "progress" and is_due:
            self.last_shown[event.subject] = event.seconds
            line = f"{event.subject}: after {duration(event.seconds)}, {event.detail}"
        if line:
            click.echo(line, err=True)


class _Terminal:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.guard = threading.Lock()
        self.running: dict[str, tuple[float, str]] = {}
        self.live: Live | None = None

    def __call__(self, event: Event) -> None:
        from rich.text import Text

        with self.guard:
            live = self.live = self.live or self._start()
            if event.kind in ("start", "progress"):
                self.running[event.subject] = (time.monotonic() - event.seconds, event.detail)
            else:
                self.running.pop(event.subject, None)
        if line := _line(event):
            live.console.print(Text.from_ansi(line, style="dim" if event.kind == "done" else ""))

    def _start(self) -> "Live":
        from rich.console import Console
        from rich.live import Live

        live = Live(console=Console(stderr=True), get_renderable=self._steps, transient=True)
        return self.stack.enter_context(live)

    def _steps(self) -> "RenderableType":
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        for subject, (began, count) in list(self.running.items()):
            grid.add_row(Text(subject, "bold"), Text(count), duration(time.monotonic() - began))
        return grid
