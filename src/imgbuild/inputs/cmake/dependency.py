"""One dependency, from its declaration in CMake to the folder that the build is handed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from imgbuild.core.display import redact
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.findings import Subject
from imgbuild.core.hashing import digest, is_full_git_hash
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.cmake.patch_script import NotUnderstood
from imgbuild.inputs.cmake.patch_step import PatchStep
from imgbuild.inputs.cmake.reader.declaration import Declared
from imgbuild.inputs.cmake.reader.survey import folder_of
from imgbuild.inputs.cmake.reader.values import UNKNOWN, shown, with_gaps
from imgbuild.inputs.git.clone import Selection, full_commit
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.pinning import Pinning
from imgbuild.inputs.patches.series import Trees
from imgbuild.recipe.lock import PatchPin, Pin, TreePin
from imgbuild.recipe.source import Dep
from imgbuild.recipe.values import is_ref, is_url


class Archive(NamedTuple):
    """An archive that CMake declares with a hash, and whose tag was just pinned from git."""

    name: str
    where: str
    url: str
    hash: str
    """As in SHA256=DIGITS."""
    commit: str
    is_confirmed: bool
    """Whether the release gives the commit too."""


class ResolvedDep(NamedTuple):
    """A pinned dependency. `archive` is set if the hash of an archive is still to be checked."""

    pin: TreePin
    trees: Trees
    archive: Archive | None


class _Choice(NamedTuple):
    """The commit to build, and the ref that it was looked up by."""

    commit: str
    ref: str | None = None
    declared: str | None = None
    """CMake's declaration, if only the release says that this commit corresponds to it."""


