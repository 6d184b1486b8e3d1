"""A prepared source as something to build: its Python project, and its native and other parts."""

from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from imgbuild.errors import BadInput, CheckFailed
from imgbuild.findings import Findings
from imgbuild.packages.project import (
    Project,
    Requirement,
    parse_requirement,
    read_project,
    read_requirements,
)
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PackagePin, SourcePin
from imgbuild.recipe.source import Build
from imgbuild.sources.resolver import ResolvedSource
from imgbuild.sources.split import Parts, split
from imgbuild.sources.tree import Tree


@dataclass(frozen=True)
class Buildable:
    pin: SourcePin
    parts: Parts
    folders: tuple[str, ...] = ()
    build_requires: tuple[Requirement, ...] = ()
    requires: tuple[Requirement, ...] = ()


def buildable(recipe: Recipe, name: str, source: ResolvedSource, found: Findings) -> Buildable:
    build, tree = recipe.release.builds[name], source.trees.result
    if build.yields == "files":
        parts = split(source.trees, (), build.not_native)
        return Buildable(source.pin.model_copy(update={"native": parts.native.hash}), parts)

    where = recipe.where("sources", name, "build")
    if not {"pyproject.toml", "setup.py"} & tree.entries.keys():
        message = f"{where}: the tree has neither pyproject.toml nor setup.py"
        raise CheckFailed(message, "Choose another builder.")
    project = read_project(tree.read, name)
    if project.requires is None and not build.requirements:
        detail = "its requirements are computed by its build, so they were not read"
        found.warn(name, detail, "Name its requirement files in 'build.requirements'.")
    listed = [w for path in build.requirements for w in read_requirements(tree.read, path, name)]
    package_name = build.name or project.name or name
    folders = package_folders(recipe, name, tree, package_name)
    parts = split(source.trees, folders, build.not_native)
    version = _version(build, project, source.pin.commit, where)
    package = PackagePin(name=package_name, version=version, files=parts.files)
    return Buildable(
        source.pin.model_copy(update={"native": parts.native.hash, "package": package}),
        parts,
        folders,
        (*project.build_requires, *(parse_requirement(line, where) for line in build.requires)),
        (*(project.requires or ()), *listed),
    )


def package_folders(recipe: Recipe, name: str, tree: Tree, package: str) -> tuple[str, ...]:
    build = recipe.release.builds[name]
    where = recipe.where("sources", name, "build")
    if build.packages is not None:
        for folder in build.packages:
            if not any(path.startswith(f"{folder}/") for path in tree.entries):
                message = f"{where}: the tree has no folder {folder}"
                raise CheckFailed(message, "Correct 'build.packages'.")
        return build.packages
    module = package.replace("-", "_").lower()
    guesses = (module, f"src/{module}") if read_project(tree.read, name).uses_setuptools else ()
    return tuple(folder for folder in guesses if f"{folder}/__init__.py" in tree.entries)[:1]


def _version(build: Build, project: Project, commit: str, where: str) -> str | None:
    given = build.version and build.version.replace("{commit}", commit[:8])
    default = f"0+g{commit[:8]}" if project.takes_version_from_git else None
    try:
        version = Version(text) if (text := given or project.version or default) else None
        if project.version and version != Version(project.version):
            raise CheckFailed(
                f"{where}: the version is {version}, but pyproject.toml fixes {project.version}",
                "Leave out 'build.version', or patch pyproject.toml.",
            )
    except InvalidVersion as error:
        raise BadInput(f"{where}: {error}") from None
    return str(version) if version else None
