"""All that a release asks of Python, in a form that says whether a lock still answers it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from packaging import requirements as pep508

from imgbuild.display import redact
from imgbuild.hashing import digest
from imgbuild.packages.project import Requirement
from imgbuild.packages.target import Target
from imgbuild.recipe.lock import Group
from imgbuild.recipe.release import Python


@dataclass(frozen=True)
class Request:
    python: Python
    target: Target
    as_of: date | None
    wanted: dict[Group, list[Requirement]]
    provided: frozenset[str]
    """Projects that no index is asked for: those that we build, and those that a base has."""

    @property
    def excluded(self) -> tuple[str, ...]:
        return tuple(sorted({*self.python.exclude, *self.provided}))

    def effective(self, wanted: list[Requirement]) -> list[Requirement]:
        """What counts on the target, after exclusions and overrides."""
        own = (Requirement(pep508.Requirement(line), "") for line in self.python.overrides)
        overrides = {one.name: one.requirement for one in own}
        return [
            Requirement(overrides[one.name], f"the override of {one.origin}")
            if one.name in overrides
            else one
            for one in wanted
            if self.target.needs(one.requirement) and one.name not in self.excluded
        ]

    def over(self, installed: Mapping[str, str]) -> "Request":
        """The request on a base that has packages. They stay, unless asked for otherwise."""
        unmet = {
            one.name
            for group in self.wanted.values()
            for one in self.effective(group)
            if one.name in installed
            and not one.requirement.specifier.contains(installed[one.name], prereleases=True)
        }
        kept = installed.keys() - unmet - {one.name for one in self.wanted["installer"]}
        return replace(self, provided=self.provided | kept)

    @property
    def digest(self) -> str:
        python = self.python
        wanted = {
            group: sorted({str(one.requirement) for one in self.effective(members)})
            for group, members in self.wanted.items()
        }
        return digest(
            [python.version, python.glibc, self.target.platform, str(self.as_of)],
            wanted,
            [sorted(python.overrides), self.excluded, sorted(python.from_source), python.prefer],
            [(redact(index.url), index.as_of) for index in python.indexes],
        )
