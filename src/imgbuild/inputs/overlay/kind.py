"""The packages that an overlay changes in a published image, as a kind of input."""

from functools import partial

from imgbuild.inputs.base.kind import Base
from imgbuild.inputs.files.kind import Files
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.kind import Kind, Resolution
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.overlay.packages import OverlayResolver
from imgbuild.inputs.overlay.refreshed_needs import Refreshed, check_needs
from imgbuild.inputs.sources.kind import Sources
from imgbuild.recipe.lock import Lock


class Overlay(Kind):
    """The packages under `overlay`. Their pins are kept for as long as the base's is."""

    after = (Base, Files, Sources)

    def __init__(self, resolution: Resolution) -> None:
        super().__init__(resolution)
        self._refreshed: list[Refreshed] = []

    def lock(self) -> None:
        if not (self.draft.base and self.release.overlay):
            return
        kept = self.kept("base")
        resolver = OverlayResolver(
            self.recipe,
            self.origins.base(self.draft.base),
            kept.overlay if kept else {},
            self.resolution[Sources].resolved,
            dict(self.draft.files),
            self.origins.remotes,
            self.findings,
        )
        self.draft.overlay, trees = resolver.run()
        self.resolution.patched.update(trees)
        self._refreshed = resolver.refreshed

    def check(self, lock: Lock) -> None:
        base = self.origins.base(lock.base)
        for package in self._refreshed:
            check = partial(check_needs, self.recipe, base, lock, package, self.findings)
            self.findings.attempt(package.name, check)

    def describe(self, layouts: Layouts) -> None:
        objects = self.origins.remotes.objects
        for name, pin in self.draft.overlay.items():
            layouts.changed_files[name] = Tree.load(objects, pin.result).only({*pin.changed}).hash
