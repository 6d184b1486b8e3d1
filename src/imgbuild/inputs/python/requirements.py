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
    request: Request
    ours: Mapping[str, Metadata]
    needed: Mapping[str, Sequence[str]]
    """The sources that each one's build needs."""
    pins: PythonPins | None
    summaries: Mapping[str, Summary]
    findings: Findings

    @property
    def packages(self) -> dict[str, FilePin]:
        return self.pins.packages if self.pins else {}

    def run(self) -> None:
        request = self.request
        to_run = graph.reach(request, request.wanted["run"], self.summaries)
        self._python_versions()
        to_build = request.applying([*request.constraints, *request.wanted["build"]])
        self._our_versions([*to_run, *to_build])
        self._base_versions(to_run)
        self._our_extras(to_run)
        self._other_extras(to_run)
        self._build_requirements()
        self._overrides()
        self._options()

    def _refuse(self, subject: Subject, detail: str, advice: str) -> None:
        self.findings.fail(subject, CheckFailed(detail, advice))

    def _python_versions(self) -> None:
        python = self.request.python.version
        for name, source in self.ours.items():
            bound = source.project.requires_python
            if bound and not any(bound.allows(f"{python}.{patch}") for patch in _PATCH_LEVELS):
                needed = bound.requirement.specifier
                detail = f"{bound.origin}: it requires Python {needed}, and the image has {python}"
                advice = "Choose a base and a 'python.version' that fit, or patch that line."
                self._refuse(Subject(name, "requirements"), detail, advice)

    def _our_versions(self, wanted: list[Requirement]) -> None:
        for name, source in self.ours.items():
            bounds = [
                one for one in wanted if one.name == source.name and one.requirement.specifier
            ]
            advice = (
                f"Give its version in 'build.version', or put {source.name} in 'python.overrides'."
            )
            self._bounds(source.name, source.version, f"the source {name}", bounds, advice)

    def _base_versions(self, wanted: list[Requirement]) -> None:
        for name in sorted({one.name for one in wanted} & self.request.in_base.keys()):
            advice = (
                "Name a version in 'python.packages' to replace the base's, "
                f"or put {name} in 'python.overrides' to keep it."
            )
            bounds = [one for one in wanted if one.name == name]
            self._bounds(name, self.request.in_base[name], "the base", bounds, advice)

    def _bounds(
        self, name: str, version: str | None, holder: str, bounds: list[Requirement], advice: str
    ) -> None:
        unmet = [one for one in dict.fromkeys(bounds) if not (version and _meets(version, one))]
        if not unmet:
            return
        subject = Subject("python", item=name)
        asked = some([str(one) for one in unmet])
        if version:
            detail = f"{holder} has version {version}, which does not meet {asked}"
        else:
            detail = f"only its build knows the version of {holder}, so {asked} cannot be checked"
        self._refuse(subject, detail, advice)

    def _our_extras(self, wanted: list[Requirement]) -> None:
        asked = {(one.name, extra): one for one in reversed(wanted) for extra in sorted(one.extras)}
        for (name, extra), one in asked.items():
            if name not in self.request.ours or graph.our_extra(self.request, name, extra):
                continue
            known = self.request.ours[name]
            advice = (
                "Add its packages to 'python.packages', "
                f"and put plain {name} in 'python.overrides'."
            )
            if known is None or extra in known:
                detail = f"{one} asks for the extra '{extra}', which only its build can list"
            else:
                detail = f"{one} asks for the extra '{extra}', which the source does not have"
                advice = f"{did_you_mean(extra, known)} If it was removed: {advice}".strip()
            self._refuse(Subject("python", item=name), detail, advice)

    def _other_extras(self, to_run: list[Requirement]) -> None:
        request = self.request
        advice = "Add the packages that you need of it to 'python.packages'."
        for one in dict.fromkeys(to_run):
            if one.extras and one.name in request.in_base:
                detail = f"stays as the base has it, so no extra is installed for {one}"
                subject = Subject("python", item=one.name)
                self.findings.doubt(_lost_extras(one), subject, detail, advice)
        direct = [*request.wanted["run"], *request.wanted["build"]]
        for one in request.effective(dict.fromkeys(direct)):
            summary = self.summaries.get(one.name)
            if summary and (unknown := sorted(one.extras - set(summary.extras))):
                subject = Subject("python", item=one.name)
                detail = f"{summary.file} has no extra '{unknown[0]}', which {one} asks for"
                if one.origin.partition(":")[0] in self.ours:
                    self.findings.ok(subject, f"{detail}; pip, too, installs nothing for it")
                else:
                    self._refuse(subject, detail, did_you_mean(unknown[0], summary.extras))

    def _build_requirements(self) -> None:
        makers = {source.name: name for name, source in self.ours.items()}
        askers = {one: name for name, source in self.ours.items() for one in source.build_requires}
        for wanted in self.request.wanted["build"]:
            maker = makers.get(wanted.name)
            if not maker or maker in self.needed.get(askers.get(wanted, ""), ()):
                continue
            for one in self.request.applying([wanted]):
                detail = f"{one} is needed to build, and the source {maker} builds it"
                advice = (
                    f"Add {maker} to the 'build.needs' of the source that needs it. "
                    f"If the build works without it, add {one.name} to 'python.exclude'."
                )
                self._refuse(Subject("python", item=one.name), detail, advice)

    def _overrides(self) -> None:
        request = self.request
        direct = [*request.wanted["run"], *request.wanted["build"]]
        for one in request.overrides:
            subject = Subject("python", item=one.name)
            active = request.active_overrides.get(one.name, [])
            kept = {extra for override in active for extra in override.extras}
            losing = [o for o in direct if o.name == one.name and o.extras - kept]
            if not active:
                detail = f"the override {one} does not apply on this platform, so it does nothing"
                advice = "To leave a package out, use 'python.exclude'."
                self.findings.doubt(Doubt("unused-override", one.name), subject, detail, advice)
            elif one.name not in request.ours:
                for loser in filter(request.target.needs, losing):
                    detail = f"the override {one} drops the extras of {loser}"
                    advice = "If they are needed, name them in the override."
                    self.findings.doubt(_lost_extras(loser), subject, detail, advice)

    def _options(self) -> None:
        for unmet in unmet_options(self.request, self.packages):
            origin = unmet.option.origin
            subject = Subject(origin.partition(":")[0], "requirements")
            if unmet.doubt:
                self.findings.doubt(unmet.doubt, subject, unmet.detail, unmet.advice)
            else:
                self._refuse(subject, unmet.detail, unmet.advice)
        for one in filter(self.request.stands, self.request.constraints):
            if one.requirement.url and one.name in self.packages:
                detail = f"the constraint {one} is a URL, which no hash pins"
                advice = "Make it one of the sources, or name a version in 'python.overrides'."
                self._refuse(Subject("python", item=one.name), detail, advice)


def _meets(version: str, bound: Requirement) -> bool:
    """A fork's `1.2.dev0+fix` counts as 1.2."""
    with suppress(InvalidVersion):
        return bound.allows(version) or bound.allows(Version(version).base_version)
    return False


def _lost_extras(wanted: Requirement) -> Doubt:
    return Doubt("missing-extra", f"{wanted.name}[{','.join(sorted(wanted.extras))}]")
