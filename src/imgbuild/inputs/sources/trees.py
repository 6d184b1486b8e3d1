"""Takes one source from its pin to the tree that is built, along with its CMake dependencies."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import plural, some
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Finding, Findings, Subject, settle
from imgbuild.inputs.cmake.dependencies import Dependencies
from imgbuild.inputs.cmake.dependency import Archive
from imgbuild.inputs.git.clone import Selection, fill, full_commit
from imgbuild.inputs.git.combine import carry_over
from imgbuild.inputs.git.inherited_commit import check_inherited_commit
from imgbuild.inputs.git.merge import Merger
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.git.working_tree import read_working_tree
from imgbuild.inputs.patches import lint
from imgbuild.inputs.patches.pinning import Pinning
from imgbuild.inputs.patches.series import Trees
from imgbuild.inputs.sources.folder import pin_folder, suggesting_path
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, PatchPin, Pin, SourcePin


@dataclass(frozen=True)
class ResolvedSource:
    """A source's pin and its patched trees."""

    pin: SourcePin
    trees: Trees
    deps: dict[str, Trees] = field(default_factory=dict)
    archives: tuple[Archive, ...] = ()
    """The dependencies' archives whose hashes are still to be checked."""


@dataclass(frozen=True)
class SourceResolver:
    """Prepares one source. A recoverable error is recorded, and the work continues."""

    recipe: Recipe
    name: str
    locked: SourcePin | None
    remotes: Remotes
    findings: Findings

    def source(self, origin: ResolvedSource | None = None) -> ResolvedSource:
        """Resolve the source and its dependencies. `origin` is the source that it is `from`."""
        pin, trees = (origin.pin, origin.trees) if origin else self.own_tree()
        dependencies = Dependencies(
            self.recipe, self.name, trees.result, self.locked, self.remotes, self.findings
        )
        deps = self.findings.attempt(Subject(self.name, "cmake"), dependencies.resolve) or {}
        pin = pin.model_copy(update={"deps": {name: dep.pin for name, dep in deps.items()}})
        archives = tuple(dep.archive for dep in deps.values() if dep.archive)
        return ResolvedSource(pin, trees, {name: dep.trees for name, dep in deps.items()}, archives)

    def own_tree(self) -> tuple[SourcePin, Trees]:
        """Clone the source, merge its requests, fill in its submodules and patch it."""
        source = self.recipe.release.sources[self.name]
        pinning = Pinning(self.recipe, self.name, source, self.locked, self.remotes, self.findings)
        if source.path:
            pin = pin_folder(self.recipe, self.name, self.remotes.objects, self.findings)
        else:
            with suggesting_path(self.recipe, self.name):
                pin = self._clone(pinning)
        merger = Merger(self.recipe, self.name, pin, self.locked, self.remotes, self.findings)
        merged, merges = merger.run()
        top = Tree.load(self.remotes.objects, merged)
        unpatched, submodules = pinning.fill(top, source.url, Selection(source.skip_submodules))
        # `upstream` is the tree without the merges. Python that parses there must still parse.
        upstream = unpatched
        if merged != pin.tree:
            upstream = unpatched.changed(Tree.load(top.objects, pin.tree).changes_from(top))
        trial = self.recipe.trial
        if trial and (folder := trial.working_trees.get(self.name)):
            trees, patches = self._from_working_tree(folder, pinning, pin, merged, unpatched)
        else:
            trees, patches = pinning.patch(pin, unpatched, upstream)
        source_pin = SourcePin(
            **dict(pin),
            ref=source.ref,
            submodules=submodules,
            patches=patches,
            result=trees.result.hash,
            merges=merges,
            merged=merged if merges else None,
        )
        return source_pin, trees

    def _clone(self, pinning: Pinning) -> Pin:
        """Fetch the commit that the release or the lock gives, and return its pin."""
        source = self.recipe.release.sources[self.name]
        if source.commit:
            commit = full_commit(self.remotes, source.url, source.commit, pinning.where("commit"))
        else:
            commit = pinning.commit_of(source.url, str(source.ref))
        work = partial(check_inherited_commit, self.recipe, self.name, self.locked, self.remotes)
        self.findings.attempt(self.name, work)
        return pinning.clone(source.url, commit, source.ref)

    def _from_working_tree(
        self, folder: Path, pinning: Pinning, pin: Pin, merged: str, pinned: Tree
    ) -> tuple[Trees, tuple[PatchPin, ...]]:
        """Return the trees and the patches' pins for a trial that builds a user's working tree.

        The pin stays, and the differences count as a patch, so that they can be a thin layer.
        """
        objects = self.remotes.objects
        source = self.recipe.release.sources[self.name]
        working = read_working_tree(folder, objects, source.skip_submodules)

        def combined(tree: str, old: str, new: str, what: str) -> Tree:
            result, conflicts = (tree, []) if old == new else carry_over(objects, tree, old, new)
            if not result:
                message = f"{folder} conflicts with the release's {what} in {some(conflicts)}"
                raise CheckFailed(message, "Leave that change out with --without.")
            return Tree.load(objects, result)

        if working.checked_out:  # It has the merges and patches already.
            trees, patches = pinning.patch(pin, pinned, pinned)
            start = working.checked_out
            result = combined(working.tree.hash, start, trees.result.hash, "merges and patches")
            lint.check_syntax(trees.result, result, Subject(self.name, "syntax"), self.findings)
            trees = Trees(result)
        else:
            top = combined(working.tree.hash, pin.tree, merged, "merges")
            selection = Selection(source.skip_submodules)
            filled, _ = fill(self.remotes, top, source.url, selection, self.name, self.findings)
            trees, patches = pinning.patch(pin, filled, pinned)
        if self.locked and objects.has(self.locked.result):
            changed = list(trees.result.changes_from(Tree.load(objects, self.locked.result)))
            differs = f"{plural(len(changed), 'file')}: {some(changed)}" if changed else "nothing"
            events.note(f"{self.name}: {folder} differs from the release in {differs}")
        return trees, patches


def resolve_source(
    recipe: Recipe, remotes: Remotes, previous: Lock | None, name: str
) -> tuple[ResolvedSource | None, tuple[Finding, ...]]:
    """Resolve one source alone, which needs neither an engine nor a package index."""
    findings = Findings()
    origin = None
    if other := recipe.release.sources[name].from_:
        origin, origin_findings = resolve_source(recipe, remotes, previous, other)
        findings.extend(origin_findings)
        if not origin:
            return None, origin_findings
    locked = previous.sources.get(name) if previous else None
    resolver = SourceResolver(recipe, name, locked, remotes, findings)
    source = findings.attempt(name, partial(resolver.source, origin))
    return source, settle(findings.all(), recipe.release.accept)
