"""The package indexes of a release: where a locked file is, and what a wheel holds."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from imgbuild import events, process, text
from imgbuild.errors import CheckFailed, Lacking
from imgbuild.packages import contents
from imgbuild.packages.resolver import Offer, Resolver, Unsolvable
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

    def locate(self, pins: Mapping[str, FilePin]) -> dict[str, Offer]:
        """Where locked files are today. The hash to expect is always the lock's."""
        try:
            offers = self.resolver.offers({name: pin.version for name, pin in pins.items()})
        except Unsolvable as error:
            advice = "Load a bundle that has it, or move on with: imgbuild lock --update NAME"
            message = f"the index lacks a locked package: {error.message}"
            raise CheckFailed(message, advice) from None
        located = {}
        for name, pin in pins.items():
            offer = next((offer for offer in offers[name] if offer.file == pin.file), None)
            if offer is None:
                message = f"the index no longer has {pin.file}"
                raise CheckFailed(message, "Load a bundle that has it.")
            located[name] = replace(offer, sha256=pin.sha256, size=pin.size)
        return located

    def fetch(self, pins: Mapping[str, FilePin]) -> None:
        count = text.plural(len(pins), "Python package")
        total = text.size(sum(pin.size for pin in pins.values()))
        with events.step(f"download {count}, {total}") as progress:
            done: list[str] = []

            def one(offer: Offer) -> None:
                done.append(self.downloader.fetch(offer))
                progress(f"{len(done)}/{len(pins)}")

            process.parallel(one, sorted(self.locate(pins).values(), key=lambda o: -(o.size or 0)))

    def listing(self, offer: Offer) -> contents.Listing:
        try:
            with self.downloader.open(offer) as file:
                return contents.listing(file)
        except zipfile.BadZipFile as error:
            raise CheckFailed(f"{offer.file} is not a wheel: {error}") from None
        except OSError as error:
            raise Lacking(f"cannot read {offer.url}: {error}", "Try again.") from None

    def modules(self, pins: Mapping[str, FilePin]) -> set[str]:
        """The top-level modules of some wheels."""

        def read() -> list[str]:
            absent = {name: pin for name, pin in pins.items() if not self.store.has(pin.sha256)}
            offers = {name: Offer(pin.file, "", pin.sha256, pin.size) for name, pin in pins.items()}
            offers |= self.locate(absent) if absent else {}
            listings = process.parallel(self.listing, offers.values())
            return sorted({re.split(r"[/.]", path)[0] for found in listings for path in found})

        return set(self.store.memo("modules", sorted(pin.sha256 for pin in pins.values()), read))
