"""Progress on standard error: live on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from imgbuild.core import events
from imgbuild.core.display import duration, redact
from imgbuild.core.events import Event
from imgbuild.core.masking import masked

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

FIRST_REPORT = 10  # Seconds before a running step is shown.
NEXT_REPORT = 30  # Seconds between such lines in a CI log.


@contextmanager
def showing_progress(*, verbose: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        display = _Terminal(stack, verbose) if sys.stderr.isatty() else Display(verbose)
        with events.listening(display), _every_second(display.tick):
            yield


@contextmanager
def _every_second(tick: Callable[[], None]) -> Iterator[None]:
    finished = threading.Event()

    def loop() -> None:
        while not finished.wait(1):
            with suppress(OSError):  # The terminal may be gone.
                tick()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


class Display:
    """Plain lines, for a log. Work outside any step is shown as the command that it runs."""

    def __init__(self, verbose: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self.verbose = verbose
        self.clock = clock
        self.guard = threading.RLock()
        self.steps: dict[str, tuple[float, str]] = {}
        self.commands: list[str] = []
        self.due: dict[str, float] = {}
        self.last_shown = clock()

    def __call__(self, event: Event) -> None:
        with self.guard:
            self._track(event)
            if line := self._line(event):
                self.show(line, dim=event.kind in ("done", "ran"))
                self.last_shown = self.clock()

    def tick(self) -> None:
        now = self.clock()
        with self.guard:
            for subject, (began, detail) in self.rows().items():
                if now >= self.due.get(subject, began + FIRST_REPORT):
                    self.due[subject] = now + NEXT_REPORT
                    state = detail or "still running"
                    self.show(f"{subject}: after {duration(now - began)}, {state}")

    def rows(self) -> dict[str, tuple[float, str]]:
        """Return the running steps, each with the time that it began and its progress."""
        if self.steps or self.clock() < self.last_shown + FIRST_REPORT:
            return dict(self.steps)
        programs = (line.split()[0].rpartition("/")[2].lower() for line in self.commands[-1:])
        return {"imgbuild": (self.last_shown, "".join(f"waiting for {name}" for name in programs))}

    def show(self, line: str, *, dim: bool = False) -> None:
        click.echo(line, err=True)

    def _track(self, event: Event) -> None:
        if event.kind in ("start", "progress"):
            self.steps[event.subject] = (self.clock() - event.seconds, event.detail)
        elif event.kind in ("done", "failed"):
            self.steps.pop(event.subject, None)
            self.due.pop(event.subject, None)
        elif event.kind == "run" and not event.subject.endswith(" dial-stdio"):
            self.commands.append(event.subject)
        elif event.kind == "ran" and event.subject in self.commands:
            self.commands.remove(event.subject)

    def _line(self, event: Event) -> str | None:
        """Return the permanent line to print for an event, if any."""
        if event.kind in ("done", "failed"):
            return f"{event.subject}: {event.kind} in {duration(event.seconds)}"
        if event.kind == "warning":
            return f"{click.style('warning', fg='yellow')}: {redact(event.subject)}"
        if event.kind == "ran" and self.verbose:
            facts = ", ".join(filter(None, (f"{event.seconds:.2f}s", event.detail)))
            return masked(f"+ {event.subject} ({facts})")
        return redact(event.subject) if event.kind == "note" else None


class _Terminal(Display):
    """A live display. It starts when there is something to show, since rich is slow to import."""

    def __init__(self, stack: ExitStack, verbose: bool) -> None:
        super().__init__(verbose)
        self.stack = stack
        self.live: Live | None = None

    def tick(self) -> None:
        with self.guard:
            if self.rows():
                self._live()

    def show(self, line: str, *, dim: bool = False) -> None:
        from rich.text import Text

        self._live().console.print(Text.from_ansi(line, style="dim" if dim else ""))

    def _live(self) -> "Live":
        from rich.console import Console
        from rich.live import Live

        if not self.live:
            live = Live(console=Console(stderr=True), get_renderable=self._grid, transient=True)
            self.live = live
            self.stack.callback(_erase, live)
            live.start()
        return self.live

    def _grid(self) -> "RenderableType":
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        for subject, (began, detail) in self.rows().items():
            grid.add_row(Text(subject, "bold"), Text(detail), duration(self.clock() - began))
        return grid


def _erase(live: "Live") -> None:
    with suppress(OSError):  # The terminal may be gone.
        live.stop()
