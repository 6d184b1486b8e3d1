"""Checks the Python requirements that the resolver cannot enforce."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed, did_you_mean
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.python.metadata import Metadata
from imgbuild.inputs.python.project.requirement import Requirement
from imgbuild.inputs.python.solving import graph
from imgbuild.inputs.python.solving.contents import Summary
from imgbuild.inputs.python.solving.options import unmet_options
from imgbuild.inputs.python.solving.request import Request
from imgbuild.recipe.lock import FilePin, PythonPins

_PATCH_LEVELS = range(50)


@dataclass(frozen=True)
class RequirementCheck:
    """Checks the requirements on packages that uv never sees, and the options that it ignores."""

    request: Request
    ours: Mapping[str, Metadata]
    """The metadata of each source that yields a wheel."""
    needed: Mapping[str, Sequence[str]]
    """For each source, the sources that its build needs."""
    pins: PythonPins | None
    summaries: Mapping[str, Summary]
    findings: Findings

    @property
    def packages(self) -> dict[str, FilePin]:
        return self.pins.packages if self.pins else {}

    def run(self) -> None:
        request = self.request
        to_run = graph.reach(request, request.wanted["run"], self.summaries)
        self._check_python_versions()
        to_build = request.applying([*request.constraints, *request.wanted["build"]])
        self._check_our_versions([*to_run, *to_build])
        self._check_base_versions(to_run)
        self._check_our_extras(to_run)
        self._check_other_extras(to_run)
        self._check_build_requirements()
        self._check_overrides()
        self._check_options()

    def _refuse(self, subject: Subject, detail: str, advice: str) -> None:
        self.findings.fail(subject, CheckFailed(detail, advice))

    def _check_python_versions(self) -> None:
        """Check each source's `requires-python`. Any patch level of the image's Python will do."""
        python = self.request.python.version
        for name, source in self.ours.items():
            bound = source.project.requires_python
            if bound and not any(bound.allows(f"{python}.{patch}") for patch in _PATCH_LEVELS):
                needed = bound.requirement.specifier
                detail = f"{bound.origin}: it requires Python {needed}, and the image has {python}"
                advice = "Choose a base and a 'python.version' that fit, or patch that line."
                self._refuse(Subject(name, "requirements"), detail, advice)

    def _check_our_versions(self, wanted: list[Requirement]) -> None:
        """Check the requirements on the packages that sources build."""
        for name, source in self.ours.items():
            on_source = (need for need in wanted if need.name == source.name)
            bounds = [need for need in on_source if need.requirement.specifier]
            override = f"put {source.name} in 'python.overrides'"
            advice = f"Give its version in 'build.version', or {override}."
            self._check_bounds(source.name, source.version, f"the source {name}", bounds, advice)

    def _check_base_versions(self, wanted: list[Requirement]) -> None:
        """Check the requirements on the packages that stay as the base has them."""
        for name in sorted({need.name for need in wanted} & self.request.in_base.keys()):
            advice = (
                "Name a version in 'python.packages' to replace the base's, "
                f"or put {name} in 'python.overrides' to keep it."
            )
            bounds = [need for need in wanted if need.name == name]
            self._check_bounds(name, self.request.in_base[name], "the base", bounds, advice)

    def _check_bounds(
        self, name: str, version: str | None, holder: str, bounds: list[Requirement], advice: str
    ) -> None:
        """Fail unless a version meets all the bounds. `holder` names what has that version."""
        unmet = [need for need in dict.fromkeys(bounds) if not (version and _meets(version, need))]
        if not unmet:
            return
        subject = Subject("python", item=name)
        listed = some([str(need) for need in unmet])
        if version:
            detail = f"{holder} has version {version}, which does not meet {listed}"
        else:
            detail = f"only its build knows the version of {holder}, so {listed} cannot be checked"
        self._refuse(subject, detail, advice)

    def _check_our_extras(self, wanted: list[Requirement]) -> None:
        """Check that each requested extra of a source's package can be read."""
        # In reverse, so that the first requirement of each extra is the one that is reported.
        requested = {
            (need.name, extra): need for need in reversed(wanted) for extra in sorted(need.extras)
        }
        for (name, extra), need in requested.items():
            if name not in self.request.ours or graph.our_extra(self.request, name, extra):
                continue
            extras = self.request.ours[name]
            advice = (
                "Add its packages to 'python.packages', "
                f"and put plain {name} in 'python.overrides'."
            )
            if extras is None or extra in extras:
                detail = f"{need} asks for the extra '{extra}', which only its build can list"
            else:
                detail = f"{need} asks for the extra '{extra}', which the source does not have"
                advice = f"{did_you_mean(extra, extras)} If it was removed: {advice}".strip()
            self._refuse(Subject("python", item=name), detail, advice)

    def _check_other_extras(self, to_run: list[Requirement]) -> None:
        """Check the requested extras of the base's packages and of the locked ones."""
        request = self.request
        advice = "Add the packages that you need of it to 'python.packages'."
        for need in dict.fromkeys(to_run):
            if need.extras and need.name in request.in_base:
                detail = f"stays as the base has it, so no extra is installed for {need}"
                subject = Subject("python", item=need.name)
                self.findings.doubt(_lost_extras(need), subject, detail, advice)
        direct = [*request.wanted["run"], *request.wanted["build"]]
        for need in request.effective(dict.fromkeys(direct)):
            summary = self.summaries.get(need.name)
            if summary and (unknown := sorted(need.extras - set(summary.extras))):
                subject = Subject("python", item=need.name)
                detail = f"{summary.file} has no extra '{unknown[0]}', which {need} asks for"
                if need.origin.partition(":")[0] in self.ours:
                    self.findings.ok(subject, f"{detail}; pip, too, installs nothing for it")
                else:
                    self._refuse(subject, detail, did_you_mean(unknown[0], summary.extras))

    def _check_build_requirements(self) -> None:
        """Check that a build which requires another source's package names it in `build.needs`."""
        makers = {source.name: name for name, source in self.ours.items()}
        askers = {need: n for n, source in self.ours.items() for need in source.build_requires}
        for wanted in self.request.wanted["build"]:
            maker = makers.get(wanted.name)
            if not maker or maker in self.needed.get(askers.get(wanted, ""), ()):
                continue
            for need in self.request.applying([wanted]):
                detail = f"{need} is needed to build, and the source {maker} builds it"
                advice = (
                    f"Add {maker} to the 'build.needs' of the source that needs it. "
                    f"If the build works without it, add {need.name} to 'python.exclude'."
                )
                self._refuse(Subject("python", item=need.name), detail, advice)

    def _check_overrides(self) -> None:
        """Raise a doubt for an override that does nothing, or that drops a requested extra."""
        request = self.request
        direct = [*request.wanted["run"], *request.wanted["build"]]
        for entry in request.overrides:
            subject = Subject("python", item=entry.name)
            active = request.active_overrides.get(entry.name, [])
            kept = {extra for override in active for extra in override.extras}
            losing = [o for o in direct if o.name == entry.name and o.extras - kept]
            if not active:
                detail = f"the override {entry} does not apply on this platform, so it does nothing"
                advice = "To leave a package out, use 'python.exclude'."
                self.findings.doubt(Doubt("unused-override", entry.name), subject, detail, advice)
            elif entry.name not in request.ours:
                for loser in filter(request.target.needs, losing):
                    detail = f"the override {entry} drops the extras of {loser}"
                    advice = "If they are needed, name them in the override."
                    self.findings.doubt(_lost_extras(loser), subject, detail, advice)

    def _check_options(self) -> None:
        """Check the options of requirements files, and the constraints that are URLs."""
        for unmet in unmet_options(self.request, self.packages):
            origin = unmet.option.origin
            subject = Subject(origin.partition(":")[0], "requirements")
            if unmet.doubt:
                self.findings.doubt(unmet.doubt, subject, unmet.detail, unmet.advice)
            else:
                self._refuse(subject, unmet.detail, unmet.advice)
        for need in filter(self.request.stands, self.request.constraints):
            if need.requirement.url and need.name in self.packages:
                detail = f"the constraint {need} is a URL, which no hash pins"
                advice = "Make it one of the sources, or name a version in 'python.overrides'."
                self._refuse(Subject("python", item=need.name), detail, advice)


def _meets(version: str, bound: Requirement) -> bool:
    """Return whether a version meets a bound. A fork's `1.2.dev0+fix` counts as 1.2."""
    with suppress(InvalidVersion):
        return bound.allows(version) or bound.allows(Version(version).base_version)
    return False


def _lost_extras(wanted: Requirement) -> Doubt:
    return Doubt("missing-extra", f"{wanted.name}[{','.join(sorted(wanted.extras))}]")
