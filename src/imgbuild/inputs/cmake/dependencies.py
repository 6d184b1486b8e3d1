"""Every repository that a source's CMake would download, its dependencies' own included."""

from dataclasses import replace

from imgbuild.core import process
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.cmake.dependency import DependencyResolver, ResolvedDep
from imgbuild.inputs.cmake.reader.declaration import Declared
from imgbuild.inputs.cmake.reader.reading import Reading
from imgbuild.inputs.cmake.reader.survey import ROOT, Survey, folder_of
from imgbuild.inputs.cmake.report import Report
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.pinning import Pinning
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.recipe.source import Dep

MAX_ROUNDS = 16


class Dependencies:
    """Finds and pins the CMake dependencies of one source."""

    def __init__(
        self,
        recipe: Recipe,
        name: str,
        tree: Tree,
        locked: SourcePin | None,
        remotes: Remotes,
        findings: Findings,
    ) -> None:
        self.recipe = recipe
        self.name = name
        self.source = recipe.release.sources[name]
        self.reading = Reading(recipe, name, tree)
        self.tree = tree
        self.locked = locked
        self.remotes = remotes
        self.findings = findings
        self.report = Report(recipe, name, locked, findings)
        self.files = self.reading.files

    def resolve(self) -> dict[str, ResolvedDep]:
        """Return the pinned dependencies by name. A source without `cmake` is only checked."""
        if not self.source.cmake:
            if self.source.build and self.reading.listed:
                self._mention_unpinned()
            if self.source.build:
                self.reading.downloads().report(self.findings)
            return {}
        self.report.check_patterns(self.reading.cmake.files, self.tree)
        self.report.check_variables(self.reading.defined)
        named = {*self.source.deps, *(self.locked.deps if self.locked else ())}
        # A dependency's own CMake can declare more, and can come first. So the walk is repeated
        # with what has been fetched, and only the findings of its last round count.
        attempts: dict[Declared, tuple[ResolvedDep | None, Findings]] = {}
        for _ in range(MAX_ROUNDS):
            surveyed = self.reading.survey(named)
            wanted = self._wanted(surveyed)
            untried = [dep for dep in wanted if dep not in attempts]
            attempts |= zip(untried, process.parallel(self._attempt, untried), strict=True)
            deps = {dep.name: resolved for dep in wanted if (resolved := attempts[dep][0])}
            trees = {ROOT: self.tree} | {folder_of(n): d.trees.result for n, d in deps.items()}
            if not self.files.replace(trees):
                break
        else:
            raise CheckFailed(f"dependencies nest deeper than the limit of {MAX_ROUNDS}")
        for dep in wanted:
            self.findings.extend(attempts[dep][1].all())
        self.report.check_survey(surveyed, wanted, self.tree)
        self.reading.downloads().report(self.findings)
        return deps

    def _mention_unpinned(self) -> None:
        """Warn of what CMake would download, for a source that has no `cmake` key.

        Such a build may never run CMake, so nothing here is an error.
        """
        try:
            self.report.warn_unpinned(self.reading.survey())
        except CheckFailed as error:
            subject = Subject(self.name, "cmake")
            self.findings.warn(Warn.GATED_LATER, subject, error.message, error.advice)

    def _wanted(self, surveyed: Survey) -> list[Declared]:
        """Return the declarations to pin.

        Those are the ones that `deps` names and does not skip, and any other that is in a listed
        file or that every configure downloads.
        """
        wanted = []
        for name, dep in surveyed.declared.items():
            settings = self.source.deps.get(name)
            if settings.skip if settings else not (dep.is_listed or name in surveyed.needed):
                continue
            # With `env`, the build takes a branch that declares a local folder instead. If that
            # declaration has the same patch step, CMake runs it, so it must not be applied here
            # too.
            cmake_patches = any(local.patch == dep.patch for local in surveyed.local.get(name, ()))
            skips_patch = settings and settings.env and cmake_patches
            wanted.append(replace(dep, patch=()) if skips_patch else dep)
        return wanted

    def _attempt(self, dep: Declared) -> tuple[ResolvedDep | None, Findings]:
        """Resolve one dependency. Return it, or None after an error, with findings of its own."""
        findings = Findings()
        subject = f"{self.name}/{dep.name}"
        settings = self.source.deps.get(dep.name, Dep())
        locked = self.locked.deps.get(dep.name) if self.locked else None
        resolver = DependencyResolver(
            dep=dep,
            settings=settings,
            pinning=Pinning(self.recipe, subject, settings, locked, self.remotes, findings),
            trees=self.files.trees,
            same_source=bool(self.locked and self.locked.result == self.tree.hash),
            origin_when_locked=lambda: self._origin_when_locked(dep.name),
        )
        return findings.attempt(subject, resolver.resolve), findings

    def _origin_when_locked(self, name: str) -> str | None:
        """Return how the locked tree declared a dependency, for a lock that does not record it."""
        if not self.locked:
            return None
        tree = self.locked.result
        if not self.remotes.objects.has(tree):
            tree = clone(self.remotes, self.source.url or self.locked.url, self.locked.commit).tree
        reading = Reading(self.recipe, self.name, Tree.load(self.remotes.objects, tree))
        earlier = reading.survey().declared.get(name)
        return earlier.origin if earlier else None
