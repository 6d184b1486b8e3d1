"""Collects the Python requirements of a release and its sources, and locks them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from imgbuild.core import events
from imgbuild.core.display import plural, some
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.hashing import digest
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.base.projects import installed_projects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.python.build_needs import check_build_needs
from imgbuild.inputs.python.clashes import check_clashes
from imgbuild.inputs.python.metadata import Metadata
from imgbuild.inputs.python.project.requirement import Needs, Requirement, parse_requirement
from imgbuild.inputs.python.projects import SourceProject
from imgbuild.inputs.python.requirements import RequirementCheck
from imgbuild.inputs.python.solving import graph
from imgbuild.inputs.python.solving.contents import Summary
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.python.solving.request import ANY_BUILD, Request
from imgbuild.inputs.python.solving.resolution import PackageResolution
from imgbuild.inputs.python.solving.target import Target
from imgbuild.inputs.python.upgrades import upgrades_of
from imgbuild.recipe import toolkit
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import STRAY, FilePin, Group, PythonPins, in_group
from imgbuild.recipe.release import Python
from imgbuild.recipe.wheel import direct_wheel

# uv installs the wheels inside the build, and tomli lets an older Python read pyproject.toml.
_INSTALLER = "uv>=0.7"
_TOML_READER = "tomli; python_version < '3.11'"


def lock_python(
    python: Python,
    built: Mapping[str, SourceProject],
    trees: Mapping[str, Tree],
    base: BaseImage | None,
    locked: PythonPins | None,
    update: Collection[str],
    direct: Mapping[str, FilePin],
    origins: Origins,
    findings: Findings,
) -> PythonPins | None:
    """Return the locked packages, resolved again if they no longer fit, and check them.

    `direct` holds the wheels that the release gives by URL or path.
    """
    recipe = origins.recipe
    ours = {name: source.metadata for name, source in built.items() if source.metadata}
    if duplicates := direct.keys() & {source.name for source in ours.values()}:
        message = f"{min(duplicates)} is given as a wheel, and built from a source"
        raise CheckFailed(message, "Keep one.")
    indexes = Indexes(recipe.release, origins.store, offline=origins.offline, direct=direct)
    locker = _Locker(recipe, _request(recipe, python, ours, trees), ours, indexes, base, findings)
    kept = locked if locked and locker.still_fits(locked, update) else None
    pins = kept or locker.resolve(locked, update)
    summaries = locker.summaries(pins) if pins else {}
    request = graph.with_our_extras(locker.request, summaries)
    needed = {name: recipe.release.needed_by(name) for name in ours}
    RequirementCheck(request, ours, needed, pins, summaries, findings).run()
    if not pins:
        return None
    reused = {
        ours[n].name for n, build in recipe.release.builds.items() if build.reuse and n in ours
    }
    _report(python, pins, reused, findings)
    check_clashes(recipe, ours, pins, summaries, locker.indexes, findings)
    if not recipe.release.overlay:  # An overlay's base may provide any package.
        check_build_needs(recipe.release, ours, pins, summaries, locker.indexes, findings)
    return pins


class _Locker:
    """Decides whether the locked packages still fit a request, and resolves them if not."""

    def __init__(
        self,
        recipe: Recipe,
        request: Request,
        ours: Mapping[str, Metadata],
        indexes: Indexes,
        base: BaseImage | None,
        findings: Findings,
    ) -> None:
        self.recipe = recipe
        self.request = request
        self.ours = ours
        self.base = base if recipe.release.overlay else None
        self.findings = findings
        self.indexes = indexes
        self.inputs = digest(request.digest, self.base.pin.key) if self.base else request.digest
        """A digest of all that decides the resolution. The lock holds it."""
        if removed := request.python.remove:
            self.inputs = digest(self.inputs, sorted(removed))
        # Only resolving raises this doubt, so a change in what is accepted must resolve again.
        if newer := recipe.release.accept.get("newer-than-as-of"):
            self.inputs = digest(self.inputs, "newer", sorted(newer))
        self._summaries: dict[str, Summary] = {}
        self._summarised: PythonPins | None = None

    def still_fits(self, locked: PythonPins, update: Collection[str]) -> bool:
        """Return whether the locked packages can be kept without resolving again."""
        if locked.inputs != self.inputs or locked.names & set(update):
            return False
        if _direct(locked.packages) != _direct(self.indexes.direct):
            return False
        summaries = self.summaries(locked)
        request = graph.with_our_extras(self.request, summaries)
        for constraint in filter(request.stands, request.constraints):
            pin = locked.packages.get(constraint.name)
            if pin and not constraint.allows(pin.version):
                return False
        if not all(self._can_build(locked, build) for build in request.builds):
            return False
        # The digest leaves out implied requirements. Resolve again if one is gone, or if a new one
        # is not met.
        implied = request.implied
        is_read = summaries.keys() >= _described(locked).keys()
        # One that seems to be gone may still be required by a wheel that could not be read.
        if set(locked.implied) - implied.keys() and is_read:
            return False
        new = implied.keys() - set(locked.implied)
        return all(self._satisfies(locked, *implied[line], summaries) for line in new)

    def _can_build(self, locked: PythonPins, build: str) -> bool:
        """Return whether the lock meets one source's build requirements.

        The digest does not say which source asks for what, so each source is checked.
        """
        if not locked.builds or build == ANY_BUILD:
            return True
        pins = locked.for_build(build)

        def is_met(requirement: Requirement) -> bool:
            if requirement.name in pins:
                return requirement.allows(pins[requirement.name].version)
            return requirement.name not in locked.names

        return all(map(is_met, self.request.effective(self.request.builds[build])))

    def _satisfies(
        self,
        locked: PythonPins,
        group: Group,
        wanted: Requirement,
        summaries: Mapping[str, Summary],
    ) -> bool:
        """Return whether the lock already satisfies a requirement that it was not resolved for."""
        source = self.ours.get(wanted.origin.partition(":")[0])
        if group == "build" and source and source.is_locked and ":setup." in wanted.origin:
            return True  # setuptools builds without its `setup_requires`, and may have done so.
        versions = {name: pin.version for name, pin in in_group(locked.packages, group).items()}
        for requirement in graph.reach(self.request, [wanted], summaries):
            if requirement.name not in self.request.ours:
                version = versions.get(requirement.name) or self.staying.get(requirement.name)
                if requirement.requirement.url or not (version and requirement.allows(version)):
                    return False
        return True

    def resolve(self, locked: PythonPins | None, update: Collection[str]) -> PythonPins | None:
        """Resolve the packages, keeping the locked versions that still fit. None after errors."""
        as_of = self.request.as_of
        same_day = locked and locked.as_of == (str(as_of) if as_of else None)
        earlier = {}
        if locked and same_day:
            earlier = {build: own.packages for build, own in locked.builds.items()}
            earlier[ANY_BUILD] = locked.packages
        kept = {
            build: {name: pin for name, pin in pins.items() if not (name in update or pin.origin)}
            for build, pins in earlier.items()
        }
        staying = self.staying
        resolution = PackageResolution(self.request, staying, kept, self.indexes, self.findings)
        with events.step("resolve Python packages"):
            pins = resolution.lock()
        self.request = resolution.request
        if not pins:
            return None
        added = {*self.request.ours, *in_group(pins.packages, "run")}
        removed = set(self.request.python.remove)
        requested = {requirement.name for requirement in self.request.wanted["run"]}
        if brought_back := (removed & added) - requested - {*self.request.ours}:
            message = f"{min(brought_back)} is removed, but a package that is added requires it"
            raise CheckFailed(message, "To do without it, add it to 'python.exclude' too.")
        replaces = self.installed.keys() & (added | removed)
        return pins.model_copy(update={"inputs": self.inputs, "replaces": tuple(sorted(replaces))})

    def summaries(self, pins: PythonPins) -> dict[str, Summary]:
        """Return the metadata of the locked files, or {} if the release does not need it."""
        request = self.request
        asks_extras = any(need.extras for group in request.wanted.values() for need in group)
        has_sdists = any(pin.is_sdist for pin in pins.packages.values())
        if not (self.recipe.release.builds or request.in_base or asks_extras or has_sdists):
            return {}
        if pins is not self._summarised:
            self._summarised = pins
            self._summaries, failure = self.indexes.summaries(_described(pins))
            if failure:
                unread = sorted(_described(pins).keys() - self._summaries.keys())
                detail = f"the contents of {some(unread, 3)} were not checked: {failure.message}"
                if isinstance(failure, MissingResource):
                    self.findings.warn(Warn.NOT_CHECKED, "python", detail, failure.advice)
                else:
                    self.findings.fail("python", failure)
        return self._summaries

    @cached_property
    def installed(self) -> dict[str, str]:
        """The version of each project of an overlay's base."""
        if not self.base:
            return {}
        projects = installed_projects(self.recipe, self.base)
        return {name: project.version for name, project in projects.items()}

    @property
    def staying(self) -> dict[str, str]:
        """The same, without the projects in `python.remove`."""
        removed = self.request.python.remove
        return {name: version for name, version in self.installed.items() if name not in removed}


