"""Finds undeclared build requirements, which would otherwise fail late in the build."""

from collections.abc import Mapping

from packaging.utils import canonicalize_name
from packaging.version import Version

from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.python.metadata import Metadata
from imgbuild.inputs.python.project.toolchain import Need, needs_of
from imgbuild.inputs.python.solving.contents import Summary
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.recipe.lock import FilePin, PythonPins
from imgbuild.recipe.release import Release
from imgbuild.recipe.stage_name import StageName

_DEBS = {"cmake": "cmake", "ninja": "ninja-build"}
_BUILDS_WHEELS_ALONE = Version("70.1")
"""The first version of setuptools that does not need the package `wheel`."""


def check_build_needs(
    release: Release,
    ours: Mapping[str, Metadata],
    pins: PythonPins,
    summaries: Mapping[str, Summary],
    indexes: Indexes,
    findings: Findings,
) -> None:
    """Check that each build has the modules and programs that its project is seen to use."""
    debs = {deb.partition("=")[0] for deb in (*release.apt.build, *release.apt.run)}

    def check(
        build: str, subject: Subject, needs: list[Need], key: str, *, may_be_ours: bool = False
    ) -> None:
        """Check one build. With `may_be_ours`, another source may provide a missing module."""
        toolchain = pins.for_build(build)
        environment = pins.builds.get(build)
        all_summaries = {
            **summaries,
            **(indexes.summaries(environment.packages)[0] if environment else {}),
        }
        if toolchain.keys() - all_summaries.keys():
            return  # A file could not be read, which the build's download will report.
        modules = {module for name in toolchain for module in all_summaries[name].modules}
        for need in [*needs, *_for_old_setuptools(needs, toolchain)]:
            if canonicalize_name(need.name) in toolchain or need.name in modules:
                continue
            detail = f"{need.reason}, which no build requirement provides"
            if not need.is_program and may_be_ours:
                advice = f"Unless 'build.needs' gives it, add it to '{key}'."
                findings.warn(Warn.GATED_LATER, subject, detail, advice)
            elif not need.is_program:
                findings.fail(subject, CheckFailed(detail, f"Add its package to '{key}'."))
            elif _DEBS[need.name] not in debs:
                advice = f"Builds have no network. Unless the base has it, add it to '{key}'."
                findings.warn(Warn.GATED_LATER, subject, detail, advice)

    for name, source in ours.items():
        needed = release.needed_by(name)
        trees = [source.tree, *(ours[other].tree for other in needed if other in ours)]
        needs = needs_of(source.project, (path for tree in trees for path in tree.entries))
        subject = Subject(name, "build requirements")
        check(name, subject, needs, "build.requires", may_be_ours=bool(needed))
    for name, summary in summaries.items():
        if needs := [Need(*need) for need in summary.build_needs]:
            subject = Subject("python", item=name)
            check(StageName.of_sdist(name), subject, needs, "python.build_packages")


def _for_old_setuptools(needs: list[Need], toolchain: Mapping[str, FilePin]) -> list[Need]:
    """Return the need for `wheel`, if the build uses a setuptools that is too old to do without."""
    pin = toolchain.get("setuptools")
    is_old = pin and Version(pin.version) < _BUILDS_WHEELS_ALONE
    if pin and is_old and any(need.name == "setuptools" for need in needs):
        return [Need("wheel", False, f"setuptools {pin.version} needs the package wheel")]
    return []
