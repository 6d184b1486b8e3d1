"""The Python packages of a release: what it and its trees ask for, and the lock that answers."""

import json
from collections.abc import Collection, Mapping
from functools import cached_property

from packaging.utils import canonicalize_name

from imgbuild import events
from imgbuild.context import Context
from imgbuild.display import plural, some
from imgbuild.engine.client import last_line
from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.hashing import digest
from imgbuild.locking.build_needs import check_build_needs
from imgbuild.locking.clashes import check_clashes
from imgbuild.locking.metadata import Metadata
from imgbuild.locking.projects import Buildable
from imgbuild.locking.requirements import RequirementCheck
from imgbuild.packages import graph
from imgbuild.packages.contents import Summary
from imgbuild.packages.indexes import Indexes
from imgbuild.packages.request import Request
from imgbuild.packages.requirement import Needs, Requirement, parse_requirement
from imgbuild.packages.resolution import Resolution
from imgbuild.packages.target import Target
from imgbuild.recipe.load import read
from imgbuild.recipe.lock import BasePin, FilePin, Group, PythonPins, in_group
from imgbuild.recipe.release import Python

# uv installs the wheels inside the build, and tomli lets an older Python read pyproject.toml.
_INSTALLER = "uv>=0.7"
_TOML_READER = "tomli; python_version < '3.11'"


def lock_python(
    context: Context,
    python: Python,
    built: Mapping[str, Buildable],
    base: BasePin | None,
    locked: PythonPins | None,
    update: Collection[str],
    found: Findings,
) -> PythonPins | None:
    ours = {name: source.metadata for name, source in built.items() if source.metadata}
    locker = _Locker(context, _request(context, python, ours), ours, base, found)
    kept = locked if locked and locker.still_fits(locked, update) else None
    pins = kept or locker.resolve(locked, update)
    summaries = locker.summaries(pins) if pins else {}
    request = graph.with_our_extras(locker.request, summaries)
    RequirementCheck(request, ours, pins, summaries, found, is_reused=bool(kept)).run()
    if not pins:
        return None
    _report(python, pins, found)
    check_clashes(context.recipe, ours, pins, summaries, locker.indexes, found)
    if not context.release.overlay:  # There the base may have anything.
        check_build_needs(context.release, ours, pins, summaries, found)
    return pins


def fetch_python(context: Context, pins: Mapping[str, FilePin]) -> None:
    _indexes(context).fetch(pins)


class _Locker:
    def __init__(
        self,
        context: Context,
        request: Request,
        ours: Mapping[str, Metadata],
        base: BasePin | None,
        found: Findings,
    ) -> None:
        self.context = context
        self.request = request
        self.ours = ours
        self.base = base if context.release.overlay else None
        self.found = found
        self.indexes = _indexes(context)
        self.inputs = digest(request.digest, self.base.key) if self.base else request.digest
        self._summaries: dict[str, Summary] = {}
        self._summarised: PythonPins | None = None

    def still_fits(self, locked: PythonPins, update: Collection[str]) -> bool:
        if locked.inputs != self.inputs or locked.packages.keys() & set(update):
            return False
        summaries = self.summaries(locked)
        request = graph.with_our_extras(self.request, summaries)
        for one in filter(request.stands, request.constraints):
            if one.name in locked.packages and not one.allows(locked.packages[one.name].version):
                return False
        implied = request.implied
        if not locked.implied:
            return all(self._has(locked, *pair, summaries) for pair in implied.values())
        if summaries.keys() < _described(locked).keys():  # An unread wheel may ask for the rest.
            return implied.keys() <= set(locked.implied)
        return implied.keys() == set(locked.implied)

    def _has(
        self,
        locked: PythonPins,
        group: Group,
        wanted: Requirement,
        summaries: Mapping[str, Summary],
    ) -> bool:
        """Whether a lock that was not asked for a requirement meets it all the same."""
        source = self.ours.get(wanted.origin.partition(":")[0])
        if group == "build" and source and source.is_locked:
            return True  # setuptools builds without its `setup_requires`, and may have done so.
        versions = {name: pin.version for name, pin in in_group(locked.packages, group).items()}
        for one in graph.reach(self.request, [wanted], summaries):
            if one.name not in self.request.ours:
                version = versions.get(one.name) or self.installed.get(one.name)
                if one.requirement.url or not (version and one.allows(version)):
                    return False
        return True

    def resolve(self, locked: PythonPins | None, update: Collection[str]) -> PythonPins | None:
        as_of = self.request.as_of
        same_day = locked and locked.as_of == (str(as_of) if as_of else None)
        earlier = locked.packages if locked and same_day else {}
        kept = {name: pin for name, pin in earlier.items() if name not in update}
        resolution = Resolution(self.request, self.installed, self.indexes, self.found)
        with events.step("resolve Python packages"):
            pins = resolution.lock(kept)
        self.request = resolution.request
        if not pins:
            return None
        replaces = self.installed.keys() & {*self.request.ours, *in_group(pins.packages, "run")}
        return pins.model_copy(update={"inputs": self.inputs, "replaces": tuple(sorted(replaces))})

    def summaries(self, pins: PythonPins) -> dict[str, Summary]:
        """What the locked files hold. Nothing is read for a release that cannot depend on it."""
        request = self.request
        asks_extras = any(one.extras for group in request.wanted.values() for one in group)
        has_sdists = any(pin.is_sdist for pin in pins.packages.values())
        if not (self.context.release.builds or request.in_base or asks_extras or has_sdists):
            return {}
        if pins is not self._summarised:
            self._summarised = pins
            self._summaries, failure = self.indexes.summaries(_described(pins))
            if failure:
                unread = sorted(_described(pins).keys() - self._summaries.keys())
                detail = f"the contents of {some(unread, 3)} were not checked: {failure.message}"
                self.found.warn("python", detail, failure.advice)
        return self._summaries

    @cached_property
    def installed(self) -> dict[str, str]:
        """The projects of an overlay's base."""
        if not self.base:
            return {}
        context = self.context
        script = read(context.recipe.workspace, "fetch/installed.py")
        image = context.base(self.base)
        result = context.engine.run(image, [context.release.interpreter, "-c", script, "list"])
        if not result.ok:
            where = context.recipe.where("overlay", "python")
            raise CheckFailed(f"{where}: {last_line(result.err)}")
        said = json.loads(result.text)
        expected = self.request.python.version
        if said["python"] != expected:
            where = context.recipe.where("python", "version")
            raise CheckFailed(f"{where}: the base has Python {said['python']}, not {expected}")
        return {canonicalize_name(name): version for name, version in said["projects"].items()}


