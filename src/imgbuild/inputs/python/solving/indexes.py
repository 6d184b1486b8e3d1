"""The package indexes of a release: where a locked file is, and what a wheel holds."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from imgbuild.core import display, events, process
from imgbuild.core.disk import DiskFull
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.inputs.python.solving import contents, sdist
from imgbuild.inputs.python.solving.contents import Summary
from imgbuild.inputs.python.solving.limited import copy_pages, index_of
from imgbuild.inputs.python.solving.target import Target
from imgbuild.inputs.python.solving.uv import IndexFile, Resolver, Unsolvable
from imgbuild.recipe.lock import FilePin
from imgbuild.recipe.release import Release
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

if TYPE_CHECKING:
    from imgbuild.inputs.files.download import Downloader

_SUMMARIES = Memo("package-summary", Summary)
_LISTINGS = Memo("wheel-files", contents.Listing)


class Indexes:
    """Locates, downloads and reads the files of Python packages."""

    def __init__(
        self,
        release: Release,
        store: Store,
        *,
        offline: bool,
        direct: Mapping[str, FilePin] = {},
    ) -> None:
        """Use the release's indexes. `direct` holds stored wheels, which come before any index."""
        assert release.python
        self.direct = direct
        self.store = store
        self.target = Target.of(release)
        self.offline = offline
        self.indexes = release.python.indexes

    @cached_property
    def resolver(self) -> Resolver:
        """The uv resolver. Direct wheels and limited indexes reach it as local folders."""
        limited = [index for index in self.indexes if index.packages and not self.offline]
        pages = {index: copy_pages(index, self.downloader) for index in limited}
        indexes = self.indexes
        if self.direct:
            own, folder = index_of(self.direct, self.store)
            pages[own] = folder
            indexes = (own, *indexes)
        return Resolver(self.target, indexes, self.store, offline=self.offline, pages=pages)

    @cached_property
    def downloader(self) -> "Downloader":
        # Imported late, since `requests` is slow to import and most runs download nothing.
        from imgbuild.inputs.files.download import Downloader

        return Downloader(self.store, [index.url for index in self.indexes])

    def locate(self, pins: Mapping[str, FilePin]) -> dict[str, IndexFile]:
        """Return the current URLs of locked files. The expected hash always comes from the lock."""
        try:
            versions = {name: pin.version for name, pin in pins.items()}
            index_files = self.resolver.index_files(versions)
        except Unsolvable as error:
            advice = (
                "Load a bundle that has it, or update with: imgbuild lock RELEASE --update NAME"
            )
            message = f"the index is missing a locked package: {error.message}"
            raise CheckFailed(message, advice) from None
        located = {}
        for name, pin in pins.items():
            index_file = next((f for f in index_files[name] if f.file == pin.file), None)
            if index_file is None:
                message = f"the index no longer has {pin.file}"
                raise CheckFailed(message, "Load a bundle that has it.")
            located[name] = replace(index_file, sha256=pin.sha256, size=pin.size)
        return located

    def fetch(self, pins: Mapping[str, FilePin]) -> None:
        """Download locked files into the store, the largest first."""
        count = display.plural(len(pins), "Python package")
        total = display.size(sum(pin.size for pin in pins.values()))
        with events.step(f"download {count}, {total}") as progress:
            downloaded: list[str] = []

            def download(index_file: IndexFile) -> None:
                downloaded.append(self.downloader.fetch(index_file))
                progress(f"{len(downloaded)}/{len(pins)}")

            largest_first = sorted(self.locate(pins).values(), key=lambda file: -(file.size or 0))
            process.parallel(download, largest_first)

    def summaries(self, pins: Mapping[str, FilePin]) -> tuple[dict[str, Summary], Error | None]:
        """Return the summaries of the files that can be read, and the error if some cannot."""
        remembered = self._remembered(pins)
        unread = {name: pin for name, pin in pins.items() if name not in remembered}
        absent = {name: pin for name, pin in unread.items() if not self.store.has(pin.sha256)}
        stored = [pin for name, pin in unread.items() if name not in absent]
        self.read(IndexFile(pin.file, "", pin.sha256, pin.size) for pin in stored)
        failure = None
        try:
            self.read(self.locate(absent).values() if absent else ())
        except DiskFull:
            raise
        except Error as error:
            failure = error
        return remembered | self._remembered(unread), failure

    def listing(self, name: str, pin: FilePin) -> contents.Listing:
        """Return the files that a wheel installs."""
        files = self.store.recall(_LISTINGS, pin.sha256)
        if files is None:
            stored = IndexFile(pin.file, "", pin.sha256, pin.size)
            self._read(stored if self.store.has(pin.sha256) else self.locate({name: pin})[name])
            files = self.store.recall(_LISTINGS, pin.sha256)
        assert files is not None
        return files

    def read(self, index_files: Iterable[IndexFile]) -> None:
        """Remember the files' summaries and listings in the store, so later runs need no index."""
        unread = (f for f in index_files if not self.store.recall(_SUMMARIES, f.sha256))
        process.parallel(self._read, unread)

    def _remembered(self, pins: Mapping[str, FilePin]) -> dict[str, Summary]:
        records = {name: self.store.recall(_SUMMARIES, pin.sha256) for name, pin in pins.items()}
        return {name: record for name, record in records.items() if record}

    def _read(self, index_file: IndexFile) -> None:
        if index_file.file.endswith(".whl"):
            try:
                with self.downloader.open(index_file) as file:
                    summary, files = contents.read_wheel(file, index_file.file)
            except (zipfile.BadZipFile, zlib.error) as error:
                if index_file.sha256:
                    self.store.raise_if_damaged(index_file.sha256)
                raise CheckFailed(f"{index_file.file} is not a wheel: {error}") from None
            self.store.remember(_LISTINGS, index_file.sha256, files)
        else:
            path = self.store.path(self.downloader.fetch(index_file))
            summary = sdist.read_sdist(path, index_file.file).summary
        self.store.remember(_SUMMARIES, index_file.sha256, summary)
