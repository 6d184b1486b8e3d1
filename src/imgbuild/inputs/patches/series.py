"""Applies a list of patches in order. Each gets a state, and a failure does not stop the rest."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from imgbuild.core.errors import BadInput, Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.git.tree import Entry, Tree
from imgbuild.inputs.patches import diff, edits, script
from imgbuild.inputs.patches.drift import Drifted, Patched, no_file
from imgbuild.inputs.patches.verdicts import Outcome, Verdicts
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PatchPin
from imgbuild.recipe.patch import Condition, Patch, PatchFile, read_patch
from imgbuild.recipe.workspace import LIBRARY, Workspace

RunScript = Callable[[Tree, PatchFile], Patched]


@dataclass(frozen=True)
class Target:
    """What a list of patches is applied to, besides the tree itself."""

    run_script: RunScript
    package: str | None = None
    """The import name, if the tree is the inside of an installed package."""
    is_installed: bool = False
    old_files: OldFiles | None = None
    """The repository's history, for three-way merges."""

    @classmethod
    def on_host(
        cls, workspace: Workspace, *, is_installed: bool = False, old_files: OldFiles | None = None
    ) -> "Target":
        """Return a target whose scripts run on this machine."""
        return cls(partial(script.apply, workspace), None, is_installed, old_files)


@dataclass(frozen=True)
class Trees:
    """A patched tree, and the means to get back the tree before each patch.

    The earlier trees themselves are not kept, since each lists every file.
    """

    result: Tree
    undo: tuple[Mapping[str, Entry | None], ...] = ()
    """For each patch, the changes that take it back."""
    target: Target | None = None

    def around(self, index: int) -> tuple[Tree, Tree]:
        """Return the trees just before and just after one of the patches."""
        after = reduce(Tree.changed, reversed(self.undo[index + 1 :]), self.result)
        return after.changed(self.undo[index]), after


def read(recipe: Recipe, patch: Patch) -> PatchFile:
    """Read a patch's files, and fill in the variables of its `env`."""
    env = recipe.release.patch_environment(patch)
    return read_patch(recipe.workspace, patch.model_copy(update={"env": env}))


def apply_one(tree: Tree, file: PatchFile, target: Target) -> Outcome:
    """Apply one patch, and return its outcome."""
    patch = file.patch
    if patch.only_when and not _is_wanted(tree, patch):
        return Outcome(tree, "skipped")
    is_obsolete = _holds(tree, file.obsolete_when)
    try:
        if patch.kind == "diff":
            old_files = None if is_obsolete or _was_skipped(file, target) else target.old_files
            result = diff.apply(
                tree, file, target.package, is_installed=target.is_installed, old_files=old_files
            )
        elif patch.kind == "script":
            result = target.run_script(tree, file)
            return Outcome(result.tree, "applied", guesses=result.guesses)
        else:
            result = edits.apply(tree, file)
    except Drifted as drift:
        if patch.kind == "script" and _holds(tree, patch.present_when):
            return Outcome(tree, "present")
        if is_obsolete:
            return Outcome(tree, "obsolete")
        may_skip = patch.optional or (patch.kind == "script" and patch.may_skip)
        return Outcome(tree, "skipped" if may_skip else "drifted", drift.with_traceback(None))
    if result.tree.entries != tree.entries:
        return Outcome(result.tree, "applied", None, result.guesses, result.made_on)
    # The patch seems to be present. If `obsolete_when` confirms that, no guess is needed.
    return Outcome(tree, "present", None, () if is_obsolete else result.guesses, result.made_on)


def _was_skipped(file: PatchFile, target: Target) -> bool:
    """Return whether the lock leaves an optional patch out of this very commit.

    It then stays out, whether or not this machine can fetch its old files.
    """
    history = target.old_files
    locked = history and history.locked
    if not (file.patch.optional and history and locked and locked.commit == history.commit):
        return False
    return any((pin.sha256, pin.state) == (file.sha256, "skipped") for pin in locked.patches)


def apply_all(
    tree: Tree,
    patches: Iterable[Patch],
    recipe: Recipe,
    owner: str,
    findings: Findings,
    target: Target,
) -> tuple[Trees, tuple[PatchPin, ...]]:
    """Apply patches in order and report each. Return the trees and the patches' pins."""
    undo: list[Mapping[str, Entry | None]] = []
    tried: list[tuple[PatchFile, Outcome]] = []
    used_excludes: set[str] = set()
    for patch in patches:
        try:
            file = read(recipe, patch)
            outcome = apply_one(tree, file, target)
            was_read = patch.kind == "diff" and (outcome.state != "skipped" or outcome.drift)
            package = target.package
            patterns = diff.matching_excludes(tree, file, package) if was_read else patch.exclude
            used_excludes.update(patterns)
        except Error as error:
            findings.fail(Subject(owner, "patch", patch.name), error)
            used_excludes.update(patch.exclude)
            undo.append({})
            continue
        undo.append(tree.changes_from(outcome.tree))
        # To save memory, keep only the files that the patch's verdict looks at.
        guessed = outcome.tree.only({guess.path for guess in outcome.guesses})
        tried.append((file, outcome._replace(tree=guessed)))
        tree = outcome.tree
    # A fault is looked for in the last tree, since a later patch may fix it in another way.
    verdicts = Verdicts(recipe, owner, tree, findings)
    pins = tuple(verdicts.pin(file, outcome) for file, outcome in tried)
    # A series gives its `exclude` to every diff, so a pattern need not match in each.
    for file, _ in tried:
        for pattern in sorted({*file.patch.exclude} - used_excludes):
            used_excludes.add(pattern)
            message = f"'exclude' has '{pattern}', which matches no file of the diff or the tree"
            subject = Subject(owner, "patch", file.patch.name)
            findings.fail(subject, BadInput(message, "Correct it, or remove it."))
    return Trees(tree, tuple(undo), target), pins


def _is_wanted(tree: Tree, patch: Patch) -> bool:
    """Return whether a patch's `only_when` holds. Raise if its file is missing unexpectedly."""
    condition = patch.only_when
    assert condition
    # Earlier revisions, and copies of them, list built-in patches without `may_be_missing`.
    may_be_missing = condition.may_be_missing or (
        patch.file.startswith("images/") and (LIBRARY / patch.file).is_file()
    )
    if not may_be_missing and tree.read_through_links(condition.file) is None:
        raise BadInput(
            f"'only_when' cannot be tested: {no_file(tree, condition.file)}",
            "Correct its 'file'. If only some versions have it, add 'may_be_missing: true'.",
        )
    return _holds(tree, condition)


def _holds(tree: Tree, condition: Condition | None) -> bool:
    """Return whether a condition is given, and its file contains its text."""
    content = tree.read_through_links(condition.file) if condition else None
    return bool(condition and content and condition.contains.encode() in content)
