"""Resolves a release's Python packages, and locks them file by file."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from imgbuild.core import process
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.python.solving import contents, graph
from imgbuild.inputs.python.solving.environments import Environments, EnvironmentSolver
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.python.solving.old_copies import report_old_copies
from imgbuild.inputs.python.solving.request import Request
from imgbuild.inputs.python.solving.solver import Solver, Versions, sdist_among
from imgbuild.inputs.python.solving.uv import IndexFile
from imgbuild.recipe.lock import BuildEnvironment, FilePin, Group, PythonPins

Locked = Mapping[str, Mapping[str, FilePin]]
"""The pins to keep where they still fit: the shared ones under ANY_BUILD, and each build's own."""


class PackageResolution:
    """One resolution of a request, from choosing the versions to pinning their files."""

    def __init__(
        self,
        request: Request,
        installed: Mapping[str, str],
        locked: Locked,
        indexes: Indexes,
        findings: Findings,
    ) -> None:
        self.installed = {n: v for n, v in installed.items() if n not in indexes.direct}
        request = graph.with_our_extras(request, {}).over(self.installed)
        self.solver = Solver(request, indexes, findings)
        self.locked = locked
        self.indexes = indexes
        self.findings = findings

    @property
    def request(self) -> Request:
        return self.solver.request

    def lock(self) -> PythonPins | None:
        """Return the pins, or None if there is no solution."""
        try:
            solved = self._solve_with_our_extras()
        finally:
            self.solver.conflicts.report(self.findings)
        if solved is None:
            return None
        environments, pins = solved
        self._check_versions(pins)
        versions = {name: pin.version for name, pin in pins.items()}
        lines = [str(need.requirement) for need in environments.together]
        solver = self.solver
        report_old_copies(solver.resolver, lines, solver.sdist_requires, versions, self.findings)
        listings = {
            name: self.indexes.listing(name, pin)
            for name, pin in pins.items()
            if not pin.is_sdist and not pin.is_only_the_installer
        }
        return PythonPins(
            inputs=self.request.digest,
            implied=tuple(sorted(self.request.implied)),
            as_of=str(self.request.as_of) if self.request.as_of else None,
            packages=pins,
            builds={
                build: self._build_environment(versions, environments.toolchain)
                for build, versions in environments.apart.items()
            },
            overlaps=contents.overlaps(listings, self.request.python.prefer),
        )

    def _solve_with_our_extras(self) -> tuple[Environments, dict[str, FilePin]] | None:
        """Return the versions and their pins, or None if there is no solution.

        A chosen wheel may ask for an extra of a project that we build, which adds requirements. So
        solving is repeated until the request stops growing.
        """
        locked = {
            build: {name: pin.version for name, pin in pins.items()}
            for build, pins in self.locked.items()
        }
        solver = EnvironmentSolver(self.solver, self.installed, locked, self._has_libraries)
        while environments := solver.solve():
            pins = self._pins(
                {
                    "build": environments.toolchain,
                    "installer": environments.installer,
                    "run": environments.run,
                }
            )
            described = {name: pin for name, pin in pins.items() if not pin.is_only_the_installer}
            wider = graph.with_our_extras(self.request, self.indexes.summaries(described)[0])
            if wider == self.request:
                return environments, pins
            self.solver.request = replace(wider, in_base={}).over(self.installed)
        return None

    def _has_libraries(self, name: str, version: str) -> bool:
        summaries, failure = self.indexes.summaries(self._pins({"build": {name: version}}))
        if failure:
            raise failure
        return bool(summaries[name].libraries)

    def _build_environment(self, needed: Versions, toolchain: Versions) -> BuildEnvironment:
        """Return how one build's packages differ from the shared toolchain."""
        return BuildEnvironment(
            packages=self._pins({"build": dict(needed.items() - toolchain.items())}),
            without=tuple(sorted(toolchain.keys() - needed.keys())),
        )

    def _pins(self, members: Mapping[Group, Versions]) -> dict[str, FilePin]:
        """Choose a file for each version of each group, and return the pins."""
        versions = dict(sorted(pair for group in members.values() for pair in group.items()))
        self._check_origins(versions)
        index_files = self.solver.resolver.index_files(versions)

        def pin(name: str) -> FilePin:
            groups = tuple(group for group in members if name in members[group])
            if direct := self.indexes.direct.get(name):
                return direct.model_copy(update={"groups": groups})
            chosen = self._choose(name, index_files[name])
            # If the index does not give both the size and the hash, the file must be downloaded.
            sha256 = (chosen.size and chosen.sha256) or self.indexes.downloader.fetch(chosen)
            size = chosen.size or self.indexes.store.path(sha256).stat().st_size
            if groups != ("installer",):
                self.indexes.read([replace(chosen, sha256=sha256)])
            return FilePin(
                version=versions[name], file=chosen.file, sha256=sha256, size=size, groups=groups
            )

        return dict(zip(versions, process.parallel(pin, versions), strict=True))

    def _check_origins(self, versions: Versions) -> None:
        """Raise if a package of a limited index would come from another index.

        The user's uv settings can put another index before a limited one.
        """
        resolver = self.solver.resolver
        for index, folder in resolver.pages.items():
            own = {name: versions[name] for name in index.packages or () if name in versions}
            for name, url in resolver.origins(own).items():
                if not url.rstrip("/").endswith(folder.name):
                    advice = "Unset UV_INDEX, UV_EXTRA_INDEX_URL or uv's index strategy."
                    raise CheckFailed(f"{name} would come from {url}, not {index.url}", advice)

    def _choose(self, name: str, index_files: list[IndexFile]) -> IndexFile:
        """Return the file that fits best, unless one is locked already. That one keeps its hash."""
        locked = {pins[name].file: pins[name] for pins in self.locked.values() if name in pins}
        rank = self.request.target.rank
        ranked = [(fit, o.file, o) for o in index_files if (fit := rank(o.file)) is not None]
        if name in self.request.python.from_source or not ranked:
            best = sdist_among(name, index_files)
        else:
            best = min(ranked, key=lambda row: (row[1] not in locked, *row[:2]))[2]
        return replace(best, sha256=locked[best.file].sha256) if best.file in locked else best

    def _check_versions(self, pins: dict[str, FilePin]) -> None:
        """Report a version that is newer than `as_of`, and a variant that nobody asked for."""
        request = self.request
        wanted = request.effective(need for group in request.wanted.values() for need in group)
        for name, pin in pins.items():
            subject = Subject("python", item=name)
            if name in self.solver.undated and "run" in pin.groups:
                detail = f"{pin.version} is newer than 'as_of', since it also installs the packages"
                self.findings.doubt(Doubt("newer-than-as-of", name), subject, detail)
            # `==2.11.0` accepts `2.11.0+cpu`, and nothing later would complain.
            is_named = any(w.name == name and "+" in str(w.requirement.specifier) for w in wanted)
            has_index = any(name in (i.packages or (name,)) for i in request.python.indexes)
            if Version(pin.version).local and not (is_named or has_index or pin.origin):
                advice = "If it is the one you want, pin it so; if not, pin the plain one with ===."
                problem = CheckFailed(f"resolved to the variant {pin.version}", advice)
                self.findings.fail(subject, problem)