@dataclass(frozen=True)
class DependencyResolver:
    """Pins, clones and patches one declared dependency."""

    dep: Declared
    settings: Dep
    """The dependency's entry under `deps` in the release."""
    pinning: Pinning
    trees: Mapping[str, Tree]
    """The trees that its PATCH_COMMAND may read patches from, by folder."""
    same_source: bool
    """Whether the lock was made for this same tree of the source."""
    origin_when_locked: Callable[[], str | None]

    def resolve(self) -> ResolvedDep:
        """Choose the commit, clone it with its submodules, and apply CMake's and our patches."""
        url = self._url()
        choice = self._choose(url)
        pin = self.pinning.clone(url, choice.commit, choice.ref)
        cloned, submodules = self._fill(pin, url)
        unpatched, by_cmake = self._patch_as_cmake(cloned, submodules)
        trees, by_release = self.pinning.patch(pin, unpatched, cloned)
        result = trees.result
        subdir = self.settings.subdir
        if subdir and not any(path.startswith(f"{subdir}/") for path in result.entries):
            message = f"{self.pinning.where('subdir')}: {self.dep.name} has no folder {subdir}"
            raise CheckFailed(message)
        tree_pin = TreePin(
            **dict(pin),
            ref=choice.ref,
            declared=choice.declared,
            submodules=submodules,
            patches=self._patch_pins(by_cmake, by_release, result),
            result=result.hash,
        )
        return ResolvedDep(tree_pin, trees, self._archive(choice))

    def _archive(self, choice: _Choice) -> Archive | None:
        """Return the declared archive if its hash must be checked, and otherwise None.

        It needs no check if the lock already has this commit for the same declaration.
        """
        dep = self.dep
        words = {keyword: with_gaps(text) for keyword, text in dep.decisive}
        hash_ = f"MD5={words['URL_MD5']}" if "URL_MD5" in words else words.get("URL_HASH")
        if not (dep.is_archive and hash_ and choice.ref):
            return None
        locked = self.pinning.locked
        is_locked = locked and locked.commit == choice.commit
        if is_locked and (self.same_source or self.origin_when_locked() == dep.origin):
            return None
        urls = words["URL"].split()
        with_ref = (url for url in urls if choice.ref in url and UNKNOWN not in url)
        url = next(with_ref, shown(urls[0]))
        is_confirmed = bool(self.settings.commit)
        return Archive(dep.name, dep.where, url, shown(hash_), choice.commit, is_confirmed)

    def _url(self) -> str:
        """Return the repository's URL. Raise if the declaration cannot be pinned."""
        dep = self.dep
        url = self.settings.url or dep.url
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", dep.name):
            raise CheckFailed(f"{dep.where}: {dep.name!r} cannot be the name of a folder")
        if dep.unclear and not (self.settings.override and self.settings.url):
            advice = "Decide it with 'cmake.variables', or patch the CMake file."
            raise CheckFailed(f"{dep.where}: {dep.name} cannot be pinned: {dep.unclear}", advice)
        if not (url and is_url(url)) or not (is_ref(dep.tag) if dep.tag else self.settings.commit):
            raise CheckFailed(
                f"{dep.where}: the pin of {dep.name} cannot be determined",
                f"Give its 'url' and 'commit' under 'deps.{dep.name}', or set 'cmake.variables'. "
                f"It is declared with {dep.origin}",
            )
        return url

    def _choose(self, url: str) -> _Choice:
        """Return the commit to build.

        With `override`, that is the release's commit. The release also decides if CMake names no
        usable tag. Otherwise CMake's tag decides, and a commit in the release must agree with it.
        """
        dep = self.dep
        where = self.pinning.where("commit")
        commit = self.settings.commit
        expected = commit and full_commit(self.pinning.remotes, url, commit, where)
        if expected and self.settings.override:
            declared = dep.tag or redact(dep.origin)
            detail = f"held at {expected[:12]}; {dep.where} declares {declared}"
            self.pinning.findings.ok(Subject(self.pinning.subject, "override"), detail)
            return _Choice(expected)
        earlier = self._earlier_origin(expected)
        if expected and (not dep.tag or (dep.is_archive and earlier == redact(dep.origin))):
            return self._by_release(expected, earlier)
        try:
            choice = self._by_cmake(url, str(dep.tag))
        except Error as error:
            if dep.is_archive and expected and isinstance(error, CheckFailed):
                return self._by_release(expected, earlier)  # Its URL only looked like a tag's.
            if dep.is_archive:
                key = f"deps.{dep.name}"
                advice = f"If it is not in git there, give 'url' and 'commit' under '{key}'."
                error.advice = f"{error.advice} {dep.where} declares an archive. {advice}"
            raise
        if expected and expected != choice.commit:
            described = f"{choice.ref}, which is {choice.commit}" if choice.ref else choice.commit
            raise CheckFailed(
                f"{dep.where} declares {described}, but {where} expects {expected}",
                "Correct the release, or add 'override: true' to build that commit all the same.",
            )
        return choice

    def _by_cmake(self, url: str, tag: str) -> _Choice:
        """Return the commit that CMake's GIT_TAG stands for."""
        if is_full_git_hash(tag):
            return _Choice(tag.lower())
        return _Choice(self.pinning.commit_of(url, tag), tag)

    def _earlier_origin(self, commit: str | None) -> str | None:
        """Return the declaration for which the lock took this commit from the release, or None."""
        locked = self.pinning.locked
        if not locked or locked.commit != commit or (self.dep.tag and not self.dep.is_archive):
            return None
        if locked.declared:
            return locked.declared
        # An older lock does not record the declaration, so it is worked out from the locked tree. A
        # locked ref under an unchanged declaration means that the commit came from CMake.
        if self.same_source and (locked.ref or self.dep.tag == commit):
            return None
        origin = self.dep.origin if self.same_source else self.origin_when_locked()
        if origin is None or (locked.ref and origin == self.dep.origin):
            return None
        return redact(origin)

    def _by_release(self, commit: str, earlier: str | None) -> _Choice:
        """Return the release's commit as the choice. Raise if CMake's declaration has changed.

        Nothing else ties the commit to the declaration, so the lock records the declaration.
        `earlier` is the one that the previous lock was made for.
        """
        dep = self.dep
        origin = redact(dep.origin)
        source = self.pinning.subject.split("/")[0]
        relock = f"imgbuild lock {self.pinning.recipe.name} --update {source}"
        if earlier and earlier != origin:
            raise CheckFailed(
                f"{dep.where}: the declaration of {dep.name} has moved from '{earlier}' to "
                f"'{origin}', but {self.pinning.where('commit')} still gives {commit[:12]}",
                f"Give the commit that it now stands for. If that is the same one, run: {relock}",
            )
        locked = self.pinning.locked
        if earlier and self.same_source and locked and not locked.declared:
            message = f"{dep.where}: the lock does not confirm that {commit[:12]} is '{origin}'"
            advice = f"Make sure that it is, then run: {relock}"
            self.pinning.findings.warn(Warn.UPSTREAM_MOVED, self.pinning.subject, message, advice)
            return _Choice(commit, locked.ref)
        return _Choice(commit, declared=origin)

    def _fill(self, pin: Pin, url: str) -> tuple[Tree, dict[str, Pin]]:
        """Return the tree with the submodules that CMake would fetch, and their pins."""
        # A submodule that CMake would leave out does no harm, so a lock that has it stays valid.
        locked = self.pinning.locked
        kept: dict[str, Pin] = {}
        if locked and self.same_source and locked.commit == pin.commit:
            kept = locked.submodules
        skipped = self.settings.skipped_for(self.pinning.recipe.release.cuda_arch)
        selection = Selection(skipped, self.dep.submodules, self.dep.recurse, tuple(kept))
        return self.pinning.fill(Tree.load(self.pinning.remotes.objects, pin.tree), url, selection)

    def _patch_as_cmake(
        self, tree: Tree, submodules: dict[str, Pin]
    ) -> tuple[Tree, tuple[PatchPin, ...]]:
        """Carry out the declaration's PATCH_COMMAND.

        Return the tree and the pins of its patches. CMake skips that step for a dependency whose
        folder it is given.
        """
        step = PatchStep(tree, folder_of(self.dep.name), submodules, self.trees)
        try:
            step.run(self.dep.patch)
        except CheckFailed as error:
            advice = "Correct it with a patch of the source."
            if isinstance(error, NotUnderstood):
                advice = (
                    "Take the command out with a patch of the source, and carry its change in "
                    f"'deps.{self.dep.name}.patches'."
                )
            cause = shown(error.message)
            raise CheckFailed(f"{self.dep.where}: PATCH_COMMAND: {cause}", advice) from None
        for patch in step.pins.values():
            subject = Subject(self.pinning.subject, "patch", patch.name)
            if reason := step.unproven.get(patch.name):
                case = f"{patch.name}@{digest(patch.sha256, step.tree.hash)[:8]}"
                detail = f"{self.dep.where}: PATCH_COMMAND takes it for present: {reason}"
                advice = f"If it is missing, add it to 'deps.{self.dep.name}.patches' first."
                self.pinning.findings.doubt(Doubt("patch", case), subject, detail, advice)
            else:
                self.pinning.findings.ok(subject, patch.state)
        return step.tree, tuple(step.pins.values())

    def _patch_pins(
        self, by_cmake: tuple[PatchPin, ...], by_release: tuple[PatchPin, ...], result: Tree
    ) -> tuple[PatchPin, ...]:
        """Return the pins of CMake's patches and then the release's.

        A lock that reached the same tree with the release's patches alone keeps its pins.
        """
        locked = self.pinning.locked
        if not (by_cmake and locked and self.same_source and locked.result == result.hash):
            return (*by_cmake, *by_release)
        in_lock = [(patch.name, patch.sha256) for patch in locked.patches]
        in_release = [(patch.name, patch.sha256) for patch in by_release]
        return locked.patches if in_lock == in_release else (*by_cmake, *by_release)
