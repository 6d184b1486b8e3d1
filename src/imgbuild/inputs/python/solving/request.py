"""A release's Python requirements, with a digest that shows whether a lock is still valid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple, TypeVar

from packaging.version import Version

from imgbuild.core.display import redact
from imgbuild.core.hashing import digest
from imgbuild.inputs.python.project.reader import Extras
from imgbuild.inputs.python.project.requirement import Needs, Option, Requirement
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.lock import Group
from imgbuild.recipe.release import Python

T = TypeVar("T")

ANY_BUILD = "every build"
"""Stands for the name of a build, where something applies to all."""


class Upgrade(NamedTuple):
    version: str
    is_exact: bool
    """Whether exactly this version is used. If not, a newer version stays."""

    def is_newer_than(self, version: str) -> bool:
        return Version(self.version) > Version(version)


@dataclass(frozen=True)
class Request:
    """All that a resolution must satisfy."""

    python: Python
    target: Target
    as_of: date | None
    wanted: dict[Group, list[Requirement]]
    """The direct requirements of each group: "run", "build" and "installer"."""
    overrides: tuple[Requirement, ...]
    ours: Mapping[str, Extras | None]
    """The projects that we build, with their extras."""
    builds: Mapping[str, list[Requirement]]
    """The group "build" of `wanted`, by the source that asks for it."""
    upgrades: Mapping[str, Upgrade] = field(default_factory=dict)
    constraints: tuple[Requirement, ...] = ()
    options: tuple[Option, ...] = ()
    in_base: Mapping[str, str] = field(default_factory=dict)
    """The projects that stay as an overlay's base has them, with their versions."""

    @property
    def provided(self) -> set[str]:
        """The projects that no index is asked for."""
        return {*self.ours, *self.in_base}

    @cached_property
    def excluded(self) -> tuple[str, ...]:
        return tuple(sorted({*self.python.exclude, *self.provided}))

    @cached_property
    def active_overrides(self) -> dict[str, list[Requirement]]:
        """The overrides whose markers hold on the target, by project.

        The others replace nothing.
        """
        active: dict[str, list[Requirement]] = {}
        for need in filter(self.target.needs, self.overrides):
            active.setdefault(need.name, []).append(need)
        return active

    def applying(self, wanted: Iterable[Requirement], extra: str = "") -> list[Requirement]:
        """Return the requirements that apply to the target, after exclusions and overrides."""
        counted = []
        for need in wanted:
            if self.target.needs(need, extra) and need.name not in self.python.exclude:
                origin = f"the override of {need.origin}"
                overrides = self.active_overrides.get(need.name, ())
                replaced = [Requirement(o.requirement, origin, need.implied) for o in overrides]
                counted += replaced or [need]
        return counted

    def effective(self, wanted: Iterable[Requirement]) -> list[Requirement]:
        """Return the requirements that are resolved against an index."""
        return [need for need in self.applying(wanted) if need.name not in self.excluded]

    def stands(self, need: Requirement) -> bool:
        """Return whether a requirement is resolved against an index, with no override."""
        return self.effective([need]) == [need]

    def plus(self, needs: Needs) -> "Request":
        """Return the request with more to install in the image."""
        return replace(
            self,
            wanted=self.wanted | {"run": _joined(self.wanted["run"], needs.requires)},
            constraints=tuple(_joined(self.constraints, needs.constraints)),
            options=tuple(_joined(self.options, needs.options)),
        )

    def over(self, installed: Mapping[str, str]) -> "Request":
        """Return the request on top of a base's packages.

        Each of them stays, unless a requirement rules out its version, a source builds it, or it is
        the installer.
        """
        groups = (*self.wanted.values(), self.constraints, self.overrides)
        unmet = {
            need.name
            for group in groups
            for need in self.effective(group)
            if need.name in installed and not need.allows(installed[need.name])
        }
        replaced = unmet | self.ours.keys() | {need.name for need in self.wanted["installer"]}
        return replace(self, in_base={n: v for n, v in installed.items() if n not in replaced})

    @property
    def implied(self) -> dict[str, tuple[Group, Requirement]]:
        """The requirements that `digest` leaves out, by the line that a lock holds for each."""
        return {
            f"{group}: {redact(str(need.requirement))}": (group, need)
            for group, members in self.wanted.items()
            for need in self.applying(need for need in members if need.implied)
            if need.name not in self.ours
        }

    @property
    def digest(self) -> str:
        """Existing locks hold this digest, so its inputs must never change."""
        python = self.python
        overrides = {need.name: need for need in self.overrides}
        wanted = {
            group: sorted(
                {
                    str(overrides.get(need.name, need).requirement)
                    for need in members
                    if not need.implied
                    and self.target.needs(need)
                    and need.name not in self.excluded
                }
            )
            for group, members in self.wanted.items()
        }
        return digest(
            [python.version, python.glibc, self.target.platform, str(self.as_of)],
            wanted,
            [sorted(python.overrides), self.excluded, sorted(python.from_source), python.prefer],
            [
                (redact(index.url), index.as_of, *sorted(index.packages or ()))
                for index in python.indexes
            ],
            *sorted(self.upgrades.items()),
        )


def _joined(first: Iterable[T], second: Iterable[T]) -> list[T]:
    return list(dict.fromkeys([*first, *second]))
