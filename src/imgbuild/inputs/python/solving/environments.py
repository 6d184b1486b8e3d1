"""The versions for the image, and those for each build.

As with pip, a build's requirements are resolved on their own, so they neither conflict with the
image's nor hold them back. The exception is a package that the build's output may link against.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.requirement import Requirement
from imgbuild.inputs.python.solving.request import ANY_BUILD
from imgbuild.inputs.python.solving.solver import Solver, Versions
from imgbuild.recipe.stage_name import StageName

# Packages that a build is always taken to link against. They are known before any wheel is read, so
# their conflicts are reported along with all the others.
_ALWAYS_LINKED = ("numpy", "torch")


@dataclass(frozen=True)
class Environments:
    """The resolved versions for the image, the installer and the builds."""

    run: Versions
    installer: Versions
    toolchain: Versions
    """What is installed for all builds."""
    apart: dict[str, Versions]
    """All the versions of each build that cannot use the toolchain as it is."""
    together: list[Requirement]
    """The requirements that the image and the toolchain meet with the same versions."""


@dataclass(frozen=True)
class EnvironmentSolver:
    """Resolves the image and the builds, so that they agree where they must."""

    solver: Solver
    installed: Mapping[str, str]
    """The packages of an overlay's base."""
    locked: Mapping[str, Versions]
    """The previous lock's versions, which are kept where they still fit.

    The shared ones are under ANY_BUILD, and each build's own under its name.
    """
    has_libraries: Callable[[str, str], bool]
    """Whether a version of a package holds shared libraries."""

    def solve(self) -> Environments | None:
        """Return the versions, or None if there are conflicts, which the solver has recorded.

        It resolves the image and then each build. While a build disagrees with the image on a
        package that must match, it adds build requirements to the image's (`binding`) and tries
        again.
        """
        solver = self.solver
        request = solver.request
        run, installer = (request.effective(request.wanted[g]) for g in ("run", "installer"))
        to_build = request.effective(request.wanted["build"])
        binding = [need for need in to_build if need.name in _ALWAYS_LINKED]
        fixed: Versions = {}
        while True:
            versions = solver.solve([*run, *installer, *binding], self.locked.get(ANY_BUILD, {}))
            wanted, builds = self._builds(versions, fixed)
            if solver.conflicts.exist:
                return None
            image = solver.closure(run, versions)
            if not (mismatch := next(self._mismatches(builds, {**self.installed, **image}), None)):
                break
            # The image takes on as few of the build's requirements as will make the two agree.
            build, name = mismatch
            unbound = [need for need in wanted[build] if need not in binding]
            binding += [need for need in unbound if need.name == name] or unbound
            if not unbound and name not in image:
                raise _unlike_the_base(build, name, builds[build][name], self.installed[name])
            if not unbound:  # uv prefers a variant, such as 2.11.0+cpu, unless it may not.
                fixed[name] = image[name]
        installing = solver.closure(installer, versions)
        toolchain, apart = self._toolchain(builds, image | installing)
        sharing = [need for build in builds.keys() - apart.keys() for need in wanted[build]]
        apart.pop(ANY_BUILD, None)
        return Environments(image, installing, toolchain, apart, [*run, *installer, *sharing])

    def _builds(
        self, image: Versions, fixed: Versions
    ) -> tuple[dict[str, list[Requirement]], dict[str, Versions]]:
        """Return the requirements and versions of each source's and source distribution's build."""
        solver = self.solver
        request = solver.request
        common = request.effective(request.builds[ANY_BUILD])
        own = {build: request.effective(needs) for build, needs in request.builds.items()}
        own |= self._sdists(image)
        wanted: dict[str, list[Requirement]] = {}
        builds: dict[str, Versions] = {}
        # A build may require a source distribution, which adds another build to `own`.
        while build := next((build for build in own if build not in builds), None):
            wanted[build] = list(dict.fromkeys([*common, *own[build]]))
            own_versions = self.locked.get(build, {}) if build != ANY_BUILD else {}
            preferred = self.locked.get(ANY_BUILD, {}) | image | own_versions
            if wanted[build] == wanted.get(ANY_BUILD) and builds and not own_versions:
                builds[build] = builds[ANY_BUILD]
            else:
                builds[build] = solver.solve(wanted[build], preferred, fixed)
            own |= self._sdists(builds[build])
        return wanted, builds

    def _sdists(self, versions: Versions) -> dict[str, list[Requirement]]:
        """Return the build requirements of the source distributions among some versions."""
        needs = self.solver.sdist_needs
        return {StageName.of_sdist(n): needs[n, v] for n, v in versions.items() if (n, v) in needs}

    def _has_one_version(self, name: str) -> bool:
        """Return whether a package can have only one version in the release.

        That is so if it is built from source, patched, or given as a file.
        """
        solver = self.solver
        return name in {
            *solver.sdist_requires,
            *solver.request.python.patches,
            *solver.indexes.direct,
        }

    def _mismatches(
        self, builds: Mapping[str, Versions], image: Versions
    ) -> Iterator[tuple[str, str]]:
        """Yield each build and package whose version must be the image's, and is not."""
        for build, versions in builds.items():
            for name, version in versions.items():
                if image.get(name, version) != version and (
                    name in _ALWAYS_LINKED
                    or self._has_one_version(name)
                    or self.has_libraries(name, version)
                ):
                    yield build, name

    def _toolchain(
        self, builds: Mapping[str, Versions], image: Versions
    ) -> tuple[Versions, dict[str, Versions]]:
        """Return the shared toolchain, and the versions of the builds that cannot use it.

        A build shares the toolchain if it agrees with the image and with the builds before it. The
        others share only the packages that the image has too, such as torch.
        """
        toolchain: Versions = {}
        apart = {}
        for build, versions in builds.items():
            taken = image | toolchain
            differing = [
                name for name in versions if taken.get(name, "") not in ("", versions[name])
            ]
            if single := next(filter(self._has_one_version, differing), None):
                raise CheckFailed(
                    f"{build} needs {single} {versions[single]}, and another build {taken[single]}",
                    f"Only one version of {single} can be built or patched. "
                    "Choose it in 'python.overrides'.",
                )
            if differing:
                apart[build] = versions
            toolchain |= {
                name: version
                for name, version in versions.items()
                if not differing or image.get(name) == version or self._has_one_version(name)
            }
        return toolchain, apart


def _unlike_the_base(build: str, name: str, version: str, in_base: str) -> CheckFailed:
    return CheckFailed(
        f"{build} would be built against {name} {version}, and the base has {in_base}",
        f"To replace the base's, add {name} to 'python.packages'. "
        "To build against the base's, add it to 'python.overrides'.",
    )