def _described(pins: PythonPins) -> dict[str, FilePin]:
    """Return the packages whose metadata is read: all but the installer."""
    return {name: pin for name, pin in pins.packages.items() if not pin.is_only_the_installer}


def _direct(pins: Mapping[str, FilePin]) -> set[tuple[str | None, str]]:
    """Return the origin and hash of each wheel that was given by URL or path."""
    return {(pin.origin, pin.sha256) for pin in pins.values() if pin.origin}


def _request(
    recipe: Recipe, python: Python, ours: Mapping[str, Metadata], trees: Mapping[str, Tree]
) -> Request:
    """Return all the requirements of the release and of the sources that it builds."""

    def parse_key(key: str, lines: tuple[str, ...]) -> list[Requirement]:
        return [
            parse_requirement(
                wheel.requirement if (wheel := direct_wheel(line)) else line,
                recipe.where("python", key, i),
            )
            for i, line in enumerate(lines)
        ]

    needs = sum((source.needs for source in ours.values()), Needs())
    names = {source.name for source in ours.values()}

    def to_build(name: str) -> list[Requirement]:
        """Return a source's build requirements, and what the sources that it needs require."""
        if name not in ours:
            return []
        needed = (ours[other] for other in recipe.release.needed_by(name) if other in ours)
        requires = (need for source in needed for need in source.needs.requires)
        return [*ours[name].build_requires, *(need for need in requires if need.name not in names)]

    cuda, where = recipe.release.toolchain.cuda, recipe.where("toolchain", "cuda")
    cuda_toolkit = (
        [parse_requirement(line, where) for line in toolkit.requirements(cuda)] if cuda else []
    )
    common = [*parse_key("build_packages", python.build_packages), *cuda_toolkit]
    builds = {ANY_BUILD: [*common, parse_requirement(_TOML_READER, "imgbuild")]}
    builds |= {name: to_build(name) for name in recipe.release.builds}
    request = Request(
        python,
        Target.of(recipe.release),
        recipe.release.as_of,
        wanted={
            "build": list(dict.fromkeys(need for wanted in builds.values() for need in wanted)),
            "installer": [parse_requirement(_INSTALLER, "imgbuild")],
            "run": [*parse_key("packages", python.packages), *cuda_toolkit],
        },
        overrides=tuple(parse_key("overrides", python.overrides)),
        ours={source.name: source.project.extras for source in ours.values()},
        builds=builds,
    )
    if not request.effective(request.wanted["installer"]):
        message = f"{recipe.where('python')}: uv is excluded or built from a source"
        raise CheckFailed(message, "Leave it to the index: it installs the other packages.")
    return replace(request, upgrades=upgrades_of(recipe, request, trees)).plus(needs)


