"""Checks an overlay's Python packages against those of its base."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.base.projects import Installed
from imgbuild.inputs.python.project.requirement import Requirement, parse_requirement
from imgbuild.inputs.python.solving.target import Target
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import OTHER_FILES, Lock, in_group
from imgbuild.recipe.release import Python

# PyTorch's C++ interface changes with each version, and few packages state the version they need.
_FRAMEWORK = "torch"


def check_base_packages(
    recipe: Recipe, lock: Lock, installed: Mapping[str, Installed], findings: Findings
) -> None:
    """Check that replacing or removing packages of the base breaks none that stay."""
    python = recipe.release.python
    assert python and lock.python
    for index, name in enumerate(python.remove):
        if name not in installed:
            message = f"{recipe.where('python', 'remove', index)}: the base has no package {name}"
            findings.fail("python", BadInput(message, did_you_mean(name, installed)[:200]))

    target = Target(python.version, python.glibc, lock.platform)
    ours = {pin.package.name for pin in lock.sources.values() if pin.package}
    added = added_versions(lock)
    staying = {n: project for n, project in installed.items() if n not in lock.python.replaces}
    needs = [need for name in staying for need in _requirements(name, staying[name], target)]
    chosen = chosen_projects(python)
    for name in filter(installed.__contains__, lock.python.replaces):
        subject = Subject("python", item=name)
        old = installed[name]
        new = added.get(name)
        users = [need for need in needs if need.name == name]
        change = f"is replaced by {new or 'ours'}" if name in added else "is removed"
        summary = f"the base's {name} {old.version} {change}"
        compiled = sorted({need.origin for need in users if staying[need.origin].is_compiled})
        if name == _FRAMEWORK and compiled:
            detail = f"{summary}, and {some(compiled)} may have been compiled against it"
            advice = "Replace those too, or add a gate that imports and runs them."
            findings.doubt(Doubt("compiled-against", name), subject, detail, advice)
        unmet = [need for need in users if name not in added or (new and not need.allows(new))]
        if unmet and name not in chosen:
            key = "overrides" if name in added else "exclude"
            entry = f"{name}=={new}" if new and name not in ours else name
            advice = f"If they work all the same, add {entry} to 'python.{key}'."
            message = f"{summary}, and the base requires {some([*map(str, unmet)])}"
            findings.fail(subject, CheckFailed(message, advice))
        _check_not_patched(lock, subject, old, summary, findings)


def added_versions(lock: Lock) -> dict[str, str | None]:
    """Return the version of each project that the release installs.

    It is None where only the project's build can tell.
    """
    ours = {pin.package.name: pin.package.version for pin in lock.sources.values() if pin.package}
    return ours | {name: pin.version for name, pin in in_group(lock.wheels, "run").items()}


def chosen_projects(python: Python) -> set[str]:
    """Return the projects for which the release overrules what other packages require."""
    overridden = (parse_requirement(line, "python.overrides").name for line in python.overrides)
    return {*overridden, *python.upgrades, *python.exclude}


def _requirements(name: str, project: Installed, target: Target) -> Iterator[Requirement]:
    """Yield the requirements of a project of the base that apply to the target."""
    for line in project.requires:
        with suppress(CheckFailed):  # The base's own problems are not the release's.
            if target.needs(requirement := parse_requirement(line, name)):
                yield requirement


def _check_not_patched(
    lock: Lock, subject: Subject, old: Installed, summary: str, findings: Findings
) -> None:
    """Fail if the overlay changes a package that is also replaced or removed.

    The changed files of the old version would be laid over the new one.
    """
    pin = lock.overlay.get(OTHER_FILES)
    other_paths = [*pin.changed, *pin.modes, *pin.folders] if pin else []
    for module in old.modules:
        is_changed = module in lock.overlay and lock.overlay[module].changed
        if is_changed or any(f"-packages/{module}/" in f"{path}/" for path in other_paths):
            advice = f"Move the patches to 'python.patches.{subject.item}', or to its source."
            message = f"{summary}, but the overlay changes {module}"
            findings.fail(subject, CheckFailed(message, advice))
