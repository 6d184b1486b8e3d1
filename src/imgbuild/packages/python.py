"""One resolution for compiling and running alike, locked file by file."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from imgbuild import events, process, text
from imgbuild.errors import CheckFailed, Lacking
from imgbuild.findings import Findings
from imgbuild.packages import conflicts, contents, sdist
from imgbuild.packages.download import Downloader
from imgbuild.packages.project import Wanted
from imgbuild.packages.request import Request
from imgbuild.packages.resolver import Offer, Resolver, Unsolvable
from imgbuild.packages.target import Target
from imgbuild.recipe.lock import FilePin, Group, PythonPins
from imgbuild.recipe.release import Python
from imgbuild.store.files import Store

MAX_ROUNDS = 50


class Indexes:
    """The package indexes of one release."""

    def __init__(self, python: Python, target: Target, store: Store, *, offline: bool) -> None:
        self.store = store
        self.resolver = Resolver(target, python.indexes, store, offline=offline)
        self.downloader = Downloader(store, (index.url for index in python.indexes))

    def locate(self, pins: Mapping[str, FilePin]) -> dict[str, Offer]:
        """Where locked files are today. The hash to expect is always the lock's."""
        try:
            offers = self.resolver.offers({name: pin.version for name, pin in pins.items()})
        except Unsolvable as error:
            advice = "Load a bundle that has it, or move on with: imgbuild lock --update NAME"
            raise CheckFailed(
                f"the index lacks a locked package: {error.message}", advice
            ) from None
        located = {}
        for name, pin in pins.items():
            offer = next((offer for offer in offers[name] if offer.file == pin.file), None)
            if offer is None:
                raise CheckFailed(
                    f"the index no longer has {pin.file}", "Load a bundle that has it."
                )
            located[name] = replace(offer, sha256=pin.sha256, size=pin.size)
        return located

    def fetch(self, pins: Mapping[str, FilePin]) -> None:
        total = text.size(sum(pin.size for pin in pins.values()))
        with events.step(
            f"download {text.plural(len(pins), 'Python package')}, {total}"
        ) as progress:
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
            listings = process.parallel(
                self.listing, (offers | (self.locate(absent) if absent else {})).values()
            )
            return sorted(
                {path.split("/")[0].split(".")[0] for found in listings for path in found}
            )

        return set(self.store.memo("modules", sorted(pin.sha256 for pin in pins.values()), read))


