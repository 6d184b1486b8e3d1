"""Rust toolchains and crates, as a kind of input."""

from dataclasses import replace
from functools import partial

from imgbuild.core.findings import Subject
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.kind import Kind
from imgbuild.inputs.layout import Layouts
from imgbuild.inputs.python.kind import SourceProjects
from imgbuild.inputs.rust import cargo
from imgbuild.inputs.rust.pins import check_unpinned_rust, pin_rust
from imgbuild.inputs.sources.kind import Sources
from imgbuild.recipe.lock import Lock


class Rust(Kind):
    """The toolchain and crates of each source that has `build.rust`."""

    after = (Sources,)

    def lock(self) -> None:
        sources = self.resolution[Sources]
        for name, source in sources.to_build.items():
            if not self.release.builds[name].rust:
                continue
            locked = sources.locked(name)
            tree, locked_rust = source.trees.result, locked.rust if locked else None
            direct = self.direct_files(name)
            work = partial(pin_rust, direct, name, tree, locked_rust, self.origins.remotes)
            if pinned := self.findings.attempt(Subject(name, "rust"), work):
                pins, git_crates = pinned
                self.draft.add_to_source(name, rust=pins, deps=source.pin.deps | git_crates)

    def check(self, lock: Lock) -> None:
        for name, project in self.resolution[SourceProjects].projects.items():
            if project.metadata:
                requires = {requirement.name for requirement in project.metadata.build_requires}
                where = self.recipe.where("sources", name, "build")
                check_unpinned_rust(name, self.release.builds[name], requires, where, self.findings)

    def describe(self, layouts: Layouts) -> None:
        objects = self.origins.remotes.objects
        for name, source in self.resolution[Sources].to_build.items():
            if not (build := self.release.builds[name]).rust:
                continue
            deps = self.draft.sources[name].deps
            cargo_lock = cargo.read_locks(source.trees.result, build, name)
            places = {}
            for repository, crates in cargo_lock.git.items():
                tree = Tree.load(objects, deps[repository.dep].result)
                places[repository] = cargo.locate(tree, crates, name)
            layouts.sources[name] = replace(layouts.sources[name], git_crates=places)
