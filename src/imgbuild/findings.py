"""What a run learns about a release, gathered so that all its faults are reported together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar

from imgbuild.display import redact
from imgbuild.errors import Error

T = TypeVar("T")
Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    detail: str
    advice: str = ""
    exit_code: int = 0

    @property
    def owner(self) -> str:
        """The subject's first word: a source, a dependency, `python`, `apt` and so on."""
        return self.subject.partition(" ")[0]

    @property
    def topic(self) -> str:
        """Its second word, if it has one: `patch`, `merge`, `syntax` and so on."""
        return self.subject.partition(" ")[2].partition(" ")[0]


class Findings:
    """A list that several threads add to."""

    def __init__(self) -> None:
        self._found: list[Finding] = []

    def ok(self, subject: str, detail: str) -> None:
        self._found.append(Finding("ok", subject, redact(detail)))

    def warn(self, subject: str, detail: str, advice: str = "") -> None:
        self._found.append(Finding("warning", subject, redact(detail), advice))

    def fail(self, subject: str, error: Error) -> None:
        detail, advice = redact(error.message), redact(error.advice)
        self._found.append(Finding("error", subject, detail, advice, error.exit_code))

    def attempt(self, subject: str, work: Callable[[], T]) -> T | None:
        """The result of some work, or None once its failure is on the list."""
        try:
            return work()
        except Error as error:
            self.fail(subject, error)
            return None

    def all(self) -> tuple[Finding, ...]:
        """Grouped by what they are about, so that the order does not depend on the threads."""
        return tuple(sorted(self._found, key=lambda found: found.owner))


def exit_code(codes: Iterable[int]) -> int:
    """The lowest failing code: a fault in the release counts for more than one of the machine."""
    return min(filter(None, codes), default=0)


def verdict(findings: Iterable[Finding]) -> int:
    return exit_code(finding.exit_code for finding in findings)


class Faults(Error):
    """Everything that stands in the way of a build."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(found for found in findings if found.level != "ok")
        self.exit_code = verdict(self.findings)
        super().__init__("\n".join(f"{found.subject}: {found.detail}" for found in self.findings))