class Resolution:
    def __init__(self, request: Request, indexes: Indexes, found: Findings) -> None:
        self.request, self.indexes, self.found = request, indexes, found
        self.resolver = replace(
            indexes.resolver,
            as_of=request.as_of,
            overrides=request.python.overrides,
            excluded=request.excluded,
        )
        self.stated: dict[str, dict[str, list[str]]] = {n: {} for n in request.python.from_source}
        self.sdist_needs: dict[tuple[str, str], list[Wanted]] = {}

    def lock(self, locked: Mapping[str, FilePin]) -> PythonPins | None:
        """Resolve, keeping what is locked where it still fits. None if it cannot be done."""
        asked = {group: self.request.effective(ws) for group, ws in self.request.wanted.items()}
        everything = [one for group in asked.values() for one in group]
        versions = self._solve(everything, {name: pin.version for name, pin in locked.items()})
        if versions is None:
            return None
        asked["build"] += self._needs_of_sdists(versions)
        members = {
            group: self.resolver.versions(
                (str(w.requirement) for w in ws), self.stated, fixed=versions
            )
            for group, ws in asked.items()
            if ws
        }
        offers = self.resolver.offers(versions)
        chosen = {name: self._choose(name, offers[name], locked.get(name)) for name in versions}

        def pin(name: str) -> FilePin:
            offer = chosen[name]
            sha256 = (
                offer.sha256
                if offer.sha256 and offer.size
                else self.indexes.downloader.fetch(offer)
            )
            size = offer.size or self.indexes.store.path(sha256).stat().st_size
            groups: tuple[Group, ...] = tuple(group for group in members if name in members[group])
            return FilePin(
                version=versions[name], file=offer.file, sha256=sha256, size=size, groups=groups
            )

        pins = dict(zip(versions, process.parallel(pin, versions), strict=True))
        self._mention_variants(pins, everything)
        wheels = [
            name for name, pin in pins.items() if not pin.is_sdist and pin.groups != ("installer",)
        ]
        listings = process.parallel(self.indexes.listing, (chosen[name] for name in wheels))
        return PythonPins(
            inputs=self.request.digest,
            as_of=str(self.request.as_of) if self.request.as_of else None,
            packages=pins,
            overlaps=contents.overlaps(
                dict(zip(wheels, listings, strict=True)), self.request.python.prefer
            ),
        )

    def _solve(self, wanted: list[Wanted], preferred: dict[str, str]) -> dict[str, str] | None:
        """Ask uv until it has read every source distribution that it chooses."""
        usable = conflicts.without_contradictions(wanted, self.found)
        whole = len(usable) == len(wanted)
        extra: list[Wanted] = []
        for _ in range(MAX_ROUNDS):
            try:
                lines = [str(one.requirement) for one in usable + extra]
                versions = self.resolver.versions(lines, self.stated, preferred=preferred)
            except Unsolvable as failure:
                if lacking := conflicts.lacking_wheels(failure.message) - self.stated.keys():
                    self.stated |= {name: {} for name in lacking}
                    continue
                culprits = conflicts.blame(failure.message, usable + extra, self.found)
                usable, whole = [one for one in usable if one not in culprits], False
                if not culprits or any(one in extra for one in culprits):
                    return None
                continue
            unread = {
                n: v for n, v in versions.items() if n in self.stated and v not in self.stated[n]
            }
            self._read_sdists(unread)
            if not unread and extra == self._needs_of_sdists(versions):
                return versions if whole else None
            extra = self._needs_of_sdists(versions)
        raise CheckFailed(f"the Python packages did not settle in {MAX_ROUNDS} rounds", "Pin more.")

    def _read_sdists(self, versions: dict[str, str]) -> None:
        for name, offers in self.resolver.offers(versions).items() if versions else ():
            offer = _sdist(name, offers)
            path = self.indexes.store.path(self.indexes.downloader.fetch(offer))
            to_build, to_run = sdist.requirements(path, offer.file)
            if to_run is None:
                advice = "Add what it needs to 'python.packages'."
                self.found.warn(
                    f"python {name}", f"{offer.file} does not state its requirements", advice
                )
            if located := next((one for one in to_run or () if one.requirement.url), None):
                raise CheckFailed(f"{located} is a URL, which no hash pins")
            self.stated[name][versions[name]] = [str(one.requirement) for one in to_run or ()]
            self.sdist_needs[name, versions[name]] = self.request.effective(list(to_build))

    def _needs_of_sdists(self, versions: dict[str, str]) -> list[Wanted]:
        needs = [one for pin in versions.items() for one in self.sdist_needs.get(pin, ())]
        return conflicts.without_contradictions(needs, self.found)

    def _choose(self, name: str, offers: list[Offer], locked: FilePin | None) -> Offer:
        ranked = [
            (rank, o.file, o)
            for o in offers
            if (rank := self.request.target.rank(o.file)) is not None
        ]
        if name in self.request.python.from_source or not ranked:
            best = _sdist(name, offers)
        else:
            same = (offer for _, file, offer in ranked if locked and file == locked.file)
            best = next(same, min(ranked, key=lambda row: row[:2])[2])
        return replace(best, sha256=locked.sha256) if locked and locked.file == best.file else best

    def _mention_variants(self, pins: dict[str, FilePin], wanted: list[Wanted]) -> None:
        """`==2.11.0` accepts `2.11.0+cpu`, and nothing later would complain."""
        for name, pin in pins.items():
            local = Version(pin.version).local
            if local and not any(
                w.name == name and "+" in str(w.requirement.specifier) for w in wanted
            ):
                advice = "If it is the one you want, pin it so; if not, pin the plain one with ===."
                self.found.warn(f"python {name}", f"resolved to the variant {pin.version}", advice)


def _sdist(name: str, offers: list[Offer]) -> Offer:
    if offer := next((offer for offer in offers if not offer.file.endswith(".whl")), None):
        return offer
    raise CheckFailed(f"{name} has no source distribution, and no wheel that may be used")
