"""Chooses versions for one list of requirements, and reads the source distributions among them."""

from collections.abc import Mapping
from dataclasses import replace

from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.python.project.requirement import Requirement, parse_requirement
from imgbuild.inputs.python.solving.conflicts import Conflicts, blamed, lacking_wheels
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.python.solving.request import Request
from imgbuild.inputs.python.solving.sdist import read_sdist
from imgbuild.inputs.python.solving.uv import IndexFile, Resolver, Unsolvable

MAX_ROUNDS = 50

Versions = dict[str, str]


class Solver:
    """Resolves lists of requirements with uv.

    What it learns from one list, such as which projects lack wheels, serves the next.
    """

    def __init__(self, request: Request, indexes: Indexes, findings: Findings) -> None:
        self.request = request
        self.indexes = indexes
        self.findings = findings
        self.conflicts = Conflicts(request.as_of)
        self.undated: tuple[str, ...] = ()
        """The packages to which `as_of` does not apply."""
        self.sdist_requires: dict[str, dict[str, list[str]]] = {
            n: {} for n in request.python.from_source
        }
        """For each project that is built from source, the requirements of each version read."""
        self.sdist_needs: dict[tuple[str, str], list[Requirement]] = {}
        """The build requirements of each source distribution, by project and version."""
        self.upgraded = {n: up.version for n, up in request.upgrades.items() if up.is_exact}
        """The versions that `python.upgrades` has forced so far."""

    @property
    def constraints(self) -> list[Requirement]:
        standing = filter(self.request.stands, self.request.constraints)
        return [need for need in standing if not need.requirement.url]

    @property
    def resolver(self) -> Resolver:
        request = self.request
        overrides = (need for same in request.active_overrides.values() for need in same)
        upgrades = (f"{name}=={version}" for name, version in self.upgraded.items())
        return replace(
            self.indexes.resolver,
            as_of=request.as_of,
            undated=(*self.undated, *self.upgraded),
            overrides=(*(str(need.requirement) for need in overrides), *upgrades),
            constraints=tuple(str(need.requirement) for need in self.constraints),
            excluded=request.excluded,
            prereleases=any(option.name == "--pre" for option in request.options),
        )

    def solve(
        self, wanted: list[Requirement], preferred: Mapping[str, str], fixed: Mapping[str, str] = {}
    ) -> Versions:
        """Return the versions for some requirements.

        uv is asked again until every source distribution that it chooses has been read.
        Requirements that cannot be met are recorded in `conflicts`, and left out of the result.
        """
        usable = self.conflicts.without_contradictions(wanted, self.constraints)
        for _ in range(MAX_ROUNDS):
            try:
                lines = [str(need.requirement) for need in usable]
                versions = self.resolver.versions(
                    lines, self.sdist_requires, preferred=preferred, fixed=fixed
                )
            except Unsolvable as failure:
                if self._relax(failure.message):
                    continue
                culprits = self.conflicts.blame(failure.message, usable, self.constraints)
                if not culprits:
                    return {}
                usable = [need for need in usable if need not in culprits]
                continue
            if not (self._upgrade(versions) or self._read_sdists(versions)):
                return versions
        message = f"the Python packages did not converge in {MAX_ROUNDS} rounds"
        raise CheckFailed(message, "Pin more.")

    def closure(self, wanted: list[Requirement], versions: Versions) -> Versions:
        """Return those of the chosen versions that some requirements depend on, transitively."""
        lines = [str(need.requirement) for need in wanted]
        return self.resolver.versions(lines, self.sdist_requires, fixed=versions) if lines else {}

    def _relax(self, reasoning: str) -> bool:
        """Lift a restriction that imgbuild itself imposed. Return whether there was one to lift."""
        if lacking := lacking_wheels(reasoning) - self.sdist_requires.keys():
            self.sdist_requires |= {name: {} for name in lacking}
            return True
        # uv is imgbuild's own requirement, so an `as_of` from before uv existed must not fail.
        installer = self.request.wanted["installer"]
        if self.request.as_of and not self.undated and blamed(reasoning, installer):
            self.undated = tuple(need.name for need in installer)
            return True
        return False

    def _upgrade(self, versions: Versions) -> bool:
        """Raise each version that is too old for `python.upgrades`. Return whether any was."""
        too_old = {
            name: upgrade.version
            for name, upgrade in self.request.upgrades.items()
            if name in versions and upgrade.is_newer_than(versions[name])
        }
        self.upgraded |= too_old
        return bool(too_old)

    def _read_sdists(self, versions: Versions) -> bool:
        """Read the chosen source distributions that are still unread. Return whether any was."""
        read = self.sdist_requires
        unread = {n: v for n, v in versions.items() if n in read and v not in read[n]}
        for name, index_files in self.resolver.index_files(unread).items() if unread else ():
            index_file = sdist_among(name, index_files)
            path = self.indexes.store.path(self.indexes.downloader.fetch(index_file))
            sdist = read_sdist(path, index_file.file)
            if not sdist.states_requirements:
                detail = f"{index_file.file} does not state its requirements"
                advice = "Add what it needs to 'python.packages'."
                self.findings.warn(Warn.GATED_LATER, Subject("python", item=name), detail, advice)
            to_run = [parse_requirement(line, index_file.file) for line in sdist.summary.requires]
            if located := next((need for need in to_run if need.requirement.url), None):
                raise CheckFailed(f"{located} is a URL, which no hash pins")
            self.sdist_requires[name][versions[name]] = [str(need.requirement) for need in to_run]
            self.sdist_needs[name, versions[name]] = self.request.effective(sdist.build_requires)
        return bool(unread)


def sdist_among(name: str, index_files: list[IndexFile]) -> IndexFile:
    """Return the source distribution among a version's files, or raise."""
    if index_file := next((f for f in index_files if not f.file.endswith(".whl")), None):
        return index_file
    raise CheckFailed(f"{name} has no source distribution, and no wheel that may be used")
