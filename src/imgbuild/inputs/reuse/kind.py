"""Published wheels, as a kind of input: `build.reuse`."""

from dataclasses import replace

from imgbuild.inputs.kind import Kind, Resolution
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.python.kind import PythonPackages, SourceProjects
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.reuse.offer import Offer
from imgbuild.inputs.sources.kind import Sources
from imgbuild.recipe.lock import Lock


class PublishedWheels(Kind):
    """The wheel of each source with `build.reuse`, and the tree that it was built from."""

    after = (PythonPackages, SourceProjects)

    def __init__(self, resolution: Resolution) -> None:
        super().__init__(resolution)
        self.offers: dict[str, Offer] = {}

    def lock(self) -> None:
        if not (python := self.draft.python):
            return
        sources = self.resolution[Sources]
        for name, project in self.resolution[SourceProjects].projects.items():
            if not (reuse := self.release.builds[name].reuse):
                continue
            locked = sources.locked(name)
            offer = Offer(
                self.origins,
                name,
                reuse,
                self.draft.sources[name],
                project,
                python,
                locked.reuse if locked else None,
                self.direct_files(name),
                self.findings,
            )
            if pin := self.findings.attempt(offer.subject, offer.lock):
                self.draft.add_to_source(name, reuse=pin)
                self.offers[name] = offer

    def describe(self, layouts: Layouts) -> None:
        for name, offer in self.offers.items():
            layouts.sources[name] = replace(layouts.sources[name], reuse=offer.layout())

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        for reuse in lock.reuses.values():
            missing = {
                n: pin for n, pin in reuse.assembler.items() if not origins.store.has(pin.sha256)
            }
            if missing:
                Indexes(origins.recipe.release, origins.store, offline=origins.offline).fetch(
                    missing
                )
