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
    """What it learns from one list, such as which projects lack wheels, serves the next."""

    def __init__(self, request: Request, indexes: Indexes, findings: Findings) -> None:
        self.request = request
        self.indexes = indexes
        self.findings = findings
        self.conflicts = Conflicts(request.as_of)
        self.undated: tuple[str, ...] = ()
        self.stated: dict[str, dict[str, list[str]]] = {n: {} for n in request.python.from_source}
        self.sdist_needs: dict[tuple[str, str], list[Requirement]] = {}
        self.upgraded = {n: one.version for n, one in request.upgrades.items() if one.is_exact}

    @property
    def constraints(self) -> list[Requirement]:
        standing = filter(self.request.stands, self.request.constraints)
        return [one for one in standing if not one.requirement.url]

    @property
    def resolver(self) -> Resolver:
        request = self.request
        overrides = (one for same in request.active_overrides.values() for one in same)
        upgrades = (f"{name}=={version}" for name, version in self.upgraded.items())
        return replace(
            self.indexes.resolver,
            as_of=request.as_of,
            undated=(*self.undated, *self.upgraded),
            overrides=(*(str(one.requirement) for one in overrides), *upgrades),
            constraints=tuple(str(one.requirement) for one in self.constraints),
            excluded=request.excluded,
            prereleases=any(option.name == "--pre" for option in request.options),
        )

    def solve(
        self, wanted: list[Requirement], preferred: Mapping[str, str], fixed: Mapping[str, str] = {}
    ) -> Versions:
        """Ask uv until it has read every source distribution that it chooses.

        Requirements that cannot be met are noted in `conflicts`, and left out of the result.
        """
        usable = self.conflicts.without_contradictions(wanted, self.constraints)
        for _ in range(MAX_ROUNDS):
            try:
                lines = [str(one.requirement) for one in usable]
                versions = self.resolver.versions(
                    lines, self.stated, preferred=preferred, fixed=fixed
                )
            except Unsolvable as failure:
                if self._relax(failure.message):
                    continue
                culprits = self.conflicts.blame(failure.message, usable, self.constraints)
                if not culprits:
                    return {}
                usable = [one for one in usable if one not in culprits]
                continue
            if not (self._upgrade(versions) or self._read_sdists(versions)):
                return versions
        raise CheckFailed(
            f"the Python packages did not converge in {MAX_ROUNDS} rounds", "Pin more."
        )

    def closure(self, wanted: list[Requirement], versions: Versions) -> Versions:
        """The chosen versions that some requirements depend on, transitively."""
        lines = [str(one.requirement) for one in wanted]
        return self.resolver.versions(lines, self.stated, fixed=versions) if lines else {}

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

    def _upgrade(self, versions: Versions) -> bool:
        """Raise each version that is too old for `python.upgrades`. True if there was one."""
        too_old = {
            name: upgrade.version
            for name, upgrade in self.request.upgrades.items()
            if name in versions and upgrade.is_newer_than(versions[name])
        }
        self.upgraded |= too_old
        return bool(too_old)

    def _read_sdists(self, versions: Versions) -> bool:
        """Read the chosen source distributions that are still unread. True if there was one."""
        unread = {n: v for n, v in versions.items() if n in self.stated and v not in self.stated[n]}
        for name, index_files in self.resolver.index_files(unread).items() if unread else ():
            index_file = sdist_among(name, index_files)
            path = self.indexes.store.path(self.indexes.downloader.fetch(index_file))
            sdist = read_sdist(path, index_file.file)
            if not sdist.states_requirements:
                detail = f"{index_file.file} does not state its requirements"
                advice = "Add what it needs to 'python.packages'."
                self.findings.warn(Warn.GATED_LATER, Subject("python", item=name), detail, advice)
            to_run = [parse_requirement(line, index_file.file) for line in sdist.summary.requires]
            if located := next((one for one in to_run if one.requirement.url), None):
                raise CheckFailed(f"{located} is a URL, which no hash pins")
            self.stated[name][versions[name]] = [str(one.requirement) for one in to_run]
            self.sdist_needs[name, versions[name]] = self.request.effective(sdist.build_requires)
        return bool(unread)


def sdist_among(name: str, index_files: list[IndexFile]) -> IndexFile:
    if index_file := next((one for one in index_files if not one.file.endswith(".whl")), None):
        return index_file
    raise CheckFailed(f"{name} has no source distribution, and no wheel that may be used")
