"""One dependency, from its declaration in CMake to the folder that the build is handed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from imgbuild.core.display import redact
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.findings import Subject
from imgbuild.core.hashing import digest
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
    pin: TreePin
    trees: Trees
    archive: Archive | None


class _Choice(NamedTuple):
    commit: str
    ref: str | None = None
    declared: str | None = None
    """The declaration that the commit stands for, where only the release says so."""


@dataclass(frozen=True)
class DependencyResolver:
    dep: Declared
    given: Dep
    steps: Pinning
    trees: Mapping[str, Tree]
    """Those that its patches may come from, by folder."""
    same_source: bool
    """Whether the lock was made for this same tree of the source."""
    origin_when_locked: Callable[[], str | None]

    def resolve(self) -> ResolvedDep:
        url = self._url()
        choice = self._choose(url)
        pin = self.steps.clone(url, choice.commit, choice.ref)
        cloned, submodules = self._fill(pin, url)
        unpatched, by_cmake = self._patch_as_cmake(cloned, submodules)
        trees, by_release = self.steps.patch(unpatched, cloned)
        result = trees.result
        subdir = self.given.subdir
        if subdir and not any(path.startswith(f"{subdir}/") for path in result.entries):
            raise CheckFailed(
                f"{self.steps.where('subdir')}: {self.dep.name} has no folder {subdir}"
            )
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
        dep = self.dep
        words = {keyword: with_gaps(text) for keyword, text in dep.decisive}
        hash_ = f"MD5={words['URL_MD5']}" if "URL_MD5" in words else words.get("URL_HASH")
        if not (dep.is_archive and hash_ and choice.ref):
            return None
        locked = self.steps.locked
        is_locked = locked and locked.commit == choice.commit
        if is_locked and (self.same_source or self.origin_when_locked() == dep.origin):
            return None
        urls = words["URL"].split()
        url = next(
            (url for url in urls if choice.ref in url and UNKNOWN not in url), shown(urls[0])
        )
        is_confirmed = bool(self.given.commit)
        return Archive(dep.name, dep.where, url, shown(hash_), choice.commit, is_confirmed)

    def _url(self) -> str:
        dep = self.dep
        url = self.given.url or dep.url
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", dep.name):
            raise CheckFailed(f"{dep.where}: {dep.name!r} cannot be the name of a folder")
        if dep.unclear and not (self.given.override and self.given.url):
            advice = "Decide it with 'cmake.variables', or patch the CMake file."
            raise CheckFailed(f"{dep.where}: {dep.name} cannot be pinned: {dep.unclear}", advice)
        if not (url and is_url(url)) or not (is_ref(dep.tag) if dep.tag else self.given.commit):
            raise CheckFailed(
                f"{dep.where}: the pin of {dep.name} cannot be determined",
                f"Give its 'url' and 'commit' under 'deps.{dep.name}', or set 'cmake.variables'. "
                f"It is declared with {dep.origin}",
            )
        return url

    def _choose(self, url: str) -> _Choice:
        dep = self.dep
        where = self.steps.where("commit")
        expected = self.given.commit and full_commit(
            self.steps.remotes, url, self.given.commit, where
        )
        if expected and self.given.override:
            detail = (
                f"held at {expected[:12]}; {dep.where} declares {dep.tag or redact(dep.origin)}"
            )
            self.steps.findings.ok(Subject(self.steps.subject, "override"), detail)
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
                advice = (
                    f"If it is not in git there, give 'url' and 'commit' under 'deps.{dep.name}'."
                )
                error.advice = f"{error.advice} {dep.where} declares an archive. {advice}"
            raise
        if expected and expected != choice.commit:
            spelled = f"{choice.ref}, which is {choice.commit}" if choice.ref else choice.commit
            raise CheckFailed(
                f"{dep.where} declares {spelled}, but {where} expects {expected}",
                "Correct the release, or add 'override: true' to build that commit all the same.",
            )
        return choice

    def _by_cmake(self, url: str, tag: str) -> _Choice:
        if re.fullmatch(r"[0-9a-fA-F]{40}", tag):
            return _Choice(tag.lower())
        return _Choice(self.steps.commit_of(url, tag), tag)

    def _earlier_origin(self, commit: str | None) -> str | None:
        """The declaration for which the lock took this same commit from the release."""
        locked = self.steps.locked
        if not locked or locked.commit != commit or (self.dep.tag and not self.dep.is_archive):
            return None
        if locked.declared:
            return locked.declared
        if self.same_source and (locked.ref or self.dep.tag == commit):
            return None
        origin = self.dep.origin if self.same_source else self.origin_when_locked()
        return (
            None if origin is None or (locked.ref and origin == self.dep.origin) else redact(origin)
        )

    def _by_release(self, commit: str, earlier: str | None) -> _Choice:
        """The release gives this commit, so the lock records the declaration to detect changes."""
        dep = self.dep
        origin = redact(dep.origin)
        relock = (
            f"imgbuild lock {self.steps.recipe.name} --update {self.steps.subject.split('/')[0]}"
        )
        if earlier and earlier != origin:
            raise CheckFailed(
                f"{dep.where}: the declaration of {dep.name} has moved from '{earlier}' to "
                f"'{origin}', but {self.steps.where('commit')} still gives {commit[:12]}",
                f"Give the commit that it now stands for. If that is the same one, run: {relock}",
            )
        locked = self.steps.locked
        if earlier and self.same_source and locked and not locked.declared:
            message = f"{dep.where}: the lock does not confirm that {commit[:12]} is '{origin}'"
            advice = f"Make sure that it is, then run: {relock}"
            self.steps.findings.warn(Warn.UPSTREAM_MOVED, self.steps.subject, message, advice)
            return _Choice(commit, locked.ref)
        return _Choice(commit, declared=origin)

    def _fill(self, pin: Pin, url: str) -> tuple[Tree, dict[str, Pin]]:
        # A submodule that CMake would leave out does no harm, so a lock that has it stays valid.
        locked = self.steps.locked
        kept = (
            locked.submodules if locked and self.same_source and locked.commit == pin.commit else {}
        )
        selection = Selection(
            self.given.skip_submodules, self.dep.submodules, self.dep.recurse, tuple(kept)
        )
        return self.steps.fill(Tree.load(self.steps.remotes.objects, pin.tree), url, selection)

    def _patch_as_cmake(
        self, tree: Tree, submodules: dict[str, Pin]
    ) -> tuple[Tree, tuple[PatchPin, ...]]:
        """CMake leaves out the patch step of a folder that it is handed."""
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
            subject = Subject(self.steps.subject, "patch", patch.name)
            if why := step.unproven.get(patch.name):
                case = f"{patch.name}@{digest(patch.sha256, step.tree.hash)[:8]}"
                detail = f"{self.dep.where}: PATCH_COMMAND takes it for present: {why}"
                advice = f"If it is missing, add it to 'deps.{self.dep.name}.patches' first."
                self.steps.findings.doubt(Doubt("patch", case), subject, detail, advice)
            else:
                self.steps.findings.ok(subject, patch.state)
        return step.tree, tuple(step.pins.values())

    def _patch_pins(
        self, by_cmake: tuple[PatchPin, ...], by_release: tuple[PatchPin, ...], result: Tree
    ) -> tuple[PatchPin, ...]:
        """A lock that reached the same tree with the release's patches alone stays valid."""
        locked = self.steps.locked
        if not (by_cmake and locked and self.same_source and locked.result == result.hash):
            return (*by_cmake, *by_release)
        same = [(p.name, p.sha256) for p in locked.patches] == [
            (p.name, p.sha256) for p in by_release
        ]
        return locked.patches if same else (*by_cmake, *by_release)
