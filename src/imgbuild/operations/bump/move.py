"""Edits a release so that a source is at another commit, with what that commit needs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from imgbuild.core.findings import Finding, Findings, settle
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.inputs.sources.trees import SourceResolver, resolve_source
from imgbuild.operations.bump.requests import Requests
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.lock import Lock, Pin, SourcePin
from imgbuild.recipe.rewrite import Path


class Destination(NamedTuple):
    commit: str
    ref: str | None
    """The branch or tag that it was found by."""


class Moved(NamedTuple):
    edited: EditedRelease
    resolved: Resolved


@dataclass(frozen=True)
class Mover:
    """Moves one source of a release. No file is written."""

    origins: Origins
    name: str
    start: EditedRelease
    previous: Lock | None

    @property
    def locked(self) -> SourcePin | None:
        return self.previous.sources.get(self.name) if self.previous else None

    def move(self, target: Destination | None) -> Moved:
        """Return the release at a target, or with no target at its own pin, and its resolution."""
        return self.settle(self.pin(target)[0] if target else self.start)

    def pin(self, target: Destination) -> tuple[EditedRelease, list[Finding]]:
        """Return the release with a new pin and the heads that fit it, and its merges' errors.

        `tree` and `ref` move only if the release gives them.
        """
        source = self.start.recipe.release.sources[self.name]
        pin = clone(self.origins.remotes, source.url, target.commit, target.ref)
        values = {"commit": pin.commit, "tree": source.tree and pin.tree}
        values["ref"] = source.ref and (target.ref if target.ref != source.ref else None)
        edited = self.start.put({("sources", self.name, k): v for k, v in values.items() if v})
        return self.requests(pin).with_fitting_heads(edited)

    def requests(self, pin: Pin) -> Requests:
        return Requests(self.origins.remotes, self.name, pin, self.locked)

    def patch(self, edited: EditedRelease) -> tuple[Finding, ...]:
        """Return the findings of the source's own tree, without its dependencies and packages."""
        findings, recipe = Findings(), edited.recipe
        resolver = SourceResolver(recipe, self.name, self.locked, self.origins.remotes, findings)
        findings.attempt(self.name, resolver.own_tree)
        return settle(findings.all(), recipe.release.accept)

    def settle(self, edited: EditedRelease) -> Moved:
        """Follow the dependencies' pins, and move `as_of` as far as the tree's packages need."""
        edited = self._with_declared_deps(edited)
        moved = self.resolve(edited)
        first = day = str(edited.recipe.release.as_of or "")
        # A package that a later day brings may require one from a still later day.
        while first and (needed := _day_needed(moved.resolved)) > day:
            day = needed
            note = f"Moved 'as_of' from {first} to {day}, for packages that are now required."
            moved = self.resolve(edited.put({("as_of",): day}).noting(note))
        return moved

    def resolve(self, edited: EditedRelease) -> Moved:
        return Moved(edited, resolve(replace(self.origins, recipe=edited.recipe), self.previous))

    def _with_declared_deps(self, edited: EditedRelease) -> EditedRelease:
        """Return the release with the dependency pins that the source now declares.

        Only the commits and trees that the release gives are updated, and none that has `override`.
        """
        deps = edited.recipe.release.sources[self.name].deps
        expected: dict[Path, str] = {
            ("sources", self.name, "deps", dep, key): value
            for dep, settings in deps.items()
            for key, value in (("commit", settings.commit), ("tree", settings.tree))
            if value and not settings.override
        }
        if not expected:
            return edited
        # Resolve without the old pins, which would no longer match.
        recipe = edited.put(dict.fromkeys(expected)).recipe
        source = resolve_source(recipe, self.origins.remotes, self.previous, self.name)[0]
        pins = source.pin.deps if source else {}
        declared = {p: getattr(pins.get(str(p[-2])), str(p[-1]), None) for p in expected}
        return edited.put({p: new for p, new in declared.items() if new not in (None, expected[p])})


def _day_needed(resolved: Resolved) -> str:
    return max((finding.needs_day or "" for finding in resolved.findings), default="")
