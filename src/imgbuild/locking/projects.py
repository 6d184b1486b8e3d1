"""A prepared source as something to build: its Python project, and its native and other parts."""

from dataclasses import dataclass

from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings
from imgbuild.locking.metadata import Metadata, read_metadata
from imgbuild.packages.project import read_project
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PackagePin, SourcePin
from imgbuild.sources.resolver import ResolvedSource
from imgbuild.sources.split import Parts, split
from imgbuild.sources.tree import Tree


@dataclass(frozen=True)
class Buildable:
    pin: SourcePin
    parts: Parts
    folders: tuple[str, ...] = ()
    metadata: Metadata | None = None


def buildable(
    recipe: Recipe, name: str, source: ResolvedSource, locked: SourcePin | None, found: Findings
) -> Buildable:
    build, tree = recipe.release.builds[name], source.trees.result
    if build.yields == "files":
        parts = split(source.trees, (), build.not_native)
        return Buildable(source.pin.model_copy(update={"native": parts.native.hash}), parts)

    where = recipe.where("sources", name, "build")
    if not {"pyproject.toml", "setup.py"} & tree.entries.keys():
        message = f"{where}: the tree has neither pyproject.toml nor setup.py"
        raise CheckFailed(message, "Choose another builder.")
    metadata = read_metadata(recipe, name, source, locked, found)
    package_name = metadata.name
    folders = package_folders(recipe, name, tree, package_name)
    parts = split(source.trees, folders, build.not_native)
    version = metadata.version
    package = PackagePin(name=package_name, version=version, files=parts.files)
    return Buildable(
        source.pin.model_copy(update={"native": parts.native.hash, "package": package}),
        parts,
        folders,
        metadata,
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
