"""Sources, as a kind of input: git repositories with merges, patches and dependencies."""

from collections.abc import Iterable
from functools import partial

from imgbuild.core import process
from imgbuild.core.findings import Finding, Findings, settle
from imgbuild.inputs.cmake.archives import check_archive
from imgbuild.inputs.cmake.predictions import predictions
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.watch import watch_refs
from imgbuild.inputs.git.working_tree import mention_uncommitted
from imgbuild.inputs.kind import Kind, Resolution
from imgbuild.inputs.layout import Layout, Layouts
from imgbuild.inputs.sources.trees import ResolvedSource, SourceResolver
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, SourcePin
from imgbuild.recipe.release import Release


class Sources(Kind):
    def __init__(self, resolution: Resolution) -> None:
        super().__init__(resolution)
        self.resolved: dict[str, ResolvedSource] = {}

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        return release.sources

    @property
    def to_build(self) -> dict[str, ResolvedSource]:
        """The sources that have a `build`, less those that could not be resolved."""
        return {name: self.resolved[name] for name in self.release.builds if name in self.resolved}

    def locked(self, name: str) -> SourcePin | None:
        kept = self.kept(name)
        return kept.sources.get(name) if kept else None

    def lock(self) -> None:
        sources = self.release.sources
        process.parallel(self._lock, [name for name in sources if not sources[name].from_])
        process.parallel(self._lock, [n for n in sources if sources[n].from_ in self.resolved])
        if self.resolution.watch and not self.origins.offline:
            watch_refs(self.recipe, self.draft.sources, self.origins.remotes, self.findings)
        if self.resolution.watch:
            mention_uncommitted(self.recipe, self.findings)

    def describe(self, layouts: Layouts) -> None:
        objects = self.origins.remotes.objects
        for name, source in self.to_build.items():
            pin = self.draft.sources[name]
            native = pin.native or pin.result
            layouts.sources[name] = Layout(
                native,
                cuda_files=sum(path.endswith(".cu") for path in source.trees.result.entries),
                predictions=predictions(self.recipe, name, pin, native, objects),
            )

    def _lock(self, name: str) -> None:
        remotes = self.origins.remotes
        resolver = SourceResolver(self.recipe, name, self.locked(name), remotes, self.findings)
        origin = self.resolved.get(self.release.sources[name].from_ or "")
        if not (source := self.findings.attempt(name, partial(resolver.source, origin))):
            return
        self.resolved[name] = source
        self.draft.sources[name] = source.pin
        for archive in source.archives:
            check = partial(check_archive, self.direct_files(name), archive)
            self.findings.attempt(f"{name}/{archive.name}", check)


def resolve_source(
    recipe: Recipe, remotes: Remotes, previous: Lock | None, name: str
) -> tuple[ResolvedSource | None, tuple[Finding, ...]]:
    """Resolve one source alone, which needs neither an engine nor a package index."""
    findings = Findings()
    origin = None
    if other := recipe.release.sources[name].from_:
        origin, of_origin = resolve_source(recipe, remotes, previous, other)
        findings.extend(of_origin)
        if not origin:
            return None, of_origin
    locked = previous.sources.get(name) if previous else None
    resolver = SourceResolver(recipe, name, locked, remotes, findings)
    source = findings.attempt(name, partial(resolver.source, origin))
    return source, settle(findings.all(), recipe.release.accept)
