"""The inputs of a build. Each is one stage, which either fetches it or is replaced by the store."""

from collections.abc import Mapping
from dataclasses import dataclass

from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.lock import DownloadPin, FilePin, Pin, TreePin


@dataclass(frozen=True)
class Files:
    """An input stage of packages or downloads, each at HASH/FILE."""

    stage: str
    pins: Mapping[str, FilePin | DownloadPin]

    @property
    def listing(self) -> str:
        """The file of the context that lists the pins."""
        return f"inputs/{self.stage}"

    @property
    def places(self) -> str:
        """The file of the context that says where each download goes."""
        return f"inputs/{self.stage}.places"

    @property
    def local(self) -> set[str]:
        """The hashes of the files from this machine, which a fetch stage cannot download."""
        return {pin.sha256 for pin in self.pins.values() if pin.origin and not pin.url}

    @property
    def carried(self) -> str:
        """The folder of the context that holds the `local` files, each under its hash."""
        return f"inputs/{self.stage}.files"


@dataclass(frozen=True)
class Repository:
    """A git repository that a fetch stage clones."""

    url: str
    commit: str
    tree: str
    folder: str
    """For a submodule, its path in the clone."""
    ref: str
    carried: str | None
    """For a local repository, which a fetch stage cannot reach, its copy in the context."""

    @classmethod
    def of(cls, pin: Pin, folder: str = "", ref: str | None = None) -> "Repository":
        is_here = is_local(pin.url) or pin.url.startswith("file:")
        carried = f"remotes/{pin.commit}" if is_here else None
        url = f"/{carried}" if carried else pin.url
        return cls(url, pin.commit, pin.tree, folder, ref or "", carried)


@dataclass(frozen=True)
class TreeInput:
    """An input stage that holds a git tree, as HASH.tar."""

    stage: str
    tree: str

    @property
    def changes(self) -> str:
        """The folder of the context that says how to make the tree from its clone."""
        return f"inputs/{self.stage}"


@dataclass(frozen=True)
class Clone:
    """A repository with its submodules, and the trees that are made from it."""

    stage: str
    pin: TreePin | None
    """None if the trees start from nothing, as the changed files of a package do."""
    trees: tuple[TreeInput, ...]

    @property
    def repositories(self) -> list[Repository]:
        if not self.pin:
            return []
        submodules = (Repository.of(pin, path) for path, pin in sorted(self.pin.submodules.items()))
        return [Repository.of(self.pin, ref=self.pin.ref), *submodules]
