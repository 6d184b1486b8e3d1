"""Finds the newest commit on which every request and patch fits.

A patch may stop fitting and later fit again, so bisection would be wrong. The search walks back
from the head instead, and passes over each commit on which a known misfit must still be one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.core.findings import Finding, ReleaseErrors
from imgbuild.inputs.git.history import Step, fetch_old_and_new, first_parent_steps
from imgbuild.inputs.reuse.reference import is_tag
from imgbuild.operations.bump.misfit import Misfit, Misfits
from imgbuild.operations.bump.move import Destination, Moved, Mover

_KINDS = ("merge", "patch", "script", "syntax")


class Obstacle(NamedTuple):
    """A commit on which something does not fit."""

    commit: str
    subject: str
    findings: tuple[Finding, ...]
    remaining: int
    """How many commits are left up to the head, with this one."""


def newest_fit(mover: Mover, head: Destination) -> tuple[Moved | None, Obstacle | None]:
    """Return the release at the newest commit that fits, if any does, and what blocks the next."""
    remotes = mover.origins.remotes
    source = mover.start.recipe.release.sources[mover.name]
    if not (pinned := mover.locked.commit if mover.locked else source.commit):
        return mover.move(head), None
    fetch_old_and_new(remotes, source.url, pinned, head.commit, head.ref)
    steps = first_parent_steps(remotes.objects, pinned, head.commit)
    search = _Search(mover, head, steps)
    index = search.walk_back(Misfits(mover, pinned, head.commit))
    # The commit after it may have been passed over, and its errors are what the user needs.
    while index and not search.errors(index - 1):
        index -= 1
    moved = search.moves.get(index)
    if not index:
        return moved, None
    blocked = steps[index - 1]
    return moved, Obstacle(blocked.commit, blocked.subject, search.errors(index - 1), index)


@dataclass(frozen=True)
class _Search:
    mover: Mover
    head: Destination
    steps: list[Step]
    """The commits to choose from, the newest first."""
    moves: dict[int, Moved] = field(default_factory=dict)
    """The release at each commit that was tried and fits, by its index."""
    _errors: dict[int, tuple[Finding, ...]] = field(default_factory=dict)

    def walk_back(self, misfits: Misfits) -> int:
        """Return the index of the newest commit that fits, or else the number of commits."""
        known: dict[str, Misfit] = {}
        for index, step in enumerate(self.steps):
            if not any(misfit.holds_on(step.commit) for misfit in known.values()):
                if not (errors := self.errors(index)):
                    return index
                known |= {error.subject: misfits.of(error) for error in errors}
            for misfit in known.values():
                misfit.step_back(step.changed)
        return len(self.steps)

    def errors(self, index: int) -> tuple[Finding, ...]:
        """Return what does not fit on one commit."""
        if index not in self._errors:
            with events.step(f"try {self.steps[index].commit[:12]}"):
                self._errors[index] = self._try(index)
        return self._errors[index]

    def _try(self, index: int) -> tuple[Finding, ...]:
        """Try the requests, then the patches, and only then the dependencies and the packages."""
        edited, merge_errors = self.mover.pin(self._target(index))
        if errors := _misfits(merge_errors) or _misfits(self.mover.patch(edited)):
            return errors
        moved = self.mover.settle(edited)
        if not (errors := _misfits(moved.resolved.findings)):
            self.moves[index] = moved
        return errors

    def _target(self, index: int) -> Destination:
        """Return a commit with the ref that it is on. One short of a tag does not get that tag."""
        remotes, ref = self.mover.origins.remotes, self.head.ref
        url = self.mover.start.recipe.release.sources[self.mover.name].url
        is_short_of_tag = index and ref and is_tag(remotes, url, ref)
        return Destination(self.steps[index].commit, None if is_short_of_tag else ref)


def _misfits(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the errors of requests and patches. Raise if a server's silence is one of them."""
    errors = tuple(one for one in findings if one.level == "error" and one.kind in _KINDS)
    if any(error.exit_code == MissingResource.exit_code for error in errors):
        raise ReleaseErrors(errors)
    return errors
