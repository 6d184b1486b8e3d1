"""The files that a release copies into the image, and those that its builds would download."""

from collections.abc import Iterable
from functools import partial

from imgbuild.core.display import plural
from imgbuild.core.errors import Damaged
from imgbuild.inputs.files.pins import pin_downloads, pin_files
from imgbuild.inputs.kind import Kind
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.sources.kind import Sources
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release


class Files(Kind):
    """The release's `files`."""

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        return ["files"]

    def lock(self) -> None:
        kept = self.kept("files")
        if pins := pin_files(self.direct_files("files"), kept.files if kept else {}):
            self.findings.ok("files", plural(len(pins), "file"))
            self.findings.attempt("files", partial(self.draft.add_files, pins))

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        """Raise if the store has lost a file that came from a URL or path.

        Locking is what fetches those files, so the repair is just to resolve again.
        """
        for pin in lock.stored():
            if pin.origin and not origins.store.has(pin.sha256):
                raise Damaged(f"the store has lost {pin.origin}", repair=lambda: None)


class BuildDownloads(Kind):
    """The `build.downloads` of each source."""

    after = (Sources,)

    def lock(self) -> None:
        sources = self.resolution[Sources]
        for name, source in sources.to_build.items():
            locked = sources.locked(name)
            locked_downloads = locked.downloads if locked else {}
            direct = self.direct_files(name)
            pins = pin_downloads(direct, name, source.trees.result, locked_downloads)
            self.draft.add_to_source(name, downloads=pins)
