"""Checks that the image has the packages which a `python_from` source has come to require."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.base.projects import base_python, installed_projects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.base_packages import added_versions, chosen_projects
from imgbuild.inputs.python.metadata import PROJECT_FILES, reader_in
from imgbuild.inputs.python.project.reader import read_project
from imgbuild.inputs.python.project.requirement import Requirement, parse_requirement
from imgbuild.inputs.python.project.requirement_files import read_requirements
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.load import Recipe, builder_defaults
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.recognition import recognized_builder
from imgbuild.recipe.workspace import Workspace

_MAY_HOLD_REQUIREMENTS = re.compile(r"setup\.(cfg|py)|pyproject\.toml|requirements.*")


@dataclass(frozen=True)
class Refreshed:
    """A package of the base whose Python files were replaced with a source's."""

    name: str
    """The package's import name."""
    folder: str
    """The package's folder in `source_tree`."""
    source_tree: Tree
    base_tree: Tree | None
    """The tree that the base's package was built from, if it is known."""


def check_needs(
    recipe: Recipe, base: BaseImage, lock: Lock, package: Refreshed, findings: Findings
) -> None:
    """Check that the image meets each requirement that the source has added.

    One that the base's own package had too is not checked: that is the base's concern.
    """
    release, workspace = recipe.release, recipe.workspace
    if release.python and not lock.python:  # Its error has been reported.
        return
    subject = Subject(package.name, "requirements")
    where = recipe.where("overlay", "packages", package.name, "python_from")
    top = _project_folder(package)
    if top is None:
        return
    wanted = requirements(workspace, package.source_tree, top, package.name)
    if wanted is None:
        _doubt_unread(package, top, subject, where, findings)
        return

    installed = installed_projects(recipe, base)
    owners = [project for n, project in installed.items() if package.name in (n, *project.modules)]
    old: list[Requirement] = []
    with suppress(CheckFailed):
        if package.base_tree:
            old += requirements(workspace, package.base_tree, top, package.name) or ()
        old += [parse_requirement(line, package.name) for p in owners for line in p.requires]
    # Only markers are evaluated with this target, so its glibc version does not matter.
    target = Target(base_python(recipe, base), "2.17", lock.platform)
    in_base = {_comparable(requirement) for requirement in old if target.needs(requirement)}
    replaced = lock.python.replaces if lock.python else ()
    versions: dict[str, str | None] = {
        n: p.version for n, p in installed.items() if n not in replaced
    }
    versions |= added_versions(lock)
    chosen = chosen_projects(release.python) if release.python else set()
    for requirement in filter(target.needs, wanted):
        if _comparable(requirement) not in in_base and requirement.name not in chosen:
            _check_requirement(requirement, versions, subject, where, findings)


def requirements(
    workspace: Workspace, tree: Tree, top: str, owner: str
) -> tuple[Requirement, ...] | None:
    """Return the requirements of the project in `top`, or None if only its build can tell."""
    read = reader_in(tree, top)
    if needs := read_project(read, owner).needs:
        return needs.requires
    builder = recognized_builder(workspace, tree.entries)
    files = builder and builder_defaults(workspace, f"build/{builder}").plain().get("requirements")
    if not (files and all(map(read, files))):
        return None
    listed = (read_requirements(read, file, owner, owner) for file in files)
    return tuple(requirement for needs in listed for requirement in needs.requires)


def _project_folder(package: Refreshed) -> str | None:
    """Return the nearest folder above the package that holds a Python project, or None."""
    for parent in PurePosixPath(package.folder).parents:
        if any(str(parent / name) in package.source_tree.entries for name in PROJECT_FILES):
            return "/".join(parent.parts)
    return None


def _comparable(requirement: Requirement) -> object:
    """Return a requirement without its marker and origin, for comparing."""
    return requirement.name, frozenset(requirement.extras), requirement.requirement.specifier


def _check_requirement(
    requirement: Requirement,
    versions: Mapping[str, str | None],
    subject: Subject,
    where: str,
    findings: Findings,
) -> None:
    """Fail if the image's packages do not meet a requirement."""
    name = requirement.name
    if name not in versions:
        problem, key = "does not have it", "exclude"
    elif (version := versions[name]) and not requirement.allows(version):
        problem, key = f"has version {version}", "overrides"
    else:
        return
    message = f"{where}: the source requires {requirement}, and the image {problem}"
    advice = f"Add it to 'python.packages'. To do without it, name {name} in 'python.{key}'."
    findings.fail(subject, CheckFailed(message, advice))


def _doubt_unread(
    package: Refreshed, top: str, subject: Subject, where: str, findings: Findings
) -> None:
    """Raise a doubt if requirements cannot be read, and a file that may hold them has changed."""
    source_tree, base_tree = package.source_tree.below(top), package.base_tree
    changed = source_tree.changes_from(base_tree.below(top)) if base_tree else source_tree.entries
    if files := sorted(filter(_MAY_HOLD_REQUIREMENTS.fullmatch, changed)):
        detail = (
            f"{where}: only the source's build can tell its requirements, "
            f"and {some(files)} may ask for more than the base has"
        )
        advice = "Add what is new to 'python.packages'."
        findings.doubt(Doubt("unread-requirements", package.name), subject, detail, advice)
