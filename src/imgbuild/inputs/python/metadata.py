"""The name, version and requirements of the Python package that a source becomes."""

import posixpath
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.project.reader import Project, read_project
from imgbuild.inputs.python.project.requirement import Needs, Read, Requirement, parse_requirement
from imgbuild.inputs.python.project.requirement_files import read_requirements
from imgbuild.inputs.sources.trees import ResolvedSource
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PackagePin, SourcePin
from imgbuild.recipe.source import Build

PROJECT_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class Metadata:
    """What is known of a source's Python package before it is built."""

    name: str
    version: str | None
    """None where only the build can tell."""
    project: Project
    tree: Tree
    build_requires: tuple[Requirement, ...]
    needs: Needs
    """Its run-time requirements."""
    is_locked: bool
    """Whether the previous lock has the same tree."""


def read_metadata(
    recipe: Recipe, name: str, source: ResolvedSource, locked: SourcePin | None, findings: Findings
) -> Metadata:
    """Return a source's metadata, from its project files and its `build` settings."""
    build = recipe.release.builds[name]
    where = recipe.where("sources", name, "build")
    tree = source.trees.result
    read = project_reader(tree, build)
    project = read_project(read, name)
    extras = [
        read_project(reader_in(tree, folder), f"{name}/{folder}")
        for folder in extra_projects(tree, build)
    ]
    is_unread = project.needs is None or any(extra.needs is None for extra in extras)
    if is_unread and "requirements" not in build.model_fields_set:
        detail = "its requirements are computed by its build, so they were not read"
        advice = "Name its requirement files in 'build.requirements', or []."
        findings.warn(Warn.GATED_LATER, name, detail, advice)
    listed = (read_requirements(read, path, name, where) for path in build.requirements)
    previous = locked.package if locked else None
    is_locked = bool(locked and locked.result == source.pin.result)

    version = _version(build, project, source.pin, where)
    if is_locked and previous and not (previous.version or build.version or project.version):
        version = None  # A lock that leaves the version to the build stays valid.
    more = [parse_requirement(line, where) for line in build.requires]
    more += [wanted for extra in extras for wanted in extra.build_requires]
    of_extras = (extra.needs or Needs() for extra in extras)
    return Metadata(
        name=_name(build, project, where) or _assumed_name(name, previous, where, findings),
        version=version,
        project=project,
        tree=tree,
        build_requires=(*project.build_requires, *more),
        needs=sum((*listed, *of_extras), project.needs or Needs()),
        is_locked=is_locked,
    )


def project_reader(tree: Tree, build: Build) -> Read:
    """Return a function that reads a file of the project, by its path in `build.subdir`."""
    return reader_in(tree, build.subdir or "")


def extra_projects(tree: Tree, build: Build) -> tuple[str, ...]:
    """Return the folders of `build.extra_projects` that hold a project in this tree."""
    return tuple(
        folder
        for folder in build.extra_projects
        if any(f"{folder}/{name}" in tree.entries for name in PROJECT_FILES)
    )


def reader_in(tree: Tree, folder: str) -> Read:
    return lambda path: tree.read_through_links(posixpath.normpath(posixpath.join(folder, path)))


def _name(build: Build, project: Project, where: str) -> str | None:
    if build.name and project.name and build.name != project.name:
        message = f"{where}: the name is {build.name}, but the project calls itself {project.name}"
        raise CheckFailed(message, "Leave out 'build.name', or patch the project's name.")
    return build.name or project.name


def _assumed_name(source: str, locked: PackagePin | None, where: str, findings: Findings) -> str:
    """Return the source's name as that of its package, with a warning unless it is locked so.

    The build checks the name before it compiles the source.
    """
    name = canonicalize_name(source)
    if not (locked and locked.name == name):
        detail = f"{where}: the package's name is computed by its build, and is taken to be {name}"
        advice = "If it is another, give it in 'build.name'."
        findings.warn(Warn.GATED_LATER, source, detail, advice)
    return name


def _version(build: Build, project: Project, pin: SourcePin, where: str) -> str | None:
    """Return the package's version, or None if only its build can tell.

    `build.version` comes first, then a version that the project fixes, then one from the commit.
    """
    commit = pin.commit[:8]
    configured = build.version and build.version.replace("{commit}", commit)
    configured = configured and configured.replace("{tag}", _tagged_version(pin.ref))
    fixed = project.version or project.backend_version
    default = f"0+g{commit}" if project.takes_version_from_git else None
    try:
        version = Version(text) if (text := configured or fixed or default) else None
        if fixed and version != Version(fixed):
            file = "pyproject.toml" if project.version else "the project"
            raise CheckFailed(
                f"{where}: the version is {version}, but {file} fixes {fixed}",
                f"Leave out 'build.version', or patch {file}.",
            )
    except InvalidVersion as error:
        raise BadInput(f"{where}: {error}") from None
    return str(version) if version else None


def _tagged_version(ref: str | None) -> str:
    """Return the version that a tag names, or "0" if the ref is not a version."""
    try:
        return Version((ref or "").removeprefix("refs/tags/")).public
    except InvalidVersion:
        return "0"
