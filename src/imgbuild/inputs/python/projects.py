"""How a resolved source is built: its Python project, and which files the compile sees."""

from dataclasses import dataclass, replace

from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.layout import Layout
from imgbuild.inputs.python.metadata import (
    PROJECT_FILES,
    Metadata,
    extra_projects,
    project_reader,
    read_metadata,
)
from imgbuild.inputs.python.project.reader import read_project
from imgbuild.inputs.python.project.requirement import parse_requirement
from imgbuild.inputs.sources.split import files_digest, hidden_files, split
from imgbuild.inputs.sources.trees import ResolvedSource
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PackagePin, SourcePin
from imgbuild.recipe.stage_name import Part
from imgbuild.recipe.wheel import direct_wheel
from imgbuild.store.records import Memo

_PARTS = Memo("tree-parts", dict[Part, str])


@dataclass(frozen=True)
class SourceProject:
    """What a source builds. One that yields files has no package and no metadata."""

    native: Tree
    """The files that the compile sees."""
    package: PackagePin | None = None
    metadata: Metadata | None = None
    folders: tuple[str, ...] = ()
    """The folders of its Python packages."""


def source_project(
    recipe: Recipe, name: str, source: ResolvedSource, locked: SourcePin | None, findings: Findings
) -> SourceProject:
    """Return a source's Python package, and the part of its tree that the compile sees."""
    build = recipe.release.builds[name]
    tree = source.trees.result
    if build.subdir and not tree.below(build.subdir).entries:
        where = recipe.where("sources", name, "build", "subdir")
        message = f"{where}: the tree has no folder {build.subdir}"
        raise CheckFailed(message, "Correct 'build.subdir'.")
    if build.yields == "files":
        return SourceProject(_native_tree(recipe, name, tree, (), findings))

    where = recipe.where("sources", name, "build")
    if not {*map(build.in_tree, PROJECT_FILES)} & tree.entries.keys():
        message = f"{where}: {build.subdir or 'the tree'} has neither pyproject.toml nor setup.py"
        paths = (path for file in PROJECT_FILES for path in tree.glob(f"*/{file}"))
        others = sorted({path.rpartition("/")[0] or "." for path in paths})
        advice = f"Set 'build.subdir' to one of: {some(others)}." if others else ""
        raise CheckFailed(message, advice or "Choose another builder.")
    for index, folder in enumerate(build.extra_projects):
        # A built-in builder serves every version of its project, and not all have the folder.
        node = recipe.root.nearest("sources", name, "build", "extra_projects", index)
        if not (folder in extra_projects(tree, build) or recipe.workspace.is_as_shipped(node.file)):
            message = f"{node.where}: {folder} has neither pyproject.toml nor setup.py"
            raise CheckFailed(message, "Correct 'build.extra_projects'.")
    metadata = read_metadata(recipe, name, source, locked, findings)
    folders = _package_folders(recipe, name, tree, metadata.name)
    native = _native_tree(recipe, name, tree, folders, findings)
    files = files_digest(tree.only(tree.entries.keys() - build.downloads.keys()), folders)
    package = PackagePin(name=metadata.name, version=metadata.version, files=files)
    return SourceProject(native, package, metadata, folders)


def with_project(
    layout: Layout, recipe: Recipe, name: str, source: ResolvedSource, project: SourceProject
) -> Layout:
    """Return a source's layout, plus how its Python files reach their stages."""
    tree = source.trees.result
    layout = replace(layout, extra_projects=extra_projects(tree, recipe.release.builds[name]))
    if not project.package:
        return layout
    layout = replace(layout, folders=project.folders, file_list=uses_file_list(recipe, name, tree))
    if hidden := tree.entries.keys() - project.native.entries.keys():
        merged = source.pin.model_copy(update={"tree": source.pin.merged or source.pin.tree})

        def split_tree() -> dict[Part, str]:
            python, patched = split(as_cloned(tree.objects, merged), tree, project.folders, hidden)
            return {Part.PYTHON: python.hash, Part.PATCHED: patched.hash}

        key = [merged.plain(), tree.hash, project.native.hash, project.folders]
        parts = tree.objects.store.memo(_PARTS, key, split_tree)
        modes = {path: int(tree.entries[path].mode[3:], 8) for path in hidden}
        return replace(layout, parts=parts, hidden=modes)
    return layout


def _package_folders(recipe: Recipe, name: str, tree: Tree, package: str) -> tuple[str, ...]:
    """Return the folders in `build.packages`, or for setuptools the one named after the package."""
    build = recipe.release.builds[name]
    where = recipe.where("sources", name, "build")
    if build.packages is not None:
        for folder in map(build.in_tree, build.packages):
            if not any(path.startswith(f"{folder}/") for path in tree.entries):
                message = f"{where}: the tree has no folder {folder}"
                raise CheckFailed(message, "Correct 'build.packages'.")
        return tuple(map(build.in_tree, build.packages))
    module = package.replace("-", "_").lower()
    guesses = (
        (build.in_tree(module), build.in_tree(f"src/{module}"))
        if read_project(project_reader(tree, build), name, with_needs=False).uses_setuptools
        else ()
    )
    return tuple(folder for folder in guesses if f"{folder}/__init__.py" in tree.entries)[:1]


def hidden_in(recipe: Recipe, name: str, tree: Tree, folders: tuple[str, ...]) -> set[str]:
    """Return the files that the native stage does not see."""
    build = recipe.release.builds[name]
    return hidden_files(tree, folders, build) - build.downloads.keys() if folders else set()


def uses_file_list(recipe: Recipe, name: str, tree: Tree) -> bool:
    """Return whether the source's build requirements make setuptools ask git for its files."""
    python = recipe.release.python
    build = recipe.release.builds[name]
    lines = (*build.requires, *(python.build_packages if python else ()))
    requirements = [
        *read_project(project_reader(tree, build), name, with_needs=False).build_requires,
        *(parse_requirement(line, name) for line in lines if not direct_wheel(line)),
    ]
    return any(requirement.name == "setuptools-scm" for requirement in requirements)


def _native_tree(
    recipe: Recipe, name: str, tree: Tree, folders: tuple[str, ...], findings: Findings
) -> Tree:
    """Return the tree without the files that `not_native` hides. Warn if it hides none."""
    build = recipe.release.builds[name]
    if hidden := hidden_in(recipe, name, tree, folders):
        return tree.only(tree.entries.keys() - hidden)
    if build.not_native:
        where = recipe.where("sources", name, "build", "not_native")
        detail = f"{where}: 'not_native' hides nothing, so every change rebuilds {name}"
        advice = "It needs the wheel builder, and folders in 'build.packages'."
        findings.warn(Warn.SLOWER, Subject(name, "not_native"), detail, advice)
    return tree
