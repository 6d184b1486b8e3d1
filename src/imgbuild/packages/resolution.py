"""One resolution for compiling and running alike, locked file by file."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from imgbuild import process
from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.packages import conflicts, contents, sdist
from imgbuild.packages.indexes import Indexes
from imgbuild.packages.project import Requirement
from imgbuild.packages.request import Request
from imgbuild.packages.resolver import IndexFile, Unsolvable
from imgbuild.recipe.lock import FilePin, Group, PythonPins

MAX_ROUNDS = 50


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
        self.sdist_needs: dict[tuple[str, str], list[Requirement]] = {}

    def lock(self, locked: Mapping[str, FilePin]) -> PythonPins | None:
        """Resolve, keeping what is locked where it still fits. None if it cannot be done."""
        asked = {group: self.request.effective(ws) for group, ws in self.request.wanted.items()}
        everything = [one for group in asked.values() for one in group]
        versions = self._solve(everything, {name: pin.version for name, pin in locked.items()})
        if versions is None:
            return None
        asked["build"] += self._needs_of_sdists(versions)
        members = {group: self._closure(ws, versions) for group, ws in asked.items() if ws}
        index_files = self.resolver.index_files(versions)
        chosen = {
            name: self._choose(name, index_files[name], locked.get(name)) for name in versions
        }

        def pin(name: str) -> FilePin:
            index_file = chosen[name]
            sha256 = (index_file.size and index_file.sha256) or self.indexes.downloader.fetch(
                index_file
            )
            size = index_file.size or self.indexes.store.path(sha256).stat().st_size
            groups: tuple[Group, ...] = tuple(group for group in members if name in members[group])
            file, version = index_file.file, versions[name]
            return FilePin(version=version, file=file, sha256=sha256, size=size, groups=groups)

        pins = dict(zip(versions, process.parallel(pin, versions), strict=True))
        self._mention_variants(pins, everything)
        wheels = [n for n, pin in pins.items() if not pin.is_sdist and pin.groups != ("installer",)]
        read = process.parallel(self.indexes.listing, (chosen[name] for name in wheels))
        listings = dict(zip(wheels, read, strict=True))
        return PythonPins(
            inputs=self.request.digest,
            as_of=str(self.request.as_of) if self.request.as_of else None,
            packages=pins,
            overlaps=contents.overlaps(listings, self.request.python.prefer),
        )

    def _closure(self, wanted: list[Requirement], versions: dict[str, str]) -> dict[str, str]:
        """Those of the chosen versions that some requirements lead to."""
        lines = (str(one.requirement) for one in wanted)
        return self.resolver.versions(lines, self.stated, fixed=versions)

    def _solve(self, wanted: list[Requirement], preferred: dict[str, str]) -> dict[str, str] | None:
        """Ask uv until it has read every source distribution that it chooses."""
        usable = conflicts.without_contradictions(wanted, self.found)
        whole = len(usable) == len(wanted)
        extra: list[Requirement] = []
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
            sdists = {name: versions[name] for name in versions if name in self.stated}
            unread = {n: version for n, version in sdists.items() if version not in self.stated[n]}
            self._read_sdists(unread)
            if not unread and extra == self._needs_of_sdists(versions):
                return versions if whole else None
            extra = self._needs_of_sdists(versions)
        raise CheckFailed(f"the Python packages did not settle in {MAX_ROUNDS} rounds", "Pin more.")

    def _read_sdists(self, versions: dict[str, str]) -> None:
        for name, index_files in self.resolver.index_files(versions).items() if versions else ():
            index_file = _sdist(name, index_files)
            path = self.indexes.store.path(self.indexes.downloader.fetch(index_file))
            to_build, to_run = sdist.requirements(path, index_file.file)
            if to_run is None:
                detail = f"{index_file.file} does not state its requirements"
                self.found.warn(
                    Subject("python", item=name), detail, "Add what it needs to 'python.packages'."
                )
            if located := next((one for one in to_run or () if one.requirement.url), None):
                raise CheckFailed(f"{located} is a URL, which no hash pins")
            self.stated[name][versions[name]] = [str(one.requirement) for one in to_run or ()]
            self.sdist_needs[name, versions[name]] = self.request.effective(list(to_build))

    def _needs_of_sdists(self, versions: dict[str, str]) -> list[Requirement]:
        needs = [one for pin in versions.items() for one in self.sdist_needs.get(pin, ())]
        return conflicts.without_contradictions(needs, self.found)

    def _choose(self, name: str, index_files: list[IndexFile], locked: FilePin | None) -> IndexFile:
        rank = self.request.target.rank
        ranked = [(fit, o.file, o) for o in index_files if (fit := rank(o.file)) is not None]
        if name in self.request.python.from_source or not ranked:
            best = _sdist(name, index_files)
        else:
            same = (index_file for _, file, index_file in ranked if locked and file == locked.file)
            best = next(same, min(ranked, key=lambda row: row[:2])[2])
        return replace(best, sha256=locked.sha256) if locked and locked.file == best.file else best

    def _mention_variants(self, pins: dict[str, FilePin], wanted: list[Requirement]) -> None:
        """`==2.11.0` accepts `2.11.0+cpu`, and nothing later would complain."""
        for name, pin in pins.items():
            asked_for = any(w.name == name and "+" in str(w.requirement.specifier) for w in wanted)
            if Version(pin.version).local and not asked_for:
                advice = "If it is the one you want, pin it so; if not, pin the plain one with ===."
                self.found.warn(
                    Subject("python", item=name), f"resolved to the variant {pin.version}", advice
                )


def _sdist(name: str, index_files: list[IndexFile]) -> IndexFile:
    if index_file := next(
        (index_file for index_file in index_files if not index_file.file.endswith(".whl")), None
    ):
        return index_file
    raise CheckFailed(f"{name} has no source distribution, and no wheel that may be used")
