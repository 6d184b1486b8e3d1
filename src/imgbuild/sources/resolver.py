"""One source, from its pin to the tree that is built, and likewise what its CMake declares."""

from dataclasses import dataclass, field

from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.sources.clone import Selection, full_commit
from imgbuild.sources.dependencies import Dependencies
from imgbuild.sources.merge import Merger
from imgbuild.sources.patches.series import Trees
from imgbuild.sources.pinning import Pinning
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.tree import Tree

__all__ = ["ResolvedSource", "SourceResolver", "Trees"]


@dataclass(frozen=True)
class ResolvedSource:
    pin: SourcePin
    trees: Trees
    deps: dict[str, Trees] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceResolver:
    """Prepares one source. A fault that leaves something to go on with is only noted."""

    recipe: Recipe
    name: str
    locked: SourcePin | None
    remotes: Remotes
    found: Findings

    def source(self, origin: ResolvedSource | None = None) -> ResolvedSource:
        """`origin` is the source that this one is `from`."""
        pin, trees = (origin.pin, origin.trees) if origin else self._own_tree()
        finder = Dependencies(
            self.recipe, self.name, trees.result, self.locked, self.remotes, self.found
        )
        deps = self.found.attempt(Subject(self.name, "cmake"), finder.resolve) or {}
        pin = pin.model_copy(update={"deps": {name: dep.pin for name, dep in deps.items()}})
        return ResolvedSource(pin, trees, {name: dep.trees for name, dep in deps.items()})

    def _own_tree(self) -> tuple[SourcePin, Trees]:
        source = self.recipe.release.sources[self.name]
        steps = Pinning(self.recipe, self.name, source, self.locked, self.remotes, self.found)
        if source.commit:
            commit = full_commit(self.remotes, source.url, source.commit, steps.where("commit"))
        else:
            commit = steps.commit_of(source.url, str(source.ref))
        pin = steps.clone(source.url, commit, source.ref)
        merger = Merger(self.recipe, self.name, pin, self.locked, self.remotes, self.found)
        merged, merges = merger.run()
        top = Tree.load(self.remotes.objects, merged)
        unpatched, submodules = steps.fill(top, source.url, Selection(source.skip_submodules))
        upstream = unpatched
        if merged != pin.tree:
            upstream = unpatched.changed(Tree.load(top.objects, pin.tree).changes_from(top))
        trees, patches = steps.patch(unpatched, upstream)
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
