"""Checks that the image has the packages which a `python_from` source has come to require."""

import posixpath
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
from imgbuild.inputs.python.metadata import PROJECT_FILES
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
    name: str
    """The package's import name."""
    folder: str
    """The package's folder in `ours`."""
    ours: Tree
    theirs: Tree | None
    """The tree that the base's package was built from, if it is known."""


def check_needs(
    recipe: Recipe, base: BaseImage, lock: Lock, package: Refreshed, findings: Findings
) -> None:
    """What the base's own package required too is the base's business."""
    release, workspace = recipe.release, recipe.workspace
    if release.python and not lock.python:  # Its error has been reported.
        return
    subject = Subject(package.name, "requirements")
    where = recipe.where("overlay", "packages", package.name, "python_from")
    top = _project_folder(package)
    if top is None:
        return
    wanted = requirements(workspace, package.ours, top, package.name)
    if wanted is None:
        _doubt_unread(package, top, subject, where, findings)
        return

    installed = installed_projects(recipe, base)
    owners = [one for name, one in installed.items() if package.name in (name, *one.modules)]
    old: list[Requirement] = []
    with suppress(CheckFailed):
        old += (package.theirs and requirements(workspace, package.theirs, top, package.name)) or ()
        old += [parse_requirement(line, package.name) for one in owners for line in one.requires]
    target = Target(base_python(recipe, base), "2.17", lock.platform)
    known = {_plain(one) for one in old if target.needs(one)}
    gone = lock.python.replaces if lock.python else ()
    versions: dict[str, str | None] = {n: p.version for n, p in installed.items() if n not in gone}
    versions |= added_versions(lock)
    chosen = chosen_projects(release.python) if release.python else set()
    for one in filter(target.needs, wanted):
        if _plain(one) not in known and one.name not in chosen:
            _check_one(one, versions, subject, where, findings)


def requirements(
    workspace: Workspace, tree: Tree, top: str, owner: str
) -> tuple[Requirement, ...] | None:
    """Those of the project in the folder `top`. None where only its build could tell."""

    def read(path: str) -> bytes | None:
        return tree.read_through_links(posixpath.normpath(posixpath.join(top, path)))

    if needs := read_project(read, owner).needs:
        return needs.requires
    builder = recognized_builder(workspace, tree.entries)
    files = builder and builder_defaults(workspace, f"build/{builder}").plain().get("requirements")
    if not (files and all(map(read, files))):
        return None
    return tuple(one for f in files for one in read_requirements(read, f, owner, owner).requires)


def _project_folder(package: Refreshed) -> str | None:
    for parent in PurePosixPath(package.folder).parents:
        if any(str(parent / name) in package.ours.entries for name in PROJECT_FILES):
            return "/".join(parent.parts)
    return None


def _plain(one: Requirement) -> object:
    return one.name, frozenset(one.extras), one.requirement.specifier


def _check_one(
    one: Requirement,
    versions: Mapping[str, str | None],
    subject: Subject,
    where: str,
    findings: Findings,
) -> None:
    if one.name not in versions:
        has, key = "does not have it", "exclude"
    elif (version := versions[one.name]) and not one.allows(version):
        has, key = f"has version {version}", "overrides"
    else:
        return
    message = f"{where}: the source requires {one}, and the image {has}"
    advice = f"Add it to 'python.packages'. To do without it, name {one.name} in 'python.{key}'."
    findings.fail(subject, CheckFailed(message, advice))


def _doubt_unread(
    package: Refreshed, top: str, subject: Subject, where: str, findings: Findings
) -> None:
    ours = package.ours.below(top)
    changed = ours.changes_from(package.theirs.below(top)) if package.theirs else ours.entries
    if files := sorted(filter(_MAY_HOLD_REQUIREMENTS.fullmatch, changed)):
        detail = (
            f"{where}: only the source's build can tell its requirements, "
            f"and {some(files)} may ask for more than the base has"
        )
        advice = "Add what is new to 'python.packages'."
        findings.doubt(Doubt("unread-requirements", package.name), subject, detail, advice)
