"""What a kind of input does. The resolver finds each one as inputs/FOLDER/kind.py."""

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
        with self._guard:
            self.sources[name] = self.sources[name].model_copy(update=fields)

    def add_files(self, pins: Mapping[str, DownloadPin]) -> None:
        """Put stored files into the image, by their paths there."""
        with self._guard:
            if twice := self.files.keys() & pins.keys():
                raise BadInput(f"two inputs would both be the file {min(twice)}", "Keep one.")
            self.files |= pins


@dataclass(frozen=True)
class Resolution:
    """What the kinds share while one release is resolved."""

    origins: Origins
    previous: Lock | None
    update: Collection[str]
    """The entries of the previous lock to resolve again."""
    watch: bool
    """Also ask the servers whether what is pinned has moved."""
    draft: Draft = field(default_factory=Draft)
    patched: dict[str, Trees] = field(default_factory=dict)
    """The trees of an overlay's packages, and of each patched locked one as python/NAME."""
    kinds: dict[type["Kind"], "Kind"] = field(default_factory=dict)

    def __getitem__(self, kind: type[K]) -> K:
        return cast(K, self.kinds[kind])


class Kind:
    """A kind of input. An error goes into `findings`, so that one run reports them all."""

    after: ClassVar[tuple[type["Kind"], ...]] = ()
    """The kinds whose results `lock` and `describe` need. All others are locked meanwhile."""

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
        """Make the checks that need the whole lock. It lacks the pins that had errors."""

    def describe(self, layouts: Layouts) -> None:
        """Tell the plan what locking found and the lock does not hold."""

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        """Put the locked files into the store, unless `lock` does that already."""

    def kept(self, entry: str) -> Lock | None:
        """Return the previous lock, unless this entry of it is to be resolved again."""
        return None if entry in self.resolution.update else self.resolution.previous

    def direct_files(self, entry: str) -> DirectFiles:
        origins, watch = self.origins, self.resolution.watch
        return DirectFiles(self.recipe, origins.store, origins.offline, entry, self.findings, watch)
