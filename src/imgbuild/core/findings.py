"""Errors and warnings about a release, collected so that they are all reported together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from imgbuild.core.display import redact
from imgbuild.core.doubts import Accepted, Doubt
from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.core.warning_kinds import Warn

T = TypeVar("T")
Level = Literal["ok", "warning", "error"]


class Subject(NamedTuple):
    """What a finding is about. A plain string stands for the owner alone."""

    owner: str
    """A source, a dependency as SOURCE/DEP, a node, `python`, `apt` and so on."""
    kind: str = ""
    """`patch`, `merge`, `syntax` and so on."""
    item: str = ""


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    """For people. Programs read `owner` and `kind`."""
    detail: str
    advice: str
    exit_code: int
    owner: str
    kind: str
    doubt: Doubt | None = None
    """The entry of `accept` that accepts it."""
    warning: str | None = None
    """The name of a warning's kind."""
    needs_day: str | None = None
    """The `as_of` that would lift this error."""

    @property
    def item(self) -> str:
        """The patch, request or package that it is about, or ""."""
        return self.subject.removeprefix(f"{self.owner} {self.kind}").strip()


class Findings:
    """A thread-safe list of findings."""

    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def ok(self, subject: Subject | str, detail: str) -> None:
        self._findings.append(_finding("ok", subject, detail))

    def warn(self, kind: Warn, subject: Subject | str, detail: str, advice: str = "") -> None:
        finding = _finding("warning", subject, detail, advice)
        self._findings.append(replace(finding, warning=kind.name))

    def doubt(self, doubt: Doubt, subject: Subject | str, detail: str, advice: str = "") -> None:
        """Record an error that `settle` lifts if the release accepts this case."""
        advice = f"{advice} {doubt.advice}".strip()
        finding = _finding("error", subject, detail, advice, CheckFailed.exit_code)
        self._findings.append(replace(finding, doubt=doubt))

    def fail(self, subject: Subject | str, error: Error, needs_day: str | None = None) -> None:
        finding = _finding("error", subject, error.message, error.advice, error.exit_code)
        self._findings.append(replace(finding, needs_day=needs_day))

    def extend(self, findings: Iterable[Finding]) -> None:
        self._findings.extend(findings)

    def attempt(self, subject: Subject | str, work: Callable[[], T]) -> T | None:
        """Return the result of some work, or record its error and return None."""
        try:
            return work()
        except Error as error:
            self.fail(subject, error)
            return None

    def all(self) -> tuple[Finding, ...]:
        """Return the findings by subject, so that the order does not depend on the threads."""
        return tuple(sorted(self._findings, key=lambda finding: finding.owner))


def _finding(
    level: Level, subject: Subject | str, detail: str, advice: str = "", code: int = 0
) -> Finding:
    about = Subject(subject) if isinstance(subject, str) else subject
    shown = " ".join(filter(None, about))
    return Finding(level, shown, redact(detail), redact(advice), code, about.owner, about.kind)


def all_checked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the findings, with an error for each check that could not run."""
    return tuple(
        replace(one, level="error", warning=None, exit_code=MissingResource.exit_code)
        if one.warning == Warn.NOT_CHECKED.name
        else one
        for one in findings
    )


def settle(findings: Iterable[Finding], accepted: Accepted) -> tuple[Finding, ...]:
    """Return the findings, with each doubt that the release accepts turned into `ok`."""
    return tuple(
        replace(one, level="ok", detail=f"accepted: {one.detail}", advice="", exit_code=0)
        if one.level == "error" and one.doubt and one.doubt.is_in(accepted)
        else one
        for one in findings
    )


def exit_code(codes: Iterable[int]) -> int:
    """Return the lowest failing code: an error in the release outranks a missing resource."""
    return min(filter(None, codes), default=0)


def verdict(findings: Iterable[Finding]) -> int:
    return exit_code(finding.exit_code for finding in findings)


class ReleaseErrors(Error):
    """All the findings that prevent a build."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(one for one in findings if one.level != "ok")
        self.exit_code = verdict(self.findings)
        super().__init__("\n".join(f"{one.subject}: {one.detail}" for one in self.findings))
