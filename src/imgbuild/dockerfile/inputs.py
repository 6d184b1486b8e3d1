"""The inputs of a build. Each is one stage, which either fetches it or is replaced by the store."""

from collections.abc import Mapping
from dataclasses import dataclass

from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.lock import DownloadPin, FilePin, Pin, TreePin


@dataclass(frozen=True)
class Files:
    """Packages or downloads, each at HASH/FILE."""

    stage: str
    pins: Mapping[str, FilePin | DownloadPin]

    @property
    def listing(self) -> str:
        """The file of the context that lists them."""
        return f"inputs/{self.stage}"

    @property
    def places(self) -> str:
        """The one that says where each download goes."""
        return f"inputs/{self.stage}.places"

    @property
    def local(self) -> set[str]:
        """The hashes of those that are on this machine, which a build could not reach."""
        return {pin.sha256 for pin in self.pins.values() if pin.origin and not pin.url}

    @property
    def carried(self) -> str:
        """The folder of the context that holds those, each under its hash."""
        return f"inputs/{self.stage}.files"


@dataclass(frozen=True)
class Repository:
    url: str
    commit: str
    tree: str
    folder: str
    ref: str
    carried: str | None
    """Its folder in the context, for one on this machine, which a build could not reach."""

    @classmethod
    def of(cls, pin: Pin, folder: str = "", ref: str | None = None) -> "Repository":
        is_here = is_local(pin.url) or pin.url.startswith("file:")
        carried = f"remotes/{pin.commit}" if is_here else None
        url = f"/{carried}" if carried else pin.url
        return cls(url, pin.commit, pin.tree, folder, ref or "", carried)


@dataclass(frozen=True)
class TreeInput:
    """A tree, as HASH.tar."""

    stage: str
    tree: str

    @property
    def changes(self) -> str:
        """The folder of the context that says how to make it from its clone."""
        return f"inputs/{self.stage}"


@dataclass(frozen=True)
class Clone:
    """A repository with its submodules, and the trees that are made from it."""

    stage: str
    pin: TreePin | None
    trees: tuple[TreeInput, ...]

    @property
    def repositories(self) -> list[Repository]:
        if not self.pin:
            return []
        submodules = (Repository.of(pin, path) for path, pin in sorted(self.pin.submodules.items()))
        return [Repository.of(self.pin, ref=self.pin.ref), *submodules]
