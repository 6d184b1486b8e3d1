"""Chooses the heads of a source's pull requests for a new pin."""

from dataclasses import dataclass, replace

from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Finding, Findings
from imgbuild.inputs.git.fork import OnTargetBranch, fork_point
from imgbuild.inputs.git.merge import Merger, locked_heads
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import MergePin, Pin, SourcePin
from imgbuild.recipe.source import Merge
from imgbuild.recipe.values import is_among

LANDED = ("contained", "squashed")


def with_request(edited: EditedRelease, name: str, number: int, remotes: Remotes) -> EditedRelease:
    """Return the release with a pull request added, or moved to its present head."""
    source = edited.recipe.release.sources[name]
    index = next((i for i, merge in enumerate(source.merge) if merge.pr == number), None)
    url = (index is not None and source.merge[index].url) or source.url
    head = remotes.resolve(url, f"refs/pull/{number}/head")
    if index is None:
        return edited.with_merge(name, {"pr": number, "commit": head})
    return edited.with_head(name, index, head)


@dataclass(frozen=True)
class Requests:
    """The `merge` list of one source, on a new commit."""

    remotes: Remotes
    name: str
    base: Pin
    locked: SourcePin | None

    def with_fitting_heads(self, edited: EditedRelease) -> tuple[EditedRelease, list[Finding]]:
        """Return the release with the heads that fit, and the errors that remain.

        A request keeps its head, unless that no longer fits or a later head has landed.
        """
        errors = self._merge(edited.recipe)[1]
        for index, merge in enumerate(edited.recipe.release.sources[self.name].merge):
            if not (head := self.new_head(edited.recipe, merge)):
                continue
            if self.has_landed(edited.recipe, merge.model_copy(update={"commit": head})):
                reason = "in which it has landed"
            elif self._fails(merge, errors):
                reason = "as the pinned one no longer fits"
            else:
                continue
            updated = edited.with_head(self.name, index, head)
            if not self._fails(merge, remaining := self._merge(updated.recipe)[1]):
                note = f"Took the new head {head[:12]} of {merge.label}, {reason}."
                edited, errors = updated.noting(note), remaining
        return edited, errors

    def has_landed(self, recipe: Recipe, merge: Merge) -> bool:
        """Return whether upstream itself has a request, and not just one of the other requests."""
        source = recipe.release.sources[self.name].model_copy(update={"merge": (merge,)})
        release = recipe.release.model_copy(update={"sources": {self.name: source}})
        pins, errors = self._merge(replace(recipe, release=release))
        return not errors and pins[0].state in LANDED

    def pinned_head(self, recipe: Recipe, merge: Merge) -> str | None:
        url = merge.url or recipe.release.sources[self.name].url
        locked = (pin.commit for pin in locked_heads(self.locked, merge, url))
        return merge.commit or next(locked, None)

    def _merge(self, recipe: Recipe) -> tuple[tuple[MergePin, ...], list[Finding]]:
        findings = Findings()
        _, pins = Merger(recipe, self.name, self.base, self.locked, self.remotes, findings).run()
        return pins, [finding for finding in findings.all() if finding.level == "error"]

    def _fails(self, merge: Merge, errors: list[Finding]) -> bool:
        return any(error.item == merge.label for error in errors)

    def new_head(self, recipe: Recipe, merge: Merge) -> str | None:
        """Return a request's present head, if that is not the pinned one and can stand for it."""
        source_url = recipe.release.sources[self.name].url
        url, old = merge.url or source_url, self.pinned_head(recipe, merge)
        if not (merge.head and old) or merge.how == "revert":
            return None
        try:
            if (head := self.remotes.resolve(url, merge.head)) == old:
                return None
            fork = fork_point(self.remotes, merge, head, source_url, self.base)
        except OnTargetBranch:
            # It landed by fast-forward, or else its branch was reset and has lost our changes.
            return head if self.remotes.objects.is_ancestor(old, head) else None
        except CheckFailed:  # The ref is gone, or is no longer of this repository.
            return None
        # A request whose author has taken all of it back would look as if it had landed.
        paths = self.remotes.objects.changed_paths(fork, head)
        return None if all(is_among(path, merge.exclude) for path in paths) else head
