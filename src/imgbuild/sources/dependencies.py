"""Every repository that a source's CMake would download, its dependencies' own included."""

from dataclasses import replace
from functools import cached_property, partial

from imgbuild import process
from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.recipe.source import CMake, Dep
from imgbuild.sources.clone import clone
from imgbuild.sources.cmake import settings
from imgbuild.sources.cmake.declaration import Declared
from imgbuild.sources.cmake.declared import declared, survey
from imgbuild.sources.cmake.downloads import DownloadWalk
from imgbuild.sources.cmake.files import Files
from imgbuild.sources.cmake.report import Report
from imgbuild.sources.cmake.survey import ROOT, Survey, folder_of
from imgbuild.sources.cmake.values import UNKNOWN
from imgbuild.sources.dependency import DependencyResolver, ResolvedDep
from imgbuild.sources.downloads.check import DownloadCheck
from imgbuild.sources.pinning import Pinning
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.tree import Tree
from imgbuild.warning_kinds import Warn

MAX_ROUNDS = 16


class Dependencies:
    def __init__(
        self,
        recipe: Recipe,
        name: str,
        tree: Tree,
        locked: SourcePin | None,
        remotes: Remotes,
        found: Findings,
    ) -> None:
        self.recipe = recipe
        self.name = name
        self.source = recipe.release.sources[name]
        self.cmake = self.source.cmake or CMake()
        self.in_tree = self.source.build.in_tree if self.source.build else str
        if "files" not in self.cmake.model_fields_set:
            files = tuple(map(self.in_tree, self.cmake.files))
            self.cmake = self.cmake.model_copy(update={"files": files})
        self.tree = tree
        self.locked = locked
        self.remotes = remotes
        self.found = found
        self.report = Report(recipe, name, locked, found)
        self.files = Files(tree)

    def resolve(self) -> dict[str, ResolvedDep]:
        if not self.source.cmake:
            if self.source.build and self._listed(self.tree):
                self._mention_unpinned()
            if self.source.build:
                self._check_downloads()
            return {}
        self.report.patterns(self.tree)
        self.report.variables(self._defined)
        # A dependency's own CMake can declare more, and can come first. So the walk is repeated
        # with what has been fetched, and only the findings of its last round count.
        attempts: dict[Declared, tuple[ResolvedDep | None, Findings]] = {}
        for _ in range(MAX_ROUNDS):
            surveyed = self._survey()
            wanted = self._wanted(surveyed)
            new = [dep for dep in wanted if dep not in attempts]
            attempts |= zip(new, process.parallel(self._attempt, new), strict=True)
            deps = {dep.name: done for dep in wanted if (done := attempts[dep][0])}
            trees = {ROOT: self.tree} | {folder_of(n): d.trees.result for n, d in deps.items()}
            if not self.files.replace(trees):
                break
        else:
            raise CheckFailed(f"dependencies nest deeper than the limit of {MAX_ROUNDS}")
        for dep in wanted:
            self.found.extend(attempts[dep][1].all())
        self.report.survey(surveyed, wanted, self.tree)
        self._check_downloads()
        if deps and not self.cmake.variables:
            self._mention_hidden_arguments()
        return deps

    def _check_downloads(self) -> None:
        new_walk = partial(DownloadWalk, self.files, self._variables, self._env, self._subdirs)
        listed = self._listed(self.tree)
        DownloadCheck(self.recipe, self.name, self.files.read, listed, new_walk).report(self.found)

    def _mention_hidden_arguments(self) -> None:
        if word := settings.hidden_arguments(self.source.build):
            where = self.recipe.where("sources", self.name, "build", "run")
            detail = (
                f"{where}: what {word} gives CMake is not read, so the pins follow its defaults"
            )
            advice = "Repeat the values that decide a pin in 'cmake.variables'."
            self.found.warn(Warn.UNDECIDED, Subject(self.name, "cmake"), detail, advice)

    def _mention_unpinned(self) -> None:
        """Such a build may never run CMake, so nothing here is an error."""
        try:
            self.report.without_key(self._survey())
        except CheckFailed as error:
            self.found.warn(
                Warn.UNDECIDED, Subject(self.name, "cmake"), error.message, error.advice
            )

    @cached_property
    def _defined(self) -> dict[str, str]:
        pyproject = self.tree.read_through_links(self.in_tree("pyproject.toml"))
        return settings.defined(self.recipe.release, self.name, pyproject)

    @property
    def _variables(self) -> dict[str, str]:
        known = {name: value for name, value in self._defined.items() if UNKNOWN not in value}
        return self._defined | self.cmake.variables | known

    @property
    def _env(self) -> dict[str, str]:
        return settings.environment(self.recipe.release, self.name)

    @property
    def _subdirs(self) -> dict[str, str]:
        return {name: dep.subdir for name, dep in self.source.deps.items() if dep.subdir}

    def _listed(self, tree: Tree) -> list[str]:
        return [path for pattern in self.cmake.files for path in tree.glob(pattern)]

    def _survey(self, tree: Tree | None = None) -> Survey:
        files = Files(tree) if tree else self.files
        listed = self._listed(files.trees[ROOT])
        surveyed = survey(listed, files.read, self._variables, self._env, self._subdirs)
        surveyed.drop_without_address(keep=self.source.deps)
        return surveyed

    @cached_property
    def _in_listed_files(self) -> dict[str, Declared]:
        """What the release's own `cmake` settings lead to, with no other file or variable."""
        texts = {name: self.files.read(f"{ROOT}/{name}") or "" for name in self._listed(self.tree)}
        env = self.source.build.env if self.source.build else {}
        return declared(texts, self.cmake.variables, env)

    def _wanted(self, surveyed: Survey) -> list[Declared]:
        # A default in another file may rule out a dependency that `setup.py` then turns on. One
        # that the release or its lock names is kept, since a spare folder does no harm.
        named = {*self.source.deps, *(self.locked.deps if self.locked else ())}
        for name in sorted(named - surveyed.declared.keys()):
            if name in self._in_listed_files:
                surveyed.declared[name] = self._in_listed_files[name]
        wanted = []
        for name, dep in surveyed.declared.items():
            given = self.source.deps.get(name)
            if given.skip if given else not (dep.is_listed or name in surveyed.needed):
                continue
            # Through `env`, the build reaches a declaration of a folder, which CMake does patch.
            by_cmake = any(local.patch == dep.patch for local in surveyed.local.get(name, ()))
            wanted.append(replace(dep, patch=()) if given and given.env and by_cmake else dep)
        return wanted

    def _attempt(self, dep: Declared) -> tuple[ResolvedDep | None, Findings]:
        found = Findings()
        subject = f"{self.name}/{dep.name}"
        given = self.source.deps.get(dep.name, Dep())
        locked = self.locked.deps.get(dep.name) if self.locked else None
        resolver = DependencyResolver(
            dep=dep,
            given=given,
            steps=Pinning(self.recipe, subject, given, locked, self.remotes, found),
            trees=self.files.trees,
            same_source=bool(self.locked and self.locked.result == self.tree.hash),
            origin_when_locked=lambda: self._origin_when_locked(dep.name),
        )
        return found.attempt(subject, resolver.resolve), found

    def _origin_when_locked(self, name: str) -> str | None:
        """If the lock does not record the declaration, read it from the locked tree."""
        if not self.locked:
            return None
        tree = self.locked.result
        if not self.remotes.objects.has(tree):
            tree = clone(self.remotes, self.source.url or self.locked.url, self.locked.commit).tree
        earlier = self._survey(Tree.load(self.remotes.objects, tree)).declared.get(name)
        return earlier.origin if earlier else None
