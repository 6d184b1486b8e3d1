"""Sources, as a kind of input: repositories or folders, with merges, patches and dependencies."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from imgbuild.core import process
from imgbuild.core.errors import Error
from imgbuild.core.files import hash_file
from imgbuild.core.findings import Findings
from imgbuild.inputs.cmake.archives import check_archive
from imgbuild.inputs.cmake.predictions import predictions
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.git.watch import watch_refs
from imgbuild.inputs.git.working_tree import mention_uncommitted
from imgbuild.inputs.kind import Kind, Resolution
from imgbuild.inputs.layout import Layout, Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.patches import faults
from imgbuild.inputs.patches.series import Trees
from imgbuild.inputs.sources.trees import ResolvedSource, SourceResolver
from imgbuild.inputs.unchanged import unless_unchanged
from imgbuild.recipe.lock import GIT_CRATES, Lock, SourcePin, TreePin
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.release import Release


class Sources(Kind):
    """The release's sources. The later kinds read their trees from `resolved`."""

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
        """Return a source's pin in the previous lock, unless the source is to be resolved again."""
        kept = self.kept(name)
        return kept.sources.get(name) if kept else None

    def lock(self) -> None:
        sources = self.release.sources
        process.parallel(self._lock_source, [name for name in sources if not sources[name].from_])
        # A source with `from` takes the tree of another source, so it comes second.
        derived = [n for n in sources if sources[n].from_ in self.resolved]
        process.parallel(self._lock_source, derived)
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

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        """Raise if the store lacks a locked tree.

        Locking fetches the trees, but not for a source that it skips as unchanged.
        """
        objects = origins.remotes.objects
        needed = lock.commits() | {pin.result for _, pin in lock.trees()}
        if not objects.attempt("rev-list", "--objects", "--no-walk", "--quiet", *needed).ok:
            raise objects.damaged("some files of the locked trees are missing")

    def _lock_source(self, name: str) -> None:
        """Resolve one source, unless it is unchanged, and add its pin to the draft."""
        origin = self.resolved.get(self.release.sources[name].from_ or "")
        work = partial(self._resolve, name, origin)
        locked = self.locked(name)

        def reads() -> object:
            if self.release.sources[name].path:  # Only reading a folder shows whether it changed.
                return None
            if (patches := self._patch_hashes(name)) is None:
                return None
            return [name, patches, origin and origin.pin.plain(), locked and locked.plain()]

        own_pin = locked and _own_part(locked)
        pin = unless_unchanged(self.origins, own_pin, reads, work, self.findings)
        if pin:
            # A skipped source is not in `resolved` yet. It gets only its final tree, with no trees
            # of single patches or of dependencies.
            tree = Tree(self.origins.remotes.objects, None, pin.result)
            self.resolved.setdefault(name, ResolvedSource(pin, Trees(tree)))
            self.draft.sources[name] = pin

    def _resolve(
        self, name: str, origin: ResolvedSource | None, findings: Findings
    ) -> SourcePin | None:
        """Resolve one source in full, and return its pin. `origin` is the source it is `from`."""
        remotes = self.origins.remotes
        resolver = SourceResolver(self.recipe, name, self.locked(name), remotes, findings)
        if not (source := findings.attempt(name, partial(resolver.source, origin))):
            return None
        self.resolved[name] = source
        for archive in source.archives:
            direct = replace(self.direct_files(name), findings=findings)
            check = partial(check_archive, direct, archive)
            findings.attempt(f"{name}/{archive.name}", check)
        return source.pin

    def _patch_hashes(self, name: str) -> list[str] | None:
        """Return the hashes of all that a source's patches read, or None if that is not known."""
        source = self.release.sources[name]
        patches = [patch for owner in (source, *source.deps.values()) for patch in owner.patches]
        if any(patch.kind == "script" for patch in patches):  # A script may read any file.
            return None
        try:
            workspace = self.recipe.workspace
            names = [file for patch in patches for file in read_patch(workspace, patch).files]
        except Error:  # Applying the patch reports it.
            return None
        return [hash_file(path) for path in (faults.FILE, *map(workspace.path, names))]


def _own_part(pin: SourcePin) -> SourcePin:
    """Return a pin without what the later kinds have added for the source's build."""
    fields = pin.model_dump(include={*TreePin.model_fields, "merges", "merged"})
    deps = {name: dep for name, dep in pin.deps.items() if not name.startswith(GIT_CRATES)}
    return SourcePin(**fields, deps=deps)
