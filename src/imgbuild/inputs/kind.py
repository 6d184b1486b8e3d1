"""The base class of a kind of input. The resolver finds each kind in inputs/FOLDER/kind.py."""

import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar, cast

from imgbuild.core.errors import BadInput
from imgbuild.core.findings import Findings
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.patches.series import Trees
from imgbuild.recipe.lock import (
    AptPins,
    BasePin,
    DownloadPin,
    Lock,
    OverlayPin,
    PatchedPin,
    PythonPins,
    SourcePin,
)
from imgbuild.recipe.release import Release

K = TypeVar("K", bound="Kind")


@dataclass
class Draft:
    """The pins of the new lock, as far as they are known. Several kinds fill it at once."""

    base: BasePin | None = None
    apt: AptPins | None = None
    sources: dict[str, SourcePin] = field(default_factory=dict)
    overlay: dict[str, OverlayPin] = field(default_factory=dict)
    python: PythonPins | None = None
    patched_packages: dict[str, PatchedPin] = field(default_factory=dict)
    files: dict[str, DownloadPin] = field(default_factory=dict)
    _guard: threading.Lock = field(default_factory=threading.Lock)

    def add_to_source(self, name: str, **fields: object) -> None:
        """Set some fields of a source's pin."""
        with self._guard:
            self.sources[name] = self.sources[name].model_copy(update=fields)

    def add_files(self, pins: Mapping[str, DownloadPin]) -> None:
        """Add stored files to the image, by their paths in it. Raise if a path is taken."""
        with self._guard:
            if duplicates := self.files.keys() & pins.keys():
                raise BadInput(f"two inputs would both be the file {min(duplicates)}", "Keep one.")
            self.files |= pins


@dataclass(frozen=True)
class Resolution:
    """The state that the kinds share while one release is resolved."""

    origins: Origins
    previous: Lock | None
    update: Collection[str]
    """The entries of the previous lock to resolve again."""
    watch: bool
    """Whether to also ask the servers if a pinned ref or file has changed."""
    draft: Draft = field(default_factory=Draft)
    patched: dict[str, Trees] = field(default_factory=dict)
    """The trees of each package of an overlay, and of each patched package as python/NAME."""
    kinds: dict[type["Kind"], "Kind"] = field(default_factory=dict)

    def __getitem__(self, kind: type[K]) -> K:
        return cast(K, self.kinds[kind])


class Kind:
    """A kind of input. An error goes into `findings`, so that one run reports them all."""

    after: ClassVar[tuple[type["Kind"], ...]] = ()
    """The kinds whose results `lock` and `describe` need. The others are locked in parallel."""

    def __init__(self, resolution: Resolution) -> None:
        self.resolution = resolution
        self.origins = resolution.origins
        self.recipe = resolution.origins.recipe
        self.release = self.recipe.release
        self.draft = resolution.draft
        self.findings = Findings()

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        """Return the names that `lock --update` takes for this kind."""
        return ()

    def lock(self) -> None:
        """Add this kind's pins to the draft."""
        raise NotImplementedError

    def check(self, lock: Lock) -> None:
        """Run the checks that need the whole lock. The lock lacks the pins that had errors."""

    def describe(self, layouts: Layouts) -> None:
        """Add to `layouts` what the plan needs to know and the lock does not hold."""

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        """Put the locked files into the store, unless `lock` does that already."""

    def kept(self, entry: str) -> Lock | None:
        """Return the previous lock, unless this entry of it is to be resolved again."""
        return None if entry in self.resolution.update else self.resolution.previous

    def direct_files(self, entry: str) -> DirectFiles:
        """Return the means to pin files by URL or path, for one entry of the lock."""
        origins, watch = self.origins, self.resolution.watch
        return DirectFiles(self.recipe, origins.store, origins.offline, entry, self.findings, watch)
