"""Finds all unsatisfiable requirements. uv stops at the first, so each is removed in turn."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date

from packaging.utils import canonicalize_name

from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.python.project.requirement import Requirement

_ADVICE = "Resolve the conflict with 'python.overrides' or 'python.exclude', or change the pin."
_ON_A_LATER_INDEX = "may be available on a subsequent index"
_LIMIT_INDEX = (
    "Only the first index that has a package is used. "
    "Check which should serve this one, with 'packages' in 'python.indexes'."
)
_HELD_BACK = re.compile(r"\n?^hint: `([\w.-]+)[^`]*` .*exclude-newer.*", re.MULTILINE)
_PUBLISHED = re.compile(r"\bv(\d\S*?)(?:,(?: was)? published at ([\d-]{10})|\. )")
_LONGEST_REASONING = 700
_MOST_LINES = 12
_TERM = r"(\w[\w.-]*\w|\w)(?:\[[^\]]*\])?(?:\{[^}]*\})?(?:[<>=!~][^\s]*[\w*+])?"
_DEPENDS = re.compile(
    rf"(?:all versions of )?({_TERM}) depends? on ({_TERM})"
    rf"(?: and ({_TERM})(?=[,.]?$|, | and ))?",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _HeldBack:
    """A version that would meet a requirement, but that `as_of` hides."""

    version: str
    day: str
    """The day on which it was published, or "" if its index does not say."""

    @classmethod
    def from_hint(cls, hint: str) -> "_HeldBack":
        match = _PUBLISHED.search(hint)
        return cls(*match.groups("")) if match else cls("", "")


@dataclass
class _Cause:
    """The failures that are caused by one package."""

    reasonings: list[str] = field(default_factory=list)
    dependencies: dict[str, str] = field(default_factory=dict)
    """For each package that depends on it, uv's last statement, which sums up the others."""
    requirements: list[Requirement] = field(default_factory=list)
    """The release's requirements and constraints that are involved."""

    @property
    def requests(self) -> list[str]:
        return _truncated([f"Asked for: {need}" for need in dict.fromkeys(self.requirements)])

    def message(self, name: str) -> str:
        """Return uv's explanation, or a summary of it if it is long or there are several."""
        summary = self.reasonings[0]
        if self.dependencies and (self.reasonings[1:] or len(summary) > _LONGEST_REASONING):
            lines = _truncated(list(self.dependencies.values()))
            missing = re.search(r"[\w.-]+ was not found in the package registry", summary)
            title = missing[0] if missing else f"no available version of {name} meets all of these"
            summary = "\n".join([f"{title}:", *lines])
        elif len(summary) > _LONGEST_REASONING:
            half = _LONGEST_REASONING // 2
            summary = f"{summary[:half]} ... {summary[-half:]}"
        return "\n".join([summary, *self.requests])

    def advice(self) -> str:
        is_hidden = any(_ON_A_LATER_INDEX in reasoning for reasoning in self.reasonings)
        return _LIMIT_INDEX if is_hidden else _ADVICE