def _described(pins: PythonPins) -> dict[str, FilePin]:
    return {name: pin for name, pin in pins.packages.items() if pin.groups != ("installer",)}


def _indexes(context: Context) -> Indexes:
    python = context.release.python
    assert python
    target = Target(python.version, python.glibc, context.release.platform)
    return Indexes(python, target, context.store, offline=context.offline)


def _request(context: Context, python: Python, ours: Mapping[str, Metadata]) -> Request:
    def own(key: str, lines: tuple[str, ...]) -> list[Requirement]:
        return [
            parse_requirement(line, context.recipe.where("python", key, i))
            for i, line in enumerate(lines)
        ]

    needs = sum((source.needs for source in ours.values()), Needs())
    to_build = own("build_packages", python.build_packages)
    to_build += [wanted for source in ours.values() for wanted in source.build_requires]
    request = Request(
        python,
        Target(python.version, python.glibc, context.release.platform),
        context.release.as_of,
        wanted={
            "build": [*to_build, parse_requirement(_TOML_READER, "imgbuild")],
            "installer": [parse_requirement(_INSTALLER, "imgbuild")],
            "run": own("packages", python.packages),
        },
        overrides=tuple(own("overrides", python.overrides)),
        ours={source.name: source.project.extras for source in ours.values()},
    )
    if not request.effective(request.wanted["installer"]):
        message = f"{context.recipe.where('python')}: uv is excluded or built from a source"
        raise CheckFailed(message, "Leave it to the index: it installs the other packages.")
    return request.plus(needs)


def _report(python: Python, pins: PythonPins, found: Findings) -> None:
    sdists = [name for name, pin in pins.packages.items() if pin.is_sdist]
    from_source = f"; built from source: {some(sdists)}" if sdists else ""
    found.ok("python", f"{plural(len(pins.packages), 'package')}{from_source}")
    for index in python.indexes:
        if unused := [name for name in index.packages or () if name not in pins.packages]:
            detail = f"nothing requires {some(unused)}, which 'packages' of {index.url} names"
            found.warn("python", detail, "Correct the name, or take it out.")
    for overlap in pins.overlaps:
        subject = Subject("python", item=overlap.winner)
        paths = list(overlap.paths)
        losers = ", ".join(overlap.losers)
        detail = f"wins {plural(len(paths), 'path')} from {losers}: {some(paths, 2)}"
        if overlap.winner in python.prefer:
            found.ok(subject, detail)
        else:
            found.warn(subject, detail, "Choose the winner in 'python.prefer'.")
