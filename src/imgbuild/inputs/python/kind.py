"""Python, as two kinds of input: the projects that sources become, and the locked packages."""

from collections.abc import Iterable
from functools import partial

from imgbuild.core import process
from imgbuild.core.errors import MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.apt.kind import AptPackages
from imgbuild.inputs.base import interpreter
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.base.projects import installed_projects
from imgbuild.inputs.checks.names import check_package_names
from imgbuild.inputs.kind import Kind, Resolution
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.python.base_packages import check_base_packages
from imgbuild.inputs.python.locking import lock_python
from imgbuild.inputs.python.package_patches import check_replaces, patch_packages
from imgbuild.inputs.python.projects import SourceProject, source_project, with_project
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.python.solving.settings import index_urls
from imgbuild.inputs.python.solving.target import Target
from imgbuild.inputs.python.wheels import pin_wheels
from imgbuild.inputs.sources.kind import Sources
from imgbuild.inputs.unchanged import unless_unchanged
from imgbuild.recipe.lock import Lock, PythonPins
from imgbuild.recipe.release import Python, Release


class SourceProjects(Kind):
    """The Python project of each source that is built, and the files that its compile sees."""

    after = (Sources,)

    def __init__(self, resolution: Resolution) -> None:
        super().__init__(resolution)
        self.projects: dict[str, SourceProject] = {}

    def lock(self) -> None:
        sources = self.resolution[Sources]

        def read(name: str) -> SourceProject | None:
            source, locked = sources.resolved[name], sources.locked(name)
            work = partial(source_project, self.recipe, name, source, locked, self.findings)
            if project := self.findings.attempt(name, work):
                self.draft.add_to_source(
                    name,
                    native=project.native.hash,
                    package=project.package,
                    replaces=self.release.builds[name].links,
                )
            return project

        projects = zip(sources.to_build, process.parallel(read, sources.to_build), strict=True)
        self.projects = {name: project for name, project in projects if project}

    def describe(self, layouts: Layouts) -> None:
        for name, project in self.projects.items():
            source = self.resolution[Sources].resolved[name]
            layout = layouts.sources[name]
            layouts.sources[name] = with_project(layout, self.recipe, name, source, project)


class PythonPackages(Kind):
    """The packages under `python`, and those that the sources require."""

    after = (AptPackages, SourceProjects)

    @classmethod
    def entries(cls, release: Release) -> Iterable[str]:
        return ["python"]

    def lock(self) -> None:
        """Check the image's Python version, lock the packages, and patch them."""
        if not (python := self.release.python):
            return
        base = self.origins.base(self.draft.base) if self.draft.base else None
        if base:
            self.findings.attempt("python", partial(self._check_interpreter, base))
        if self._lacks_sources():
            return
        if pins := self.findings.attempt("python", partial(self._pins, python, base)):
            self.draft.python = pins
            self._change_packages(pins)

    def check(self, lock: Lock) -> None:
        self.findings.attempt("python", partial(self._check_against_base, lock))

    def describe(self, layouts: Layouts) -> None:
        for name, pin in self.draft.patched_packages.items():
            result = self.resolution.patched[f"python/{name}"].result
            layouts.changed_files[f"python/{name}"] = result.only({*pin.changed}).hash

    @classmethod
    def fetch(cls, origins: Origins, lock: Lock) -> None:
        store = origins.store
        for pins in (lock.wheels, *lock.build_wheels.values()):
            from_indexes = {name: pin for name, pin in pins.items() if not pin.origin}
            if missing := {n: pin for n, pin in from_indexes.items() if not store.has(pin.sha256)}:
                Indexes(origins.recipe.release, store, offline=origins.offline).fetch(missing)

    def _pins(self, python: Python, base: BaseImage | None) -> PythonPins | None:
        """Return the pins of all the packages, or None after errors."""
        kept, update = self.kept("python"), self.resolution.update
        locked = kept.python if kept else None
        packages = locked.packages if locked else {}
        kept_packages = {name: pin for name, pin in packages.items() if name not in update}
        target = Target.of(self.release)
        direct = pin_wheels(self.direct_files("python"), python, target, kept_packages)
        if direct is None:
            return None
        sources = self.resolution[Sources].resolved
        trees = {name: source.trees.result for name, source in sources.items()}
        projects = self.resolution[SourceProjects].projects
        work = partial(
            lock_python, python, projects, trees, base, locked, update, direct, self.origins
        )
        if update:  # Only the index knows whether it has something newer.
            return work(self.findings)
        reads = [
            {name: source.pin.result for name, source in sources.items()},
            {
                n: [p.package and p.package.plain(), p.metadata and p.metadata.is_locked]
                for n, p in projects.items()
            },
            {name: pin.plain() for name, pin in direct.items()},
            base and base.key,
            index_urls(),
        ]
        return unless_unchanged(self.origins, locked, lambda: reads, work, self.findings)

    def _check_interpreter(self, base: BaseImage) -> None:
        try:
            interpreter.check_version(self.recipe, base, self.draft.apt)
        except MissingResource as error:
            detail = f"'python.version' was not checked: {error.message}"
            self.findings.warn(Warn.GATED_LATER, "python", detail)

    def _lacks_sources(self) -> bool:
        """Return whether a source could not be fetched, and warn if so.

        Resolving without its requirements would only add errors that are not the user's.
        """
        projects = self.resolution[SourceProjects].projects.keys()
        absent = sorted(self.release.builds.keys() - projects)
        codes = {finding.exit_code for finding in self.resolution[Sources].findings.all()}
        if not (absent and MissingResource.exit_code in codes):
            return False
        detail = f"not resolved, because of errors in {', '.join(absent)}"
        self.findings.warn(Warn.AFTER_ERRORS, "python", detail)
        return True

    def _change_packages(self, pins: PythonPins) -> None:
        """Apply `python.patches`, and check each source's `build.replaces`."""
        indexes = Indexes(self.release, self.origins.store, offline=self.origins.offline)
        for name, (pin, trees) in patch_packages(self.recipe, indexes, pins, self.findings).items():
            self.draft.patched_packages[name] = pin
            self.resolution.patched[f"python/{name}"] = trees
        check = partial(check_replaces, self.recipe, indexes, pins, self.findings)
        self.findings.attempt("python", check)

    def _check_against_base(self, lock: Lock) -> None:
        """Check the packages against those of an overlay's base, and the names under `python`."""
        python = self.release.python
        if not (python and lock.python):
            return
        installed = {}
        if self.release.overlay and (lock.python.replaces or python.remove or python.overrides):
            try:
                installed = installed_projects(self.recipe, self.origins.base(lock.base))
            except MissingResource as error:
                detail = f"the base's packages were not checked: {error.message}"
                self.findings.warn(Warn.NOT_CHECKED, "python", detail)
                return
            check_base_packages(self.recipe, lock, installed, self.findings)
        check_package_names(self.recipe, lock, installed.keys(), self.findings)
