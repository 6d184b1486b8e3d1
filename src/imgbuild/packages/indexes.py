"""The package indexes of a release: where a locked file is, and what a wheel holds."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from imgbuild import display, events, process
from imgbuild.errors import CheckFailed, MissingResource
from imgbuild.packages import contents
from imgbuild.packages.resolver import IndexFile, Resolver, Unsolvable
from imgbuild.packages.target import Target
from imgbuild.recipe.lock import FilePin
from imgbuild.recipe.release import Python
from imgbuild.store.files import Store

if TYPE_CHECKING:
    from imgbuild.packages.download import Downloader


class Indexes:
    def __init__(self, python: Python, target: Target, store: Store, *, offline: bool) -> None:
        self.store = store
        self.resolver = Resolver(target, python.indexes, store, offline=offline)
        self.urls = [index.url for index in python.indexes]

    @cached_property
    def downloader(self) -> "Downloader":
        # Not at the top, since `requests` is slow to import and most runs download nothing.
        from imgbuild.packages.download import Downloader

        return Downloader(self.store, self.urls)

    def locate(self, pins: Mapping[str, FilePin]) -> dict[str, IndexFile]:
        """Where locked files are today. The hash to expect is always the lock's."""
        try:
            index_files = self.resolver.index_files(
                {name: pin.version for name, pin in pins.items()}
            )
        except Unsolvable as error:
            advice = "Load a bundle that has it, or move on with: imgbuild lock --update NAME"
            message = f"the index lacks a locked package: {error.message}"
            raise CheckFailed(message, advice) from None
        located = {}
        for name, pin in pins.items():
            index_file = next(
                (index_file for index_file in index_files[name] if index_file.file == pin.file),
                None,
            )
            if index_file is None:
                message = f"the index no longer has {pin.file}"
                raise CheckFailed(message, "Load a bundle that has it.")
            located[name] = replace(index_file, sha256=pin.sha256, size=pin.size)
        return located

    def fetch(self, pins: Mapping[str, FilePin]) -> None:
        count = display.plural(len(pins), "Python package")
        total = display.size(sum(pin.size for pin in pins.values()))
        with events.step(f"download {count}, {total}") as progress:
            done: list[str] = []

            def one(index_file: IndexFile) -> None:
                done.append(self.downloader.fetch(index_file))
                progress(f"{len(done)}/{len(pins)}")

            process.parallel(one, sorted(self.locate(pins).values(), key=lambda o: -(o.size or 0)))

    def listing(self, index_file: IndexFile) -> contents.Listing:
        try:
            with self.downloader.open(index_file) as file:
                return contents.listing(file)
        except zipfile.BadZipFile as error:
            raise CheckFailed(f"{index_file.file} is not a wheel: {error}") from None
        except OSError as error:
            raise MissingResource(f"cannot read {index_file.url}: {error}", "Try again.") from None

    def modules(self, pins: Mapping[str, FilePin]) -> set[str]:
        """The top-level modules of some wheels."""

        def read() -> list[str]:
            absent = {name: pin for name, pin in pins.items() if not self.store.has(pin.sha256)}
            index_files = {
                name: IndexFile(pin.file, "", pin.sha256, pin.size) for name, pin in pins.items()
            }
            index_files |= self.locate(absent) if absent else {}
            listings = process.parallel(self.listing, index_files.values())
            return sorted({re.split(r"[/.]", path)[0] for found in listings for path in found})

        return set(self.store.memo("modules", sorted(pin.sha256 for pin in pins.values()), read))
