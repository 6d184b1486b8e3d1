"""The steps that a source and its dependencies share: clone at a pin, fill submodules, patch."""

from dataclasses import dataclass

from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.clone import Selection, clone, fill, wrong_tree
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.git.remotes import Remotes, canonical
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches import lint
from imgbuild.inputs.patches.series import Target, Trees, apply_all
from imgbuild.recipe.document import Node
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PatchPin, Pin, TreePin
from imgbuild.recipe.source import Dep, Source


@dataclass(frozen=True)
class Pinning:
    """Prepares one repository. A recoverable error is recorded, and the work continues."""

    recipe: Recipe
    subject: str
    """SOURCE or SOURCE/DEP."""
    settings: Source | Dep
    """The settings of the source or dependency in the release."""
    locked: TreePin | None
    remotes: Remotes
    findings: Findings

    def where(self, *path: str | int) -> str:
        """Return the file and line of one of the repository's keys."""
        return self._node(*path).where

    def _node(self, *path: str | int) -> Node:
        source, _, dep = self.subject.partition("/")
        return self.recipe.root.nearest("sources", source, *(("deps", dep) if dep else ()), *path)

    def commit_of(self, url: str, ref: str) -> str:
        """Return the commit of a ref.

        It is looked up once. After that it comes from the lock, even if the ref moves.
        """
        if self.locked and self.locked.ref == ref and canonical(self.locked.url) == canonical(url):
            return self.locked.commit
        return self.remotes.resolve(url, ref)

    def clone(self, url: str, commit: str, ref: str | None) -> Pin:
        """Fetch a commit and return its pin. Check its tree against the release and the lock."""
        expected = {self.where("tree"): self.settings.tree}
        if self.locked and self.locked.commit == commit:
            expected["the lock"] = self.locked.tree
        pin = clone(self.remotes, url, commit, ref)
        # A wrong tree is reported but not raised, so that the later steps still find their
        # problems.
        wrong = [
            wrong_tree(pin, tree, where)
            for where, tree in expected.items()
            if tree and tree != pin.tree
        ]
        for problem in wrong:
            self.findings.fail(self.subject, problem)
        if not wrong:
            self.findings.ok(self.subject, f"commit {commit[:12]}, tree {pin.tree[:12]}")
        return pin

    def fill(self, tree: Tree, url: str, selection: Selection) -> tuple[Tree, dict[str, Pin]]:
        """Return the tree with its submodules filled in, and their pins.

        Also report each pattern of `skip_submodules` that matches nothing.
        """
        subject = Subject(self.subject, "submodules")
        filled, pins = fill(self.remotes, tree, url, selection, self.subject, self.findings)
        if pins:
            self.findings.ok(subject, f"{plural(len(pins), 'submodule')} filled")
        for pattern in selection.unused():
            node = self._node("skip_submodules", selection.skipped.index(pattern))
            if pattern not in self.settings.skip_submodules:
                node = self._node("skip_submodules_for")
            # A built-in list serves many versions of a tree, and so does the list of a trial.
            if not (self.recipe.workspace.is_as_shipped(node.file) or self.recipe.trial):
                message = f"{node.where}: no submodule matches '{pattern}'"
                advice = did_you_mean(pattern, selection.seen) if selection.seen else ""
                advice += " Correct it, or remove it from 'skip_submodules'."
                self.findings.fail(subject, BadInput(message, advice.strip()))
        return filled, pins

    def patch(
        self, pin: Pin, unpatched: Tree, upstream: Tree
    ) -> tuple[Trees, tuple[PatchPin, ...]]:
        """Apply the release's patches. Python that parsed in `upstream` must still parse."""
        url = self.settings.url or pin.url  # The pin has no login.
        old_files = OldFiles(self.remotes, url, pin.commit, self.locked)
        target = Target.on_host(self.recipe.workspace, old_files=old_files)
        trees, pins = apply_all(
            unpatched, self.settings.patches, self.recipe, self.subject, self.findings, target
        )
        lint.check_syntax(upstream, trees.result, Subject(self.subject, "syntax"), self.findings)
        lint.list_lfs_pointers(unpatched, self.subject, self.findings)
        return trees, pins
