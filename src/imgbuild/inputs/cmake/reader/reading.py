"""One source's CMake, read with the values that the release gives its build."""

from collections.abc import Collection
from functools import cached_property, partial

from imgbuild.inputs.cmake.downloads.check import DownloadCheck
from imgbuild.inputs.cmake.reader import settings
from imgbuild.inputs.cmake.reader.declaration import Declared
from imgbuild.inputs.cmake.reader.declared import declared, survey
from imgbuild.inputs.cmake.reader.downloads import DownloadWalk
from imgbuild.inputs.cmake.reader.files import TreeFiles
from imgbuild.inputs.cmake.reader.survey import ROOT, Survey
from imgbuild.inputs.cmake.reader.values import UNKNOWN
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.source import CMake


class Reading:
    """One source's CMake files and settings, from which the walks are made."""

    def __init__(self, recipe: Recipe, name: str, tree: Tree) -> None:
        self.recipe = recipe
        self.name = name
        self.source = recipe.release.sources[name]
        self.tree = tree
        self.files = TreeFiles(tree)
        self.in_tree = self.source.build.in_tree if self.source.build else str
        self.cmake = self.source.cmake or CMake()
        if "files" not in self.cmake.model_fields_set:
            files = tuple(map(self.in_tree, self.cmake.files))
            self.cmake = self.cmake.model_copy(update={"files": files})

    @cached_property
    def listed(self) -> list[str]:
        """The files that `cmake.files` matches."""
        return [path for pattern in self.cmake.files for path in self.tree.glob(pattern)]

    @cached_property
    def defined(self) -> dict[str, str]:
        """The -D values that the build itself gives CMake."""
        pyproject = self.tree.read_through_links(self.in_tree("pyproject.toml"))
        return settings.defined(self.recipe.release, self.name, pyproject)

    @property
    def variables(self) -> dict[str, str]:
        """The -D values for a walk. `cmake.variables` applies where the build's are not known."""
        known = {name: value for name, value in self.defined.items() if UNKNOWN not in value}
        return self.defined | self.cmake.variables | known

    @cached_property
    def env(self) -> dict[str, str]:
        return settings.environment(self.recipe.release, self.name)

    @property
    def subdirs(self) -> dict[str, str]:
        return {name: dep.subdir for name, dep in self.source.deps.items() if dep.subdir}

    def survey(self, named: Collection[str] = ()) -> Survey:
        """Walk the files, and return the dependencies that they declare.

        A `named` dependency is kept even if the walk rules it out, since `setup.py` may override a
        default that another file sets. A spare folder does no harm.
        """
        surveyed = survey(self.listed, self.files.read, self.variables, self.env, self.subdirs)
        surveyed.drop_without_address(keep=self.source.deps)
        for name in sorted(set(named) - surveyed.declared.keys()):
            if name in self._in_listed_files:
                surveyed.declared[name] = self._in_listed_files[name]
        return surveyed

    def downloads(self) -> DownloadCheck:
        new_walk = partial(DownloadWalk, self.files, self.variables, self.env, self.subdirs)
        return DownloadCheck(self.recipe, self.name, self.files.read, self.listed, new_walk)

    @cached_property
    def _in_listed_files(self) -> dict[str, Declared]:
        """The dependencies that the listed files declare, given only the release's own settings."""
        texts = {name: self.files.read(f"{ROOT}/{name}") or "" for name in self.listed}
        env = self.recipe.release.build_environment(self.name) if self.source.build else {}
        return declared(texts, self.cmake.variables, env)
