"""Applies a list of patches in order. Each gets a state, and a failure does not stop the rest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from imgbuild import events
from imgbuild.errors import CheckFailed, Error
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.lock import PatchPin, PatchState
from imgbuild.recipe.patch import Condition, Patch, PatchFile, read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.sources.patches import diff, edits, script
from imgbuild.sources.patches.drift import Drifted, Report
from imgbuild.sources.tree import Tree
from imgbuild.warning_kinds import Warn

RunScript = Callable[[Tree, PatchFile], Tree]
_PRINT = partial(events.warn, Warn.UNDECIDED)


@dataclass(frozen=True)
class Trees:
    unpatched: Tree
    """Merged, with its submodules, and with the patches that CMake would apply."""
    result: Tree
    steps: tuple[Tree, ...] = ()
    """The tree before each patch, and then the result."""


def apply_one(
    tree: Tree,
    file: PatchFile,
    package: str | None = None,
    warn: Report = _PRINT,
    run_script: RunScript = script.apply,
) -> tuple[Tree, PatchState, str]:
    """The tree after a patch, the patch's state, and the reason for it.

    `package` is the import name, if the tree is the inside of an installed package.
    """
    patch = file.patch
    if patch.only_when and not _holds(tree, patch.only_when):
        return tree, "skipped", ""
    try:
        patched = _apply(tree, file, package, warn, run_script)
    except Drifted as drift:
        if patch.kind == "script" and _holds(tree, patch.present_when):
            return tree, "present", ""
        own = file.edit_list.obsolete_when if file.edit_list else None
        if _holds(tree, patch.obsolete_when or own):
            return tree, "obsolete", ""
        if patch.kind == "script" and patch.may_skip:
            return tree, "skipped", str(drift)
        return tree, "skipped" if patch.optional else "drifted", str(drift)
    return (patched, "applied", "") if patched else (tree, "present", "")


def apply_all(
    tree: Tree,
    patches: Iterable[Patch],
    workspace: Workspace,
    owner: str,
    found: Findings,
    package: str | None = None,
    run_script: RunScript = script.apply,
) -> tuple[Trees, tuple[PatchPin, ...]]:
    pins = []
    steps = []
    for patch in patches:
        steps.append(tree)
        subject = Subject(owner, "patch", patch.name)
        try:
            file = read_patch(workspace, patch)
            warn = partial(found.warn, Warn.UNDECIDED, subject)
            for warning in file.warnings:
                warn(warning)
            tree, state, reason = apply_one(tree, file, package, warn, run_script)
        except Error as error:
            found.fail(subject, error)
            continue
        pins.append(PatchPin(name=patch.name, sha256=file.sha256, state=state))
        refresh = f"Refresh {patch.file} from 'imgbuild checkout RELEASE SOURCE DIR', or drop it."
        if patch.kind == "script":
            refresh = "If it skips on purpose, give it 'may_skip: true'. If not, fix or drop it."
        if state == "drifted":
            found.fail(subject, CheckFailed(f"drifted: {reason}", refresh))
        elif state == "skipped" and (wanted := patch.only_when) and not reason:
            found.ok(subject, f"skipped, as {wanted.file} does not contain '{wanted.contains}'")
        elif state == "skipped" and patch.kind == "script" and patch.may_skip:
            found.ok(subject, f"skipped: {reason}")
        elif state == "skipped":
            found.warn(
                Warn.UNDECIDED,
                subject,
                f"skipped, as it is optional and has drifted: {reason}",
                refresh,
            )
        else:
            found.ok(subject, state)
    steps.append(tree)
    return Trees(steps[0], tree, tuple(steps)), tuple(pins)


def _apply(
    tree: Tree, file: PatchFile, package: str | None, warn: Report, run_script: RunScript
) -> Tree | None:
    if file.patch.kind == "diff":
        return diff.apply(tree, file, package, warn)
    if file.patch.kind == "script":
        return run_script(tree, file)
    return edits.apply(tree, file)


def _holds(tree: Tree, condition: Condition | None) -> bool:
    return bool(condition and condition.contains.encode() in (tree.read(condition.file) or b""))
