"""Tells cheaply whether a request or patch that misses one commit also misses an older one."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from glob import escape

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.findings import Finding
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.git.fork import fork_point
from imgbuild.inputs.git.old_files import OldFiles
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches import series, unified
from imgbuild.inputs.patches.faults import faults
from imgbuild.inputs.patches.verdicts import Outcome
from imgbuild.operations.bump.move import Mover
from imgbuild.recipe.load import ListedPatch
from imgbuild.recipe.patch import PatchFile

_ANY_FILE = {"*"}
_DECLARING_FILES = {"CMakeLists.txt", "*.cmake", "*.patch", "*.diff"}


@dataclass
class Misfit:
    """A request or patch that was seen not to fit, as the search walks back from there."""

    names: Collection[str]
    """Patterns for the names, without folders, of the files that decide whether it fits."""
    fails_on: Callable[[str], bool] | None = None
    """Tries it on a commit, with only those files."""
    _holds: bool = True
    _is_stale: bool = False

    def step_back(self, changed: Iterable[str]) -> None:
        """Go on to the parent of a commit that has changed these files."""
        leaves = {path.rpartition("/")[2] for path in changed}
        self._is_stale |= any(fnmatchcase(leaf, name) for leaf in leaves for name in self.names)

    def holds_on(self, commit: str) -> bool:
        """Return whether it is known not to fit the commit that the search has come to."""
        if self._is_stale:
            self._holds = bool(self.fails_on and self.fails_on(commit))
            self._is_stale = False
        return self._holds


@dataclass(frozen=True)
class Misfits:
    """Works out what each error of a search depends on."""

    mover: Mover
    pinned: str
    head: str

    def of(self, error: Finding) -> Misfit:
        """Return the misfit of an error. What a script reads is not known, so it is any file."""
        recipe = self.mover.start.recipe
        if error.kind == "merge":
            return Misfit(self._names_in_requests)
        owners = [one for one in recipe.listed_patches() if one.owner == error.owner]
        listed = next((one for one in owners if one.patch.name == error.item), None)
        if not listed or listed.patch.kind == "script":
            return Misfit(_ANY_FILE)
        if listed.owner.startswith(f"{self.mover.name}/"):
            return Misfit(_DECLARING_FILES)
        try:
            earlier = self._read(owners[: listed.index + 1])
        except BadInput:  # It cannot be read, whatever the commit.
            return Misfit(())
        # If it fits the old pin on its own, or after the patches that share a file with it, then
        # it needs no more than those.
        can_try = listed.owner == self.mover.name and not self._follows_script(
            owners[: listed.index], earlier[-1]
        )
        for chain in ([earlier[-1]], _chain(earlier)):
            if can_try and self._stands_alone(chain):
                return Misfit(_names(_paths(chain)), partial(self._fails, chain))
        return Misfit({*_names(_paths(earlier)), *self._names_in_requests})

    def _read(self, patches: list[ListedPatch]) -> list[PatchFile]:
        recipe = self.mover.start.recipe
        files = [series.read(recipe, one.patch) for one in patches if one.patch.kind != "script"]
        _paths(files)  # Raises if a diff is malformed.
        return files

    def _follows_script(self, earlier: list[ListedPatch], patch: PatchFile) -> bool:
        """Return whether an earlier script names one of a patch's files, or a pattern for it."""
        recipe = self.mover.start.recipe
        scripts = (series.read(recipe, one.patch) for one in earlier if one.patch.kind == "script")
        words = {
            word
            for script in scripts
            for word in re.findall(r"[\w*-]+\.\w+", script.content.decode())
        }
        return any(fnmatchcase(leaf, word) for leaf in _leaves([patch]) for word in words)

    def _stands_alone(self, chain: list[PatchFile]) -> bool:
        """Return whether some patches can be judged without the others. A built-in fix cannot."""
        outcome = self._outcome(chain, self.pinned)
        fits = outcome and outcome.state == "applied" and not outcome.guesses
        return bool(fits) and chain[-1].patch.file not in faults()

    def _fails(self, chain: list[PatchFile], commit: str) -> bool:
        outcome = self._outcome(chain, commit)
        may_guess = self.mover.start.recipe.release.accept.get("patch")
        return bool(outcome and (outcome.state == "drifted" or (outcome.guesses and not may_guess)))

    def _outcome(self, chain: list[PatchFile], commit: str) -> Outcome | None:
        """Return the outcome of the last of some patches, on just their files of a commit."""
        objects = self.mover.origins.remotes.objects
        outcome = None
        with suppress(BadInput, CheckFailed):
            tree = Tree.load_part(objects, commit, _endings(_paths(chain)))
            for file in chain:
                outcome = series.apply_one(tree, file, self._target)
                tree = outcome.tree
            return outcome
        return None

    @cached_property
    def _target(self) -> series.Target:
        mover = self.mover
        url = mover.start.recipe.release.sources[mover.name].url
        old_files = OldFiles(mover.origins.remotes, url, self.head, mover.locked)
        return series.Target.on_host(mover.start.recipe.workspace, old_files=old_files)

    @cached_property
    def _names_in_requests(self) -> set[str]:
        """The names of the files that the requests change, at their pinned and present heads."""
        mover, remotes = self.mover, self.mover.origins.remotes
        recipe = mover.start.recipe
        source = recipe.release.sources[mover.name]
        requests = mover.requests(base := clone(remotes, source.url, self.head))
        paths: set[str] = set()
        for merge in source.merge:
            heads = {requests.pinned_head(recipe, merge), requests.new_head(recipe, merge)}
            # A bare commit that is merged brings all that the default branch lacks.
            is_branch = merge.how == "merge" and not merge.head
            own = merge.model_copy(update={"base": "HEAD"}) if is_branch else merge
            for head in filter(None, heads):
                try:
                    fork = fork_point(remotes, own, head, source.url, base)
                except CheckFailed:
                    return _ANY_FILE
                own_paths = remotes.objects.changed_paths(fork, head)
                renamed = remotes.objects.renames(fork, self.head)
                paths.update(own_paths, filter(None, map(renamed.get, own_paths)))
        return {escape(path.rpartition("/")[2]) for path in paths}


