"""Checks an overlay's Python packages against those of its base."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from imgbuild.display import some
from imgbuild.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.findings import Findings, Subject
from imgbuild.packages.installed import Installed
from imgbuild.packages.requirement import Requirement, parse_requirement
from imgbuild.packages.target import Target
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import OTHER_FILES, Lock, in_group
from imgbuild.warning_kinds import Warn

# Every compiled extension in such an image is linked against it.
_FRAMEWORK = "torch"


def check_base_packages(
    recipe: Recipe, lock: Lock, installed: Mapping[str, Installed], found: Findings
) -> None:
    python = recipe.release.python
    assert python and lock.python
    for index, name in enumerate(python.remove):
        if name not in installed:
            message = f"{recipe.where('python', 'remove', index)}: the base has no package {name}"
            found.fail("python", BadInput(message, did_you_mean(name, installed)[:200]))

    target = Target(python.version, python.glibc, lock.platform)
    ours = {pin.package.name: pin.package.version for pin in lock.sources.values() if pin.package}
    added = ours | {name: pin.version for name, pin in in_group(lock.wheels, "run").items()}
    staying = {name: one for name, one in installed.items() if name not in lock.python.replaces}
    needs = [one for name in staying for one in _requirements(name, staying[name], target)]
    for name in filter(installed.__contains__, lock.python.replaces):
        subject = Subject("python", item=name)
        old = installed[name]
        new = added.get(name)
        users = [one for one in needs if one.name == name]
        change = f"is replaced by {new or 'ours'}" if name in added else "is removed"
        said = f"the base's {name} {old.version} {change}"
        if name == _FRAMEWORK or old.is_compiled:
            compiled = sorted({one.origin for one in users if staying[one.origin].is_compiled})
            detail = f"{said}, with its compiled files"
            detail += f"; {some(compiled)} may have been compiled against it" if compiled else ""
            found.warn(
                Warn.UNDECIDED,
                subject,
                detail,
                "Add a gate that imports and runs what depends on it.",
            )
        if unmet := [one for one in users if name not in added or (new and not one.allows(new))]:
            found.warn(
                Warn.UNDECIDED, subject, f"{said}, and the base requires {some([*map(str, unmet)])}"
            )
        _check_not_patched(lock, subject, old, said, found)


def _requirements(name: str, project: Installed, target: Target) -> Iterator[Requirement]:
    for line in project.requires:
        with suppress(CheckFailed):  # The base's own problems are not the release's.
            if target.needs(one := parse_requirement(line, name)):
                yield one


def _check_not_patched(
    lock: Lock, subject: Subject, old: Installed, said: str, found: Findings
) -> None:
    """The changed files of the old version would be laid over the new one."""
    other = lock.overlay[OTHER_FILES].changed if OTHER_FILES in lock.overlay else {}
    for module in old.modules:
        is_changed = module in lock.overlay and lock.overlay[module].changed
        if is_changed or any(f"-packages/{module}/" in f"{path}/" for path in other):
            advice = f"Move the patches to 'python.patches.{subject.item}', or to its source."
            found.fail(subject, CheckFailed(f"{said}, but the overlay changes {module}", advice))