def _report(python: Python, pins: PythonPins, reused: set[str], findings: Findings) -> None:
    """Report the locked packages, unused names of indexes, and paths that wheels share."""
    sdists = [name for name, pin in pins.packages.items() if pin.is_sdist]
    from_source = f"; built from source: {some(sdists)}" if sdists else ""
    findings.ok("python", f"{plural(len(pins.packages), 'package')}{from_source}")
    for build, own in pins.builds.items():
        versions = [f"{name} {pin.version}" for name, pin in own.packages.items()]
        findings.ok("python", f"{build} is built with its own {some(versions)}")
    for index in python.indexes:
        if unused := [name for name in index.packages or () if name not in pins.names | reused]:
            detail = f"nothing requires {some(unused)}, which 'packages' of {index.url} names"
            findings.fail("python", BadInput(detail, "Correct the name, or remove it."))
    for overlap in pins.overlaps:
        subject = Subject("python", item=overlap.winner)
        paths = list(overlap.paths)
        losers = ", ".join(overlap.losers)
        detail = f"wins {plural(len(paths), 'path')} from {losers}: {some(paths, 2)}"
        if overlap.winner in python.prefer or all(re.match(STRAY, path) for path in paths):
            findings.ok(subject, detail)
        else:
            detail = f"it and {losers} hold {plural(len(paths), 'path')} with different contents"
            advice = "Choose the winner in 'python.prefer'."
            findings.fail(subject, CheckFailed(f"{detail}: {some(paths, 2)}", advice))
