"""BuildKit's progress stream, turned into events and a log."""

import json
import math
import re
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any

from imgbuild.core import display, events
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine import diagnosis
from imgbuild.recipe.stage_name import StageName

_STEP = re.compile(r"\[(?:\S+/\S+ )?([a-z][\w.-]*) +(\d+)/(\d+)\] RUN ")
_FIRST_STEP = "[internal] load build definition"
# A script in a stage tells the user `imgbuild: note: TEXT` or `imgbuild: warning: KIND: TEXT`.
MESSAGE = re.compile(rf"imgbuild: (?:note|warning: ({'|'.join(Warn.__members__)})): (.*)")
_UNIT = "imgbuild: unit: "
_HEARTBEAT = "imgbuild: working"
_COUNT = re.compile(r"\[ *((\d+)(?:/(\d+)|%))\]")
_BEFORE_AN_ESTIMATE = 60  # Seconds.
_UPLOAD = "send the inputs to the builder"
_SMALL_UPLOAD = 100 << 20


@dataclass
class Step:
    stage: StageName
    shown: bool
    began: float | None = None
    ended: bool = False
    error: str = ""
    lines: list[str] = field(default_factory=list)
    unfinished: bytes = b""
    count: str = ""
    """The build tool's own count, such as 12/80."""
    fraction: float = 0
    steps_after: int | None = None
    """For a RUN, how many steps of its stage come after it."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began if self.began else 0

    @property
    def has_printed(self) -> bool:
        """Whether the step printed in this run, which shows that it was not cached."""
        return self.began is not None and bool(self.lines)

    def cause(self) -> str:
        return diagnosis.cause(self.lines) or self.error


StepTest = Callable[[Step], bool]


class Observer:
    """Receives the compile events of one BuildKit run."""

    def __init__(self, worker: str | None = None) -> None:
        self.worker = worker
        self.last_heard = time.monotonic()

    def unit(self, stage: StageName, report: str) -> None:
        pass

    def finished(self, stage: StageName) -> None:
        pass

    def fraction_done(self, stage: StageName) -> float | None:
        """Return a better measure than the build tool's count, if the observer has one."""
        return None


