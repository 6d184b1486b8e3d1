"""Reports a long command's progress to its engine, for `status` on any machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from imgbuild.cli.progress import Display
from imgbuild.core import events
from imgbuild.core.errors import Error
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.masking import masked
from imgbuild.engine.client import Engine
from imgbuild.fleet import activity
from imgbuild.image.record import this_account
from imgbuild.recipe.load import Recipe

FIRST_REPORT = 3  # Seconds. A quicker command costs the engine nothing.
_TIME_TO_END = 3


class _Steps(Display):
    def show(self, line: str, *, dim: bool = False) -> None:
        """Only the running steps are of use."""


@contextmanager
def reporting(command: str, recipe: Recipe) -> Iterator[None]:
    steps = _Steps(verbose=False)
    began = time.time()
    finished = threading.Event()

    def now() -> activity.Activity:
        with steps.guard:
            running = {masked(name): masked(detail) for name, (_, detail) in steps.steps.items()}
        return activity.Activity(
            command=command,
            tag=recipe.tag,
            by=this_account(),
            began=began,
            reported=time.time(),
            steps=running,
            log=_latest_log(recipe.workspace.root / ".imgbuild" / recipe.name / "logs", began),
        )

    @uninterrupted()
    def report() -> None:
        engine = Engine()
        pause = FIRST_REPORT
        with ExitStack() as shown:
            while not finished.wait(pause):
                pause = activity.BEAT
                with suppress(Error, OSError), shown.pop_all():  # The old one goes after the new.
                    shown.enter_context(activity.reporting(engine, now()))

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        with events.listening(steps):
            yield
    finally:
        finished.set()
        thread.join(_TIME_TO_END)


def _latest_log(folder: Path, began: float) -> str | None:
    """Return the log that was last written to. The debug log only counts if it is alone."""
    logs = [(path.stat().st_mtime, path) for path in folder.glob("*.log")]
    ours = [(not p.name.endswith("-debug.log"), at, p) for at, p in logs if at >= began - 1]
    return str(max(ours)[2]) if ours else None
