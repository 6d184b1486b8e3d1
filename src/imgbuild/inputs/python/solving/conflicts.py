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
    """When it was published. Empty if its index does not say."""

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
    asked: list[Requirement] = field(default_factory=list)

    @property
    def requests(self) -> list[str]:
        return _first([f"Asked for: {one}" for one in dict.fromkeys(self.asked)])

    def message(self, name: str) -> str:
        summary = self.reasonings[0]
        if self.dependencies and (self.reasonings[1:] or len(summary) > _LONGEST_REASONING):
            lines = _first(list(self.dependencies.values()))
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

    def __init__(self, as_of: date | None = None) -> None:
        self._as_of = as_of
        self._held_back: dict[str, _HeldBack] = {}
        self._plain: dict[str, CheckFailed] = {}
        self._causes: dict[str, _Cause] = defaultdict(_Cause)

    @property
    def exist(self) -> bool:
        return bool(self._plain or self._causes)

    def without_contradictions(
        self, wanted: list[Requirement], constraints: list[Requirement]
    ) -> list[Requirement]:
        """Note what contradicts an exact pin or names a URL, and return the rest."""
        by_name: dict[str, list[Requirement]] = defaultdict(list)
        for one in wanted:
            if one.requirement.url:
                advice = "Make it one of the sources, or name a version in 'python.overrides'."
                self._plain[one.name] = CheckFailed(f"{one} is a URL, which no hash pins", advice)
            else:
                by_name[one.name].append(one)
        kept = []
        for name, group in by_name.items():
            bounds = [*(one for one in constraints if one.name == name), *group]
            pin = next(filter(_exact, bounds), None)
            against = [one for one in bounds if pin and _contradicts(one, pin)]
            if against:
                message = f"{pin} contradicts {some([str(one) for one in against])}"
                self._plain[name] = CheckFailed(message, _ADVICE)
            if not set(against) & set(constraints):
                kept += [one for one in group if one not in against]
        return kept

    def blame(
        self, reasoning: str, wanted: list[Requirement], constraints: list[Requirement]
    ) -> list[Requirement]:
        """Note a failed resolution, and return the requirements to set aside for the next."""
        hints = {hint[1]: _HeldBack.from_hint(hint[0]) for hint in _HELD_BACK.finditer(reasoning)}
        reasoning = _HELD_BACK.sub("", reasoning)
        culprits = blamed(reasoning, wanted)
        dependencies = _dependencies(reasoning.partition("\nhint:")[0])
        dependents = {dependent for dependent, _, _ in dependencies}
        ends = [name for _, name, _ in dependencies if name not in dependents]
        ends = [*hints] or ends or [one.name for one in culprits] or [""]
        name = next((end for end in ends if end in self._causes), ends[0])
        cause = self._causes[name]
        cause.reasonings.append(reasoning)
        if new := hints.get(name):
            old = self._held_back.get(name, new)
            self._held_back[name] = max(old, new, key=lambda version: version.day)
        cause.dependencies |= {who: text for who, target, text in dependencies if target == name}
        cause.asked += [*culprits, *(one for one in constraints if one.name == name)]
        # Remove only one and keep the conflicting pin, so that all its conflicts are found.
        first = min(culprits, key=lambda one: one.name == name, default=None)
        return [one for one in culprits if first and one.name == first.name]

    def report(self, findings: Findings) -> None:
        problems = dict(self._plain)
        for name, cause in self._causes.items():
            if name not in self._held_back:
                earlier = [problems[name].message] if name in problems else []
                message = "\n".join([*earlier, cause.message(name)])
                problems[name] = CheckFailed(message, cause.advice())
        for name, problem in problems.items():
            findings.fail(Subject("python", item=name), problem)
        if self._held_back:
            item = "as_of" if len(self._held_back) > 1 else next(iter(self._held_back))
            findings.fail(Subject("python", item=item), self._newer_than_as_of())

    def _newer_than_as_of(self) -> CheckFailed:
        lines = [f"'as_of' is {self._as_of}, which hides versions that are required:"]
        for name, needed in self._held_back.items():
            cause = self._causes[name]
            when = f"was published on {needed.day}" if needed.day else "has no upload time"
            lines += [f"{name} {needed.version} {when}", *_first([*cause.dependencies.values()])]
            lines += cause.requests
        days = sorted(needed.day for needed in self._held_back.values())
        advice = (
            [f"Set 'as_of' to {days[-1]} or later, or require older versions."] if days[-1] else []
        )
        if not days[0]:
            advice.append(
                "Name an index without upload times in 'python.indexes', with 'as_of: false'."
            )
        return CheckFailed("\n".join(lines), " ".join(advice))


def blamed(reasoning: str, wanted: list[Requirement]) -> list[Requirement]:
    """Our own requirements that uv's explanation names."""
    clauses = re.findall(r"you require (.*?)(?:, we can conclude|$)", reasoning, re.MULTILINE)
    words = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", " ".join(clauses))}
    return [one for one in wanted if one.name in words]


def _dependencies(reasoning: str) -> list[tuple[str, str, str]]:
    """Each "A depends on B" of uv's reasoning: the two names, and the statement."""
    found = []
    for match in _DEPENDS.finditer(reasoning):
        dependent, dependent_name, *targets = match.groups()
        for target, name in zip(targets[::2], targets[1::2], strict=True):
            if target and name != "Python":
                text = f"{_short(dependent)} depends on {_short(target)}"
                found.append((dependent_name, name, text))
    return found


def _short(ranges: str) -> str:
    return re.sub(r"\|.*\|", "|...|", ranges)


def _first(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {rest} more"] if rest > 0 else lines


def _contradicts(one: Requirement, pin: Requirement) -> bool:
    version = _exact(pin) or ""
    return not one.allows(version) and (_exact(one) or "").partition("+")[0] != version


def lacking_wheels(reasoning: str) -> set[str]:
    """The projects with no matching wheel, for which a source distribution might work."""
    return set(re.findall(r"Wheels are required for `([\w.-]+)`", reasoning))


def _exact(wanted: Requirement) -> str | None:
    pins = (s.version for s in wanted.requirement.specifier if s.operator in ("==", "==="))
    return next((version for version in pins if "*" not in version), None)