class Progress:
    def __init__(self, log: IO[str], observer: Observer | None = None) -> None:
        self.log = log
        self.observer = observer or Observer()
        self.steps: dict[str, Step] = {}
        self.other_output: list[str] = []
        self.messages_shown: set[str] = set()
        self.uploads: dict[tuple[str, str], dict[str, Any]] = {}
        self.upload: Step | None = None
        self.began: datetime | None = None
        """When this build started, by the builder's clock."""

    def follow(self, stream: Iterable[bytes]) -> Iterator[None]:
        """Read the stream, yielding after each message."""
        for status in self._documents(stream):
            self.observer.last_heard = time.monotonic()
            for vertex in status.get("vertexes", ()):
                self._register(vertex)
            for entry in status.get("logs", ()):
                step = self.steps[entry["vertex"]]
                if not self._is_replayed(entry.get("timestamp")):
                    self._begin(step)
                self._output(step, b64decode(entry.get("data") or ""))
            for vertex in status.get("vertexes", ()):
                self._advance(self.steps[vertex["digest"]], vertex)
            self._follow_uploads(status.get("statuses", ()))
            self.log.flush()
            yield
        if self.upload:
            self._emit(self.upload, "failed")

    def failed(self) -> Step | None:
        errors = (step for step in self.steps.values() if step.error)
        return next((step for step in errors if "cancel" not in step.error[-40:].lower()), None)

    def _documents(self, stream: Iterable[bytes]) -> Iterator[dict[str, Any]]:
        """Yield each JSON object. Older buildx spreads one over many lines, and newer does not."""
        pending: list[bytes] = []
        for line in stream:
            if not pending and not line.startswith((b'{"', b"{\n")):
                self.other_output.append(display.redact(line.decode(errors="replace").rstrip()))
                self.log.write(f"{self.other_output[-1]}\n")
                continue
            pending.append(line)
            if line.startswith((b'{"', b"}")) and line.endswith(b"}\n"):
                yield json.loads(b"".join(pending))
                pending.clear()

    def _follow_uploads(self, statuses: Iterable[dict[str, Any]]) -> None:
        """Show the uploads, which run in parallel, as one step."""
        ours = [status for status in statuses if status.get("id", "").startswith("transferring")]
        if not ours:
            return
        self.uploads |= {(status["vertex"], status["id"]): status for status in ours}
        sent = sum(status.get("current", 0) for status in self.uploads.values())
        if all(status.get("completed") for status in self.uploads.values()):
            if self.upload:
                self._emit(self.upload, "done")
            self.upload = None
            self.uploads.clear()
        elif sent > _SMALL_UPLOAD:
            self.upload = self.upload or Step(StageName(_UPLOAD), True, began=time.monotonic())
            self._emit(self.upload, "progress", display.size(sent))

    def _is_replayed(self, moment: str | None) -> bool:
        """Return whether a report is from before this build. BuildKit repeats a shared step's."""
        return bool(moment and self.began and datetime.fromisoformat(moment) < self.began)

    def _register(self, vertex: dict[str, Any]) -> None:
        name = vertex.get("name", "")
        if not self.began and name.startswith(_FIRST_STEP) and vertex.get("started"):
            self.began = datetime.fromisoformat(vertex["started"])
        if vertex["digest"] not in self.steps:
            run = _STEP.match(name)
            exporting = name.startswith("exporting to") and "client" not in name
            stage = run[1] if run else "export" if exporting else name[:60]
            step = Step(StageName(stage), shown=bool(run or exporting))
            step.steps_after = int(run[3]) - int(run[2]) if run else None
            self.steps[vertex["digest"]] = step

    def _advance(self, step: Step, vertex: dict[str, Any]) -> None:
        if step.ended or not vertex.get("started"):
            return
        # A compile first waits for its turn, so it is timed from its first output.
        is_waiting = step.stage.compiles and (vertex.get("error") or not vertex.get("completed"))
        is_cached = vertex.get("cached") or self._is_replayed(vertex.get("completed"))
        if not (is_waiting or is_cached or self._is_replayed(vertex["started"])):
            self._begin(step)
        if vertex.get("completed"):
            if step.unfinished:
                self._output(step, b"\n")
            step.ended = True
            step.error = display.redact(vertex.get("error", ""))
            state = "cached" if is_cached else f"done in {step.seconds:.1f} s"
            self.log.write(f"[{step.stage}] {step.error or state}\n")
            self._emit(step, "failed" if step.error else "done")
            if step.stage.compiles and not step.error:
                self.observer.finished(step.stage)

    def _begin(self, step: Step) -> None:
        if step.began is None:
            step.began = time.monotonic()
            self._emit(step, "start")

    def _output(self, step: Step, data: bytes) -> None:
        *lines, step.unfinished = (step.unfinished + data).split(b"\n")
        for raw in lines:
            line = display.redact(raw.decode(errors="replace").rstrip())
            if line == _HEARTBEAT:
                continue
            self.log.write(f"[{step.stage}] {line}\n")
            if line.startswith(_UNIT):
                self.observer.unit(step.stage, line.removeprefix(_UNIT))
                self._emit_progress(step)
                continue
            step.lines.append(line)
            if (message := MESSAGE.match(line)) and line not in self.messages_shown:
                self.messages_shown.add(line)
                if message[1]:
                    events.warn(Warn[message[1]], message[2])
                else:
                    events.note(message[2])
            if count := _COUNT.match(line):
                step.count = count[1]
                step.fraction = int(count[2]) / max(int(count[3] or 100), 1)
                self._emit_progress(step)

    def _emit_progress(self, step: Step) -> None:
        details = [step.count] if step.count else []
        done = self.observer.fraction_done(step.stage) or step.fraction
        if 0 < done < 1 and step.seconds > _BEFORE_AN_ESTIMATE:
            minutes = math.ceil(step.seconds * (1 - done) / done / 60)
            details.append(f"about {display.plural(minutes, 'minute')} left")
        if details:
            self._emit(step, "progress", ", ".join(details))

    def _emit(self, step: Step, kind: events.Kind, detail: str = "") -> None:
        if step.shown and step.began is not None:
            place = f" on {self.observer.worker}" if self.observer.worker else ""
            events.emit(events.Event(kind, step.stage + place, detail, step.seconds))
