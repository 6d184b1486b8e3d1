"""Locks one source's published wheel, and works out which of its libraries may be taken."""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.cmake.predictions import predictions
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.git.clone import as_cloned
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.layout import Layout, PublishedLibrary, Reference, ReuseLayout
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.python.metadata import extra_projects, project_reader
from imgbuild.inputs.python.project.reader import Project, read_project
from imgbuild.inputs.python.project.requirement import Requirement
from imgbuild.inputs.python.projects import SourceProject, hidden_in, uses_file_list
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.reuse.contents import read_contents
from imgbuild.inputs.reuse.fit import Fit
from imgbuild.inputs.reuse.reference import (
    is_tag,
    mapping_at,
    pin_reference,
    reference_recipe,
    shipped_variables,
)
from imgbuild.inputs.reuse.wheel import pin_assembler, pin_published
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import GIT_CRATES, LibraryOrigin, PythonPins, ReusePin, SourcePin, TreePin
from imgbuild.recipe.reuse import Reuse


@dataclass
class Offer:
    """What a published wheel offers one source. Call `lock` before `layout`."""

    origins: Origins
    name: str
    settings: Reuse
    ours: SourcePin
    project: SourceProject
    python: PythonPins
    locked: ReusePin | None
    direct: DirectFiles
    findings: Findings

    @property
    def subject(self) -> Subject:
        return Subject(self.name, "reuse")

    def lock(self) -> ReusePin | None:
        """Return the pin, or None after errors."""
        locked, release = self.locked, self.origins.recipe.release
        source = self._recipe.release.sources[self.name]
        assert self.project.package
        wheel = pin_published(
            self.settings,
            self.project.package.name,
            str(source.ref or source.commit),
            locked.wheel if locked else None,
            self.direct,
            self._indexes,
            self._where,
        )
        earlier = locked.built_from if locked else None
        reference = pin_reference(
            self.origins, self._recipe, self.name, self.ours, earlier, self.findings
        )
        if not reference:
            return None
        self._reference = reference
        self._fit = fit = Fit(release, self.name, wheel, read_contents(self.origins.store, wheel))
        branches = locked.branches if locked and reference == earlier else self._branches()
        self._check_origin(branches)

        obstacle = self._conflict() or self._other_toolchain()
        self._obstacles = (
            dict.fromkeys(fit.contents.libraries, obstacle) if obstacle else fit.obstacles()
        )
        usable = sorted(fit.contents.libraries.keys() - self._obstacles.keys())
        self._report(obstacle, usable)
        origin: LibraryOrigin = "wheel-if-unchanged" if self._differences else "wheel"
        assembler = {}
        if ptx_version := max(map(fit.ptx_version, usable), default=0):
            kept = locked.assembler if locked else {}
            assembler = pin_assembler(ptx_version, kept, self._indexes, self.direct, self._where)
        return ReusePin(
            wheel=wheel,
            built_from=reference,
            libraries={
                path: origin if path in usable else "source"
                for path in sorted(fit.contents.libraries)
            },
            branches=branches,
            assembler=assembler,
        )

    def layout(self) -> ReuseLayout:
        """Return what the dry run is told of the wheel, and the reference if it needs one."""
        libraries = self._fit.contents.libraries
        described = {
            path: PublishedLibrary(
                obstacle=self._obstacles.get(path, ""),
                native_units=sum(unit.fit(self._fit.gpu) == "native" for unit in library.units),
                needs=[other for other in libraries if libraries[other].soname in library.needed],
                digest=library.sha1,
            )
            for path, library in libraries.items()
        }
        if not (self._differences and libraries.keys() - self._obstacles.keys()):
            return ReuseLayout(described, None)
        pin, tree = SourcePin(**dict(self._reference), package=self.project.package), self._tree
        layout = Layout(
            pin.result,
            file_list=uses_file_list(self._recipe, self.name, tree),
            extra_projects=extra_projects(tree, self._recipe.release.builds[self.name]),
            predictions=predictions(self._recipe, self.name, pin, pin.result, tree.objects),
        )
        return ReuseLayout(described, Reference(self._recipe.release, pin, layout))

    @cached_property
    def _recipe(self) -> Recipe:
        return reference_recipe(self.origins.recipe, self.name, self.settings, self.ours)

    @cached_property
    def _indexes(self) -> Indexes:
        return Indexes(self._recipe.release, self.origins.store, offline=self.origins.offline)

    @property
    def _where(self) -> str:
        return self.origins.recipe.where("sources", self.name, "build", "reuse")

    @cached_property
    def _tree(self) -> Tree:
        return Tree.load(self.origins.remotes.objects, self._reference.result)

    @cached_property
    def _build_requires(self) -> list[Requirement]:
        """What the reference needs for its build."""
        return [*self._project(self._tree).build_requires]

    def _project(self, tree: Tree) -> Project:
        reader = project_reader(tree, self._recipe.release.builds[self.name])
        return read_project(reader, self.name, with_needs=False)

    def _branches(self) -> tuple[str, ...]:
        """Return the reference's dependencies that follow a branch. Raise if it is one itself."""

        def is_branch(pin: TreePin, url: str | None) -> bool:
            return bool(pin.ref) and not is_tag(self.origins.remotes, url or pin.url, str(pin.ref))

        source = self._recipe.release.sources[self.name]
        if is_branch(self._reference, source.url):
            message = f"{self._where}: {source.ref} is no tag, so it does not say what a wheel has"
            raise BadInput(message, "Give a tag or a full commit in 'reuse.built_from'.")
        urls = {name: dep.url for name, dep in source.deps.items()}
        return tuple(n for n, pin in self._reference.deps.items() if is_branch(pin, urls.get(n)))

    def _check_origin(self, branches: tuple[str, ...]) -> None:
        """Raise a doubt wherever the wheel may be built from other trees than the reference's."""
        cloned = as_cloned(self.origins.remotes.objects, self._reference)
        version = self._project(cloned).version
        self._fit.check_commit(self._reference, cloned, version, self.findings)
        settings = self._recipe.release.sources[self.name].deps
        for dep, pin in self._reference.deps.items():
            case = f"{self.name}/{dep}@{pin.commit[:8]}"
            if dep in branches:
                cause = f"follows the branch {pin.ref}"
            elif pin.ref and dep in settings and settings[dep].url:
                cause = f"has its tag {pin.ref} from another repository than CMake names"
                case = f"{self.name}/{dep}"
            elif pin.declared:
                cause = f"is declared as '{pin.declared}', and only the release gives its commit"
            else:
                continue
            detail = f"{dep} {cause}, so the wheel may not be built with {pin.commit[:12]}"
            self.findings.doubt(Doubt("wheel-dependency", case), self.subject, detail)

    def _conflict(self) -> str:
        """Raise if the wheel does not fit the image. In a trial, return the reason."""
        toolchain, to_build = self.python.for_build(self.name), self._build_requires
        if not (conflicts := [*dict.fromkeys(self._fit.conflicts(toolchain, to_build))]):
            self._fit.check_torch(toolchain, to_build, self.findings)
            return ""
        message = f"{self._fit.wheel.file} does not fit: {'; '.join(conflicts)}"
        if self.origins.recipe.trial:  # A bisection must be able to build each of its steps.
            return message
        advice = "Give another in 'reuse.wheel', or remove 'build.reuse' to compile it all."
        raise CheckFailed(f"{self._where}: {message}", advice)

    def _other_toolchain(self) -> str:
        """Return how the release changes the toolchain, which both dry runs would then share."""
        recipe = self.origins.recipe
        release = recipe.release
        usual = shipped_variables(recipe, mapping_at(recipe.root, "toolchain", "env"))
        if variables := dict(release.toolchain.env.items() - (usual | self.settings.env).items()):
            return f"'toolchain.env' sets {some(sorted(variables))}, and 'reuse.env' does not"
        patches = release.python.patches if release.python else {}
        toolchain = self.python.for_build(self.name)
        if patched := sorted(patches.keys() & toolchain):
            return f"'python.patches' changes {some(patched)}, which the build uses"
        if own := [name for name, pin in toolchain.items() if pin.origin]:
            return f"the build uses your own wheel of {some(own)}"
        for need in filter(self._indexes.target.needs, self._build_requires):
            if (pin := toolchain.get(need.name)) and not need.allows(pin.version):
                return (
                    f"the wheel was built with {need.requirement}, and the lock has {pin.version}"
                )
        theirs, ours = (
            {str(need.requirement) for need in needs}
            for needs in (self._build_requires, self._project(self.project.native).build_requires)
        )
        return (
            f"the build requirements differ in {some(sorted(ours ^ theirs))}"
            if ours != theirs
            else ""
        )

    @cached_property
    def _differences(self) -> list[str]:
        """What differs between our compile and the reference's. With none, nothing is compared."""
        release, theirs = self.origins.recipe.release, self._recipe.release
        build, tree = release.builds[self.name], self._tree
        whole = Tree.load(tree.objects, self.ours.result)
        hidden = hidden_in(self.origins.recipe, self.name, whole, self.project.folders)
        changes = whole.changes_from(tree)
        differences = [path for path in changes if path not in hidden or path not in tree.entries]
        ours = {n: pin.result for n, pin in self.ours.deps.items() if not n.startswith(GIT_CRATES)}
        deps = {name: pin.result for name, pin in self._reference.deps.items()}
        differences += sorted({f"deps.{name}" for name, _ in ours.items() ^ deps.items()})
        env = (
            release.build_environment(self.name).items()
            ^ theirs.build_environment(self.name).items()
        )
        differences += sorted({name for name, _ in env})
        differences += [f"'{key}'" for key in ("needs", "downloads", "rust") if getattr(build, key)]
        version = self.project.package and self.project.package.version
        if not version or Version(version).public != Version(self._fit.wheel.version).public:
            differences.append("the version")
        return differences

    def _report(self, obstacle: str, usable: list[str]) -> None:
        """Say what will be reused and what compiled."""
        file = self._fit.wheel.file
        names = some([path.rpartition("/")[2] for path in usable], 12)
        if not usable:
            reason = obstacle or min(self._obstacles.values())
            self.findings.warn(Warn.SLOWER, self.subject, f"all is compiled, since {reason}")
            return
        if self._differences:
            detail = f"from {file}, each of these that the dry run finds unchanged: {names}"
            detail += f"\nto compile: those that depend on {some(self._differences, 6)}"
        else:
            detail = f"from {file}, each of these that the build makes: {names}"
        for reason in sorted({*self._obstacles.values()}):
            unusable = [p.rpartition("/")[2] for p, why in self._obstacles.items() if why == reason]
            detail += f"\nto compile if this build makes them, since {reason}: {some(unusable, 12)}"
        self.findings.ok(self.subject, detail)