def _paths(files: Iterable[PatchFile]) -> set[str]:
    """Return the paths that some diffs and edit lists read or write, as they spell them."""
    paths: set[str] = set()
    for file in files:
        conditions = (file.patch.only_when, file.obsolete_when)
        paths.update(condition.file for condition in conditions if condition)
        paths.update(fault.files if (fault := faults().get(file.patch.file)) else ())
        if file.edit_list:
            paths.update(edit.file for edit in file.edit_list.edits)
        else:
            diffs = unified.read(file.content, file.patch.file).files
            paths.update(name for one in diffs for name in one.names)
    return paths


def _endings(paths: Iterable[str]) -> set[str]:
    """Return each path with every number of leading folders stripped."""
    split = [[part for part in path.split("/") if part not in ("", ".", "..")] for path in paths]
    return {"/".join(parts[count:]) for parts in split for count in range(len(parts))}


def _names(paths: Iterable[str]) -> set[str]:
    """Return a pattern for each part of some paths. A folder counts, as it may be a submodule."""
    return {part.replace("[", "[[]") for path in paths for part in path.split("/")}


def _chain(files: list[PatchFile]) -> list[PatchFile]:
    """Return the last patch, after the earlier ones that share a file with it or with those."""
    chain = files[-1:]
    for file in reversed(files[:-1]):
        if _leaves([file]) & _leaves(chain):
            chain.insert(0, file)
    return chain


def _leaves(files: list[PatchFile]) -> set[str]:
    return {path.rpartition("/")[2] for path in _paths(files)}
