"""One resolution for both build and run-time packages, locked file by file."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from imgbuild import process
from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.packages import contents, graph
from imgbuild.packages.conflicts import Conflicts, blamed, lacking_wheels
from imgbuild.packages.indexes import Indexes
from imgbuild.packages.old_copies import report_old_copies
from imgbuild.packages.request import Request
from imgbuild.packages.requirement import Requirement, parse_requirement
from imgbuild.packages.resolver import IndexFile, Resolver, Unsolvable
from imgbuild.packages.sdist import read_sdist
from imgbuild.recipe.lock import FilePin, Group, PythonPins

MAX_ROUNDS = 50


class Resolution:
    def __init__(
        self, request: Request, installed: Mapping[str, str], indexes: Indexes, found: Findings
    ) -> None:
        self.installed = {n: v for n, v in installed.items() if n not in indexes.direct}
        self.request = graph.with_our_extras(request, {}).over(self.installed)
        self.indexes = indexes
        self.found = found
        self.conflicts = Conflicts()
        self.undated: tuple[str, ...] = ()
        self.stated: dict[str, dict[str, list[str]]] = {n: {} for n in request.python.from_source}
        self.sdist_needs: dict[tuple[str, str], list[Requirement]] = {}

    @property
    def constraints(self) -> list[Requirement]:
        standing = filter(self.request.stands, self.request.constraints)
        return [one for one in standing if not one.requirement.url]

    @property
    def resolver(self) -> Resolver:
        request = self.request
        overrides = (one for same in request.active_overrides.values() for one in same)
        return replace(
            self.indexes.resolver,
            as_of=request.as_of,
            undated=self.undated,
            overrides=tuple(str(one.requirement) for one in overrides),
            constraints=tuple(str(one.requirement) for one in self.constraints),
            excluded=request.excluded,
            prereleases=any(option.name == "--pre" for option in request.options),
        )

    def lock(self, locked: Mapping[str, FilePin]) -> PythonPins | None:
        """Resolve, keeping locked versions that still fit. None if there is no solution."""
        try:
            pins = self._pins_with_our_extras(locked)
        finally:
            self.conflicts.report(self.found)
        if pins is None:
            return None
        self._warn_of_unexpected_versions(pins)
        self._mention_old_copies({name: pin.version for name, pin in pins.items()})
        listings = {
            name: self.indexes.listing(name, pin)
            for name, pin in pins.items()
            if not pin.is_sdist and pin.groups != ("installer",)
        }
        return PythonPins(
            inputs=self.request.digest,
            implied=tuple(sorted(self.request.implied)),
            as_of=str(self.request.as_of) if self.request.as_of else None,
            packages=pins,
            overlaps=contents.overlaps(listings, self.request.python.prefer),
        )

    def _pins_with_our_extras(self, locked: Mapping[str, FilePin]) -> dict[str, FilePin] | None:
        """A chosen wheel may ask for an extra of a project that we build, which then adds more."""
        while (pins := self._pins(locked)) is not None:
            described = {name: pin for name, pin in pins.items() if pin.groups != ("installer",)}
            wider = graph.with_our_extras(self.request, self.indexes.summaries(described)[0])
            if wider == self.request:
                break
            self.request = replace(wider, in_base={}).over(self.installed)
        return pins

    def _pins(self, locked: Mapping[str, FilePin]) -> dict[str, FilePin] | None:
        asked = {group: self.request.effective(ws) for group, ws in self.request.wanted.items()}
        everything = [one for group in asked.values() for one in group]
        versions = self._solve(everything, {name: pin.version for name, pin in locked.items()})
        if versions is None:
            return None
        self._check_origins(versions)
        asked["build"] += self._needs_of_sdists(versions)
        members = {group: self._closure(ws, versions) for group, ws in asked.items() if ws}
        index_files = self.resolver.index_files(versions)

        def pin(name: str) -> FilePin:
            groups: tuple[Group, ...] = tuple(group for group in members if name in members[group])
            if direct := self.indexes.direct.get(name):
                return direct.model_copy(update={"groups": groups})
            chosen = self._choose(name, index_files[name], locked.get(name))
            sha256 = (chosen.size and chosen.sha256) or self.indexes.downloader.fetch(chosen)
            size = chosen.size or self.indexes.store.path(sha256).stat().st_size
            if groups != ("installer",):
                self.indexes.read([replace(chosen, sha256=sha256)])
            return FilePin(
                version=versions[name], file=chosen.file, sha256=sha256, size=size, groups=groups
            )

        return dict(zip(versions, process.parallel(pin, versions), strict=True))

    def _check_origins(self, versions: dict[str, str]) -> None:
        """The user's uv settings can put another index before a limited one."""
        for index, folder in self.resolver.pages.items():
            own = {name: versions[name] for name in index.packages or () if name in versions}
            for name, url in self.resolver.origins(own).items():
                if not url.rstrip("/").endswith(folder.name):
                    advice = "Unset UV_INDEX, UV_EXTRA_INDEX_URL or uv's index strategy."
                    raise CheckFailed(f"{name} would come from {url}, not {index.url}", advice)

    def _closure(self, wanted: list[Requirement], versions: dict[str, str]) -> dict[str, str]:
        """The chosen versions that some requirements depend on, transitively."""
        lines = (str(one.requirement) for one in wanted)
        return self.resolver.versions(lines, self.stated, fixed=versions)

    def _solve(self, wanted: list[Requirement], preferred: dict[str, str]) -> dict[str, str] | None:
        """Ask uv until it has read every source distribution that it chooses."""
        usable = self.conflicts.without_contradictions(wanted, self.constraints)
        extra: list[Requirement] = []
        for _ in range(MAX_ROUNDS):
            try:
                lines = [str(one.requirement) for one in usable + extra]
                versions = self.resolver.versions(lines, self.stated, preferred=preferred)
            except Unsolvable as failure:
                if self._relax(failure.message):
                    continue
                culprits = self.conflicts.blame(failure.message, usable + extra, self.constraints)
                usable = [one for one in usable if one not in culprits]
                if not culprits or any(one in extra for one in culprits):
                    return None
                continue
            sdists = {name: versions[name] for name in versions if name in self.stated}
            unread = {n: version for n, version in sdists.items() if version not in self.stated[n]}
            self._read_sdists(unread)
            if not unread and extra == self._needs_of_sdists(versions):
                return None if self.conflicts.exist else versions
            extra = self._needs_of_sdists(versions)
        raise CheckFailed(
            f"the Python packages did not converge in {MAX_ROUNDS} rounds", "Pin more."
        )

    def _relax(self, reasoning: str) -> bool:
        """After a failed resolution, relax the restrictions that imgbuild itself imposed."""
        if lacking := lacking_wheels(reasoning) - self.stated.keys():
            self.stated |= {name: {} for name in lacking}
            return True
        # uv is imgbuild's own requirement, so an `as_of` from before uv existed must not fail.
        installer = self.request.wanted["installer"]
        if self.request.as_of and not self.undated and blamed(reasoning, installer):
            self.undated = tuple(one.name for one in installer)
            return True
        return False

    def _read_sdists(self, versions: dict[str, str]) -> None:
        for name, index_files in self.resolver.index_files(versions).items() if versions else ():
            index_file = _sdist(name, index_files)
            path = self.indexes.store.path(self.indexes.downloader.fetch(index_file))
            sdist = read_sdist(path, index_file.file)
            if not sdist.states_requirements:
                detail = f"{index_file.file} does not state its requirements"
                advice = "Add what it needs to 'python.packages'."
                self.found.warn(Subject("python", item=name), detail, advice)
            to_run = [parse_requirement(line, index_file.file) for line in sdist.summary.requires]
            if located := next((one for one in to_run if one.requirement.url), None):
                raise CheckFailed(f"{located} is a URL, which no hash pins")
            self.stated[name][versions[name]] = [str(one.requirement) for one in to_run]
            self.sdist_needs[name, versions[name]] = self.request.effective(sdist.build_requires)

    def _needs_of_sdists(self, versions: dict[str, str]) -> list[Requirement]:
        needs = [one for pin in versions.items() for one in self.sdist_needs.get(pin, ())]
        return self.conflicts.without_contradictions(needs, self.constraints)

    def _choose(self, name: str, index_files: list[IndexFile], locked: FilePin | None) -> IndexFile:
        rank = self.request.target.rank
        ranked = [(fit, o.file, o) for o in index_files if (fit := rank(o.file)) is not None]
        if name in self.request.python.from_source or not ranked:
            best = _sdist(name, index_files)
        else:
            same = (index_file for _, file, index_file in ranked if locked and file == locked.file)
            best = next(same, min(ranked, key=lambda row: row[:2])[2])
        return replace(best, sha256=locked.sha256) if locked and locked.file == best.file else best

    def _mention_old_copies(self, versions: dict[str, str]) -> None:
        wanted = self.request.effective(one for ws in self.request.wanted.values() for one in ws)
        lines = [str(one.requirement) for one in wanted + self._needs_of_sdists(versions)]
        report_old_copies(self.resolver, lines, self.stated, versions, self.found)

    def _warn_of_unexpected_versions(self, pins: dict[str, FilePin]) -> None:
        request = self.request
        wanted = request.effective(one for group in request.wanted.values() for one in group)
        for name, pin in pins.items():
            if name in self.undated and "run" in pin.groups:
                detail = f"{pin.version} is newer than 'as_of', since it also installs the packages"
                self.found.warn(Subject("python", item=name), detail)
            # `==2.11.0` accepts `2.11.0+cpu`, and nothing later would complain.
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