class Conflicts:
    """Collects conflicts over several resolutions, to report one error for each cause."""

    def __init__(self, as_of: date | None) -> None:
        self._as_of = as_of
        self._held_back: dict[str, _HeldBack] = {}
        self._simple_errors: dict[str, CheckFailed] = {}
        self._causes: dict[str, _Cause] = defaultdict(_Cause)

    @property
    def exist(self) -> bool:
        return bool(self._simple_errors or self._causes)

    def without_contradictions(
        self, wanted: list[Requirement], constraints: list[Requirement]
    ) -> list[Requirement]:
        """Record each requirement that contradicts a pin or is a URL, and return the rest."""
        by_name: dict[str, list[Requirement]] = defaultdict(list)
        for need in wanted:
            if need.requirement.url:
                advice = "Make it one of the sources, or name a version in 'python.overrides'."
                message = f"{need} is a URL, which no hash pins"
                self._simple_errors[need.name] = CheckFailed(message, advice)
            else:
                by_name[need.name].append(need)
        kept = []
        for name, group in by_name.items():
            bounds = [*(need for need in constraints if need.name == name), *group]
            pin = next(filter(_exact_version, bounds), None)
            against = [need for need in bounds if pin and _contradicts(need, pin)]
            if against:
                message = f"{pin} contradicts {some([str(need) for need in against])}"
                self._simple_errors[name] = CheckFailed(message, _ADVICE)
            if not set(against) & set(constraints):
                kept += [need for need in group if need not in against]
        return kept

    def blame(
        self, reasoning: str, wanted: list[Requirement], constraints: list[Requirement]
    ) -> list[Requirement]:
        """Record a failed resolution, and return the requirements to leave out of the next."""
        hints = {hint[1]: _HeldBack.from_hint(hint[0]) for hint in _HELD_BACK.finditer(reasoning)}
        reasoning = _HELD_BACK.sub("", reasoning)
        culprits = blamed(reasoning, wanted)
        dependencies = _dependencies(reasoning.partition("\nhint:")[0])
        # The cause is a package that `as_of` hides, or else the end of a chain of dependencies.
        dependents = {dependent for dependent, _, _ in dependencies}
        ends = [name for _, name, _ in dependencies if name not in dependents]
        ends = [*hints] or ends or [need.name for need in culprits] or [""]
        name = next((end for end in ends if end in self._causes), ends[0])
        cause = self._causes[name]
        cause.reasonings.append(reasoning)
        if new := hints.get(name):
            old = self._held_back.get(name, new)
            self._held_back[name] = max(old, new, key=lambda version: version.day)
        cause.dependencies |= {who: text for who, target, text in dependencies if target == name}
        cause.requirements += [*culprits, *(need for need in constraints if need.name == name)]
        # Leave out only one package, and keep the cause's own pin if possible, so that all its
        # conflicts are found.
        first = min(culprits, key=lambda need: need.name == name, default=None)
        return [need for need in culprits if first and need.name == first.name]

    def report(self, findings: Findings) -> None:
        """Report one error for each cause, and one for all that `as_of` hides."""
        problems = dict(self._simple_errors)
        for name, cause in self._causes.items():
            if name not in self._held_back:
                earlier = [problems[name].message] if name in problems else []
                message = "\n".join([*earlier, cause.message(name)])
                problems[name] = CheckFailed(message, cause.advice())
        for name, problem in problems.items():
            findings.fail(Subject("python", item=name), problem)
        if self._held_back:
            item = "as_of" if len(self._held_back) > 1 else next(iter(self._held_back))
            day = max(needed.day for needed in self._held_back.values()) or None
            findings.fail(Subject("python", item=item), self._newer_than_as_of(), day)

    def _newer_than_as_of(self) -> CheckFailed:
        """Return one error for all the required versions that `as_of` hides."""
        lines = [f"'as_of' is {self._as_of}, which hides versions that are required:"]
        for name, needed in self._held_back.items():
            cause = self._causes[name]
            when = f"was published on {needed.day}" if needed.day else "has no upload time"
            lines.append(f"{name} {needed.version} {when}")
            lines += _truncated([*cause.dependencies.values()])
            lines += cause.requests
        days = sorted(needed.day for needed in self._held_back.values())
        advice = []
        if days[-1]:
            advice.append(f"Set 'as_of' to {days[-1]} or later, or require older versions.")
        if not days[0]:
            advice.append(
                "Name an index without upload times in 'python.indexes', with 'as_of: false'."
            )
        return CheckFailed("\n".join(lines), " ".join(advice))


def blamed(reasoning: str, wanted: list[Requirement]) -> list[Requirement]:
    """Return those of the `wanted` requirements that uv's explanation names."""
    clauses = re.findall(r"you require (.*?)(?:, we can conclude|$)", reasoning, re.MULTILINE)
    words = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", " ".join(clauses))}
    return [need for need in wanted if need.name in words]


def _dependencies(reasoning: str) -> list[tuple[str, str, str]]:
    """Return each "A depends on B" of uv's reasoning, as the two names and the statement."""
    statements = []
    for match in _DEPENDS.finditer(reasoning):
        dependent, dependent_name, *targets = match.groups()
        for target, name in zip(targets[::2], targets[1::2], strict=True):
            if target and name != "Python":
                text = f"{_short(dependent)} depends on {_short(target)}"
                statements.append((dependent_name, name, text))
    return statements


def _short(ranges: str) -> str:
    """Return a list of version ranges with its middle left out."""
    return re.sub(r"\|.*\|", "|...|", ranges)


def _truncated(lines: list[str]) -> list[str]:
    """Return the first few lines, and a count of the rest."""
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {rest} more"] if rest > 0 else lines


def _contradicts(need: Requirement, pin: Requirement) -> bool:
    """Return whether a requirement rules out an exact pin. A local variant of it does not."""
    version = _exact_version(pin) or ""
    return not need.allows(version) and (_exact_version(need) or "").partition("+")[0] != version


def lacking_wheels(reasoning: str) -> set[str]:
    """Return the projects with no matching wheel, for which a source distribution might work."""
    return set(re.findall(r"Wheels are required for `([\w.-]+)`", reasoning))


def _exact_version(wanted: Requirement) -> str | None:
    """Return the version that a requirement pins exactly, or None."""
    pins = (s.version for s in wanted.requirement.specifier if s.operator in ("==", "==="))
    return next((version for version in pins if "*" not in version), None)
