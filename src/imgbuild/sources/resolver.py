"""One source, from its pin to the tree that is built, and likewise what its CMake declares."""

import re
from dataclasses import dataclass, field

from imgbuild import process
from imgbuild.display import plural
from imgbuild.errors import CheckFailed, did_you_mean
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Pin, SourcePin, TreePin
from imgbuild.recipe.source import Dep, Pinned
from imgbuild.recipe.values import is_ref, is_url
from imgbuild.sources import lint
from imgbuild.sources.clone import clone, fill, full_commit, skipping, wrong_tree
from imgbuild.sources.cmake.declared import ROOT, Declared, declared
from imgbuild.sources.cmake.patch_step import PatchStep
from imgbuild.sources.cmake.scope import UNKNOWN
from imgbuild.sources.merge import merge_all
from imgbuild.sources.patches.series import apply_all
from imgbuild.sources.remotes import Remotes, canonical
from imgbuild.sources.tree import Tree


@dataclass(frozen=True)
class Trees:
    unpatched: Tree
    """Merged, and with its submodules."""
    result: Tree


@dataclass(frozen=True)
class ResolvedSource:
    pin: SourcePin
    trees: Trees
    deps: dict[str, Trees] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceResolver:
    """Prepares one source. A fault that leaves something to go on with is only noted."""

    recipe: Recipe
    name: str
    locked: SourcePin | None
    remotes: Remotes
    found: Findings

    def source(self) -> ResolvedSource:
        source, locked = self.recipe.release.sources[self.name], self.locked
        if source.commit:
            commit = full_commit(self.remotes, source.url, source.commit, self._where("commit"))
        else:
            commit = self._pinned(source.url, str(source.ref), locked)
        pin = self._clone(self.name, source.url, commit, source.ref, source, locked)
        merged, merges = merge_all(self.recipe, self.name, pin, locked, self.remotes, self.found)
        tree_pin, trees = self._finish(self.name, source, source.url, pin, source.ref, merged)

        def dependency(dep: Declared) -> tuple[TreePin, Trees] | None:
            subject = f"{self.name}/{dep.name}"
            return self.found.attempt(subject, lambda: self._dependency(dep, trees.result))

        wanted = self.found.attempt(
            Subject(self.name, "cmake"), lambda: self._declared(trees.result)
        )
        results = zip(wanted or (), process.parallel(dependency, wanted or ()), strict=True)
        deps = {dep.name: result for dep, result in results if result}
        source_pin = SourcePin(
            **dict(tree_pin),
            merges=merges,
            merged=merged if merges else None,
            deps={name: dep_pin for name, (dep_pin, _) in deps.items()},
        )
        return ResolvedSource(source_pin, trees, {name: dep for name, (_, dep) in deps.items()})

    def _where(self, *path: str) -> str:
        return self.recipe.where("sources", self.name, *path)

    def _pinned(self, url: str, ref: str, locked: TreePin | None) -> str:
        """A ref is looked up once. After that the lock holds it, wherever it moves."""
        if locked and locked.ref == ref and canonical(locked.url) == canonical(url):
            return locked.commit
        return self.remotes.resolve(url, ref)

    def _clone(
        self,
        subject: str,
        url: str,
        commit: str,
        ref: str | None,
        given: Pinned,
        locked: Pin | None,
    ) -> Pin:
        path = ("deps", subject.partition("/")[2]) if "/" in subject else ()
        expected = {self._where(*path, "tree"): given.tree}
        if locked and locked.commit == commit:
            expected["the lock"] = locked.tree
        pin = clone(self.remotes, url, commit, ref)
        # A wrong tree is reported, and the commit's own is still checked for other faults.
        wrong = [
            wrong_tree(pin, tree, where)
            for where, tree in expected.items()
            if tree and tree != pin.tree
        ]
        for fault in wrong:
            self.found.fail(subject, fault)
        if not wrong:
            self.found.ok(subject, f"commit {commit[:12]}, tree {pin.tree[:12]}")
        return pin

    def _finish(
        self,
        subject: str,
        given: Pinned,
        url: str,
        pin: Pin,
        ref: str | None,
        merged: str,
        dep: Declared | None = None,
        parent: Tree | None = None,
    ) -> tuple[TreePin, Trees]:
        objects = self.remotes.objects
        top = Tree.load(objects, merged)
        wanted = skipping(given.skip_submodules, dep.submodules if dep else None)
        unpatched, submodules = fill(self.remotes, top, url, wanted, subject, self.found)
        if submodules:
            self.found.ok(
                Subject(subject, "submodules"), f"{plural(len(submodules), 'submodule')} filled"
            )
        step = PatchStep(unpatched, "/dependency", submodules, {ROOT: parent} if parent else {})
        if dep:
            try:
                step.run(dep.patch)
            except CheckFailed as error:
                cause = error.message.replace(UNKNOWN, "?")
                advice = "Take it out with a patch, and carry the change under 'deps'."
                raise CheckFailed(f"{dep.where}: PATCH_COMMAND: {cause}", advice) from None
        for applied in step.pins.values():
            self.found.ok(Subject(subject, "patch", applied.name), applied.state)
        unpatched = step.tree
        workspace = self.recipe.workspace
        result, patches = apply_all(unpatched, given.patches, workspace, subject, self.found)

        patches = (*step.pins.values(), *patches)
        upstream = unpatched
        if merged != pin.tree:
            upstream = unpatched.changed(Tree.load(objects, pin.tree).changes_from(top))
        lint.check_syntax(upstream, result, Subject(subject, "syntax"), self.found)
        lint.check_lfs(unpatched, subject, self.found)
        tree_pin = TreePin(
            **dict(pin), ref=ref, submodules=submodules, patches=patches, result=result.hash
        )
        return tree_pin, Trees(unpatched, result)

    def _declared(self, tree: Tree) -> list[Declared]:
        source = self.recipe.release.sources[self.name]
        if not source.cmake:
            return []
        paths = [path for pattern in source.cmake.files for path in tree.glob(pattern)]
        if not paths:
            where = self._where("cmake", "files")
            raise CheckFailed(f"{where}: the tree has none of {', '.join(source.cmake.files)}")
        texts = {p: text.decode("utf-8-sig", "replace") for p, text in tree.read_all(paths).items()}
        deps = declared(texts, source.cmake.variables, source.build.env if source.build else {})
        for name in sorted(source.deps.keys() - deps.keys()):
            dep, subject = source.deps[name], f"{self.name}/{name}"
            message = f"{self._where('deps', name)}: the tree's CMake declares no '{name}'"
            if dep.commit or dep.tree or dep.patches:
                self.found.fail(subject, CheckFailed(message, did_you_mean(name, deps)))
            elif not dep.skip:
                self.found.warn(subject, message, did_you_mean(name, deps))
        return [dep for name, dep in deps.items() if not source.deps.get(name, Dep()).skip]

    def _dependency(self, dep: Declared, parent: Tree) -> tuple[TreePin, Trees]:
        subject = f"{self.name}/{dep.name}"
        source = self.recipe.release.sources[self.name]
        given = source.deps.get(dep.name, Dep())
        locked = self.locked.deps.get(dep.name) if self.locked else None
        key = f"'deps.{dep.name}'"
        url, tag = given.url or dep.url, dep.tag and dep.tag.removeprefix("origin/")
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", dep.name):
            raise CheckFailed(f"{dep.where}: {dep.name!r} cannot be the name of a folder")
        if not (url and is_url(url)) or not (is_ref(tag) if tag else given.commit):
            advice = f"Give its 'url' and 'commit' under {key}, or set 'cmake.variables'."
            raise CheckFailed(f"{dep.where}: the pin of {dep.name} cannot be worked out", advice)
        if source.build and not (dep.takes_source_dir or given.env):
            message = f"{dep.where}: CMake would clone {dep.name} itself, and has no network"
            advice = f"Under {key}, name in 'env' the variable that gives the build its folder."
            self.found.fail(subject, CheckFailed(message, advice))

        where = self._where("deps", dep.name, "commit")
        expected = given.commit and full_commit(self.remotes, url, given.commit, where)
        ref = tag if tag and not re.fullmatch(r"[0-9a-fA-F]{40}", tag) else None
        commit = self._pinned(url, ref, locked) if ref else (tag or str(expected)).lower()
        if expected and expected != commit:
            spelled = f"{ref}, which is {commit}" if ref else commit
            raise CheckFailed(
                f"{dep.where} declares {spelled}, but {where} expects {expected}",
                "Correct the release, or patch the CMake file to declare the pin that you want.",
            )
        if self.locked and not locked:
            self.found.warn(subject, f"a new dependency, declared at {dep.where}")
        pin = self._clone(subject, url, commit, ref, given, locked)
        tree_pin, trees = self._finish(subject, given, url, pin, ref, pin.tree, dep, parent)
        if given.subdir and not any(p.startswith(f"{given.subdir}/") for p in trees.result.entries):
            where = self._where("deps", dep.name, "subdir")
            raise CheckFailed(f"{where}: {dep.name} has no folder {given.subdir}")
        return tree_pin, trees
