"""The stages of a build, as the templates see them."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from imgbuild.core.display import redact
from imgbuild.core.errors import BadInput
from imgbuild.dockerfile.inputs import Clone, Files, TreeInput
from imgbuild.dockerfile.labels import labels
from imgbuild.dockerfile.packages import Overlay, OwnToolchain, Sdist
from imgbuild.dockerfile.source_build import Layer, SourceBuild, source_build
from imgbuild.dockerfile.wheel_layers import set_apart, shared_wheels
from imgbuild.inputs.layout import Layout
from imgbuild.inputs.resolver import Resolved
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import OTHER_FILES, FilePin, Group, Lock, OverlayPin, PatchedPin, in_group
from imgbuild.recipe.release import VENV
from imgbuild.recipe.stage_name import Part, StageName, slug

# With fewer CUDA files, the compile itself takes little longer than a dry run.
_CUDA_FILES_FOR_A_DRY_RUN = 5
# The files that affect the dynamic loader's cache: its own settings, and shared libraries.
_LOADER_FILE = re.compile(r"^/etc/ld\.so\.c|/lib[^/]*\.so[\d.]*$")


@dataclass(frozen=True)
class Plan:
    """Everything that the templates need to know of a build.

    A workspace's own templates use its attributes by name.
    """

    recipe: Recipe
    lock: Lock
    layouts: Mapping[str, Layout]
    overlay_trees: Mapping[str, str]
    """For each package of an overlay, and python/PACKAGE, the tree of its changed files."""
    apt_settings: Mapping[str, str]
    base_layers: int
    compiler_cache: str = "imgbuild-ccache"

    @classmethod
    def of(cls, resolved: Resolved) -> "Plan":
        lock, layouts = resolved.valid_lock(), resolved.layouts()
        return cls(
            resolved.recipe,
            lock,
            layouts.sources,
            layouts.changed_files,
            layouts.apt_settings,
            layouts.base_layers,
        )

    def __post_init__(self) -> None:
        stages = [clone.stage for clone in self.clones]
        if duplicates := {stage for stage in stages if stages.count(stage) > 1}:
            message = f"two sources would both be the stage {min(duplicates)}"
            raise BadInput(message, "Rename one of them.")

    @property
    def tag(self) -> str:
        return self.recipe.tag

    @property
    def venv(self) -> str | None:
        """The folder of the image's virtual environment, if the build makes one."""
        return VENV if self.lock.python and not self.recipe.release.overlay else None

    @property
    def labels(self) -> dict[str, str]:
        return labels(self.recipe, self.lock)

    @property
    def indexes(self) -> list[str]:
        """The URLs of the release's indexes that may serve any package."""
        python = self.recipe.release.python
        return [index.url for index in python.indexes if not index.packages] if python else []

    @property
    def own_indexes(self) -> list[str]:
        """PROJECT=URL for each package that an index is limited to."""
        python = self.recipe.release.python
        indexes = python.indexes if python else ()
        return [f"{name}={redact(index.url)}" for index in indexes for name in index.packages or ()]

    @cached_property
    def debs(self) -> list[Files]:
        """The input stages of apt packages."""
        sets = (Files(f"apt.{g}-debs", in_group(self.lock.debs, g)) for g in ("run", "build"))
        return [files for files in sets if files.pins]

    @cached_property
    def wheels(self) -> list[Files]:
        """The input stages of wheels and source distributions."""
        sdists = {name: pin for name, pin in self.lock.wheels.items() if pin.is_sdist}
        prebuilt = {name: pin for name, pin in self.lock.wheels.items() if not pin.is_sdist}
        sets = [Files("python.installer", in_group(prebuilt, "installer"))]
        sets += [Files("python.shared-wheels", self._shared_wheels)]
        rest = {name: pin for name, pin in prebuilt.items() if name not in self._shared_wheels}
        sets += [Files(f"python.{g}-wheels", in_group(rest, g)) for g in ("run", "build")]
        sets += [f for build in self.builds for f in (build.published, build.assembler) if f]
        sets += [own.wheels for own in self.own_toolchains.values()]
        sets += [
            Files(f"{StageName.of_sdist(name)}.file", {name: pin})
            for name, pin in sorted(sdists.items())
        ]
        return [files for files in sets if files.pins]

    @cached_property
    def _shared_wheels(self) -> dict[str, FilePin]:
        return shared_wheels(self.lock) if self.venv else {}

    @cached_property
    def own_toolchains(self) -> dict[str, OwnToolchain]:
        """The builds that need a toolchain of their own, by the stage of their source or sdist."""
        toolchains: dict[str, OwnToolchain] = {}
        for build, own in self.lock.python.builds.items() if self.lock.python else ():
            stage = StageName.of_source(build) if build in self.lock.sources else StageName(build)
            wheels = Files(f"{stage}.build-wheels", own.packages)
            toolchains[stage] = OwnToolchain(stage.with_part(Part.TOOLCHAIN), wheels, own.without)
        return toolchains

    def toolchain_of(self, stage: str, shared: str = "toolchain") -> str:
        """Return the stage that a stage of a source or source distribution starts from."""
        owners = self.own_toolchains
        own = owners.get(stage) or owners.get(stage.partition(".")[0])
        return own.stage if own else shared

    @property
    def own_files(self) -> Files | None:
        """The input stage of the release's `files`."""
        return Files("files.downloads", self.lock.files) if self.lock.files else None

    @property
    def downloads(self) -> list[Files]:
        """The input stages of the release's `files` and of each build's downloads."""
        return list(filter(None, [self.own_files, *(build.downloads for build in self.builds)]))

    @property
    def stored(self) -> list[Files]:
        """All the input stages that hold files of the store."""
        return [*self.debs, *self.wheels, *self.downloads]

    def has(self, stage: str) -> bool:
        """Return whether the plan has this input stage of files."""
        return any(files.stage == stage for files in self.stored)

    @property
    def sdists(self) -> list[Sdist]:
        pins = sorted(self.lock.wheels.items())
        return [
            Sdist(
                StageName.of_sdist(name),
                pin.file.endswith(".zip"),
                pin.groups,
                self._patched.get(name),
            )
            for name, pin in pins
            if pin.is_sdist
        ]

    @property
    def install_last(self) -> list[str]:
        """The wheels that win shared paths, in an order of installation that lets them win."""
        python = self.recipe.release.python
        pins = self.lock.python
        winners = {overlap.winner for overlap in pins.overlaps} if pins else set()
        preferred = [name for name in reversed(python.prefer if python else ()) if name in winners]
        return sorted(winners - set(preferred)) + preferred

    @cached_property
    def builds(self) -> list[SourceBuild]:
        """The sources' builds: those that others need, then the rest in the release's order."""
        release = self.recipe.release
        names = dict.fromkeys([*release.needed_by(*release.builds), *release.builds])
        return [
            source_build(release, self.lock.sources[name], name, self.layouts) for name in names
        ]

    @property
    def builds_and_references(self) -> list[SourceBuild]:
        """The sources' builds, and the builds of the commits of their published wheels."""
        return [*self.builds, *(build.reference for build in self.builds if build.reference)]

    @property
    def replacing(self) -> list[SourceBuild]:
        """The builds that replace files of wheels with links."""
        return [build for build in self.builds if build.settings.links]

    @property
    def has_workdir(self) -> bool:
        """Whether the image has the layer `workdir`."""
        return bool(self.recipe.release.workdir or self.recipe.release.user)

    @property
    def compile_stages(self) -> dict[str, StageName]:
        """The stage that compiles each source and source distribution."""
        stages = {str(sdist.stage.sdist): sdist.stage for sdist in self.sdists}
        return stages | {build.name: build.native_stage for build in self.builds}

    @cached_property
    def dry_runs(self) -> list[SourceBuild]:
        """The builds that get a dry run before their compile. See build/dry-run.j2."""
        dry_runs = []
        for build in self.builds:
            is_long = self.layouts[build.name].cuda_files >= _CUDA_FILES_FOR_A_DRY_RUN
            wanted = is_long if build.settings.dry_run is None else build.settings.dry_run
            if (wanted or build.published) and self.recipe.has_standard_template(build.settings):
                dry_runs.append(build)
        return dry_runs

    @cached_property
    def overlays(self) -> list[Overlay]:
        """The changes to each package of an overlay's base."""
        pins = sorted(self.lock.overlay.items())
        return [self._changes(f"overlay.{slug(name)}", name, pin, pin.folder) for name, pin in pins]

    def patched_wheels(self, group: Group | None = None) -> list[Overlay]:
        """Return the changes to each patched wheel, or to those of one group."""
        pins = in_group(self.lock.wheels, group) if group else self.lock.wheels
        return [
            changes
            for name, changes in self._patched.items()
            if name in pins and not pins[name].is_sdist
        ]

    @cached_property
    def _patched(self) -> dict[str, Overlay]:
        """The changes to each package that `python.patches` changes."""
        return {
            name: self._changes(f"package.{name}", f"python/{name}", pin)
            for name, pin in sorted(self.lock.patched_packages.items())
            if pin.changed
        }

    def _changes(self, stage: str, name: str, pin: PatchedPin, folder: str = "") -> Overlay:
        deleted = [posixpath.join(folder, path) for path, blob in pin.changed.items() if not blob]
        deleted += pin.deleted_folders if isinstance(pin, OverlayPin) else ()
        return Overlay(stage, folder, tuple(sorted(deleted)), self.overlay_trees[name])

    @property
    def deletes(self) -> bool:
        """Whether the image may delete files of the base. Any apt package's scripts can do so."""
        replaces = bool(self.lock.python and self.lock.python.replaces)
        return replaces or self.has("apt.run-debs") or any(o.deleted for o in self.overlays)

    @cached_property
    def clones(self) -> list[Clone]:
        """The clone of each source and dependency, and an empty one for each changed package."""
        clones = []
        for build in self.builds_and_references:
            pin, layout = build.pin, build.layout
            parts = {Part.NATIVE: layout.native, **layout.parts}
            trees = (TreeInput(f"{build.stage}.{part}-tree", tree) for part, tree in parts.items())
            clones.append(Clone(f"{build.stage}.clone", pin, tuple(trees)))
            clones += [
                Clone(f"{stage}.clone", pin.deps[name], (TreeInput(stage, pin.deps[name].result),))
                for name, stage in build.deps.items()
                if stage.startswith(f"{build.stage}.")
            ]
        for overlay in (*self.overlays, *self._patched.values()):
            changes = TreeInput(f"{overlay.stage}.tree", overlay.tree)
            clones.append(Clone(f"{overlay.stage}.clone", None, (changes,)))
        return clones

    @property
    def layers(self) -> list[Layer]:
        """The layers over the base, lowest first, without those of the deletions and the lock.

        The classic store copies every layer above a changed one again. So the first source, which
        changes most often, comes last within each kind of layer.
        """
        builds = self._by_stability
        layers = [Layer("apt.run", "/apt-layer/files")] if self.has("apt.run-debs") else []
        layers += self.wheel_layers
        layers += self._toolkit_layers
        layers += self.compiled_layers
        layers += [Layer("ldconfig")] if self.library_layers else []
        layers += [Layer("replaces")] if self.replacing else []
        layers += [Layer("workdir")] if self.has_workdir else []
        for part in (Part.PYTHON, Part.PATCHED):
            layers += [Layer(build.stage.with_part(part)) for build in builds if build.folders]
        changed_packages = (*self.patched_wheels("run"), *self.overlays)
        layers += [Layer(package.stage) for package in changed_packages]
        layers += [Layer("files")] if self.lock.files else []
        return [Layer("composition"), *layers] if layers else []

    @property
    def checked_layers(self) -> list[Layer]:
        """The layers that the stage `composition` checks. `ldconfig` is made from their result."""
        layers = [layer for layer in self.layers if layer.stage not in ("composition", "ldconfig")]
        return [Layer("deletions.list"), *layers] if self.deletes else layers

    def is_sealed(self, layer: Layer) -> bool:
        """Return whether a layer's stage is sure to be sealed, and so to have a listing.

        A template of the workspace may not seal its stages.
        """
        custom = (b for b in self.builds if not self.recipe.has_standard_template(b.settings))
        return all(StageName(layer.stage).owner != build.stage for build in custom)

    @property
    def _by_stability(self) -> list[SourceBuild]:
        """The builds in the order of their layers, which is the reverse of the release's.

        But a source whose files must win over another's comes after it.
        """
        order = list(self.recipe.release.builds)

        def rank(build: SourceBuild) -> tuple[int, bool, int]:
            package = self.lock.sources[build.name].package
            preference = self._preference(package.name) if package else 0
            return preference, bool(build.settings.overwrites), -order.index(build.name)

        return sorted(self.builds, key=rank)

    def _preference(self, project: str) -> int:
        """Return a package's rank: highest for the first in `python.prefer`, 0 if not listed."""
        prefer = self.recipe.release.python.prefer if self.recipe.release.python else ()
        return len(prefer) - prefer.index(project) if project in prefer else 0

    @cached_property
    def wheels_set_apart(self) -> list[str]:
        """The layers of the wheels that are installed for the image alone, but for the last."""
        pins = in_group(self.lock.wheels, "run")
        rest = {n: pin for n, pin in pins.items() if not (pin.is_sdist or n in self._shared_wheels)}
        return set_apart(rest)

    @cached_property
    def shared_set_apart(self) -> list[str]:
        """The same for the wheels that the image and the toolchain share."""
        return set_apart(self._shared_wheels)

    @property
    def wheel_layers(self) -> list[Layer]:
        def of(stage: str, groups: list[str], last: str) -> list[Layer]:
            folders = [f"/layers/{number}" for number, _ in enumerate(groups, 1)]
            return [Layer(stage, folder) for folder in (*folders, last)]

        shared = (
            of("python.shared", self.shared_set_apart, "/layers/rest")
            if self._shared_wheels
            else []
        )
        return shared + of("python.run", self.wheels_set_apart, "/out") if self.lock.python else []

    @property
    def _toolkit_layers(self) -> list[Layer]:
        return [Layer("cuda")] if self.recipe.release.toolchain.cuda else []

    @property
    def with_shared_packages(self) -> str:
        """The last stage that the image and the toolchain have in common."""
        if self._toolkit_layers:
            return "cuda"
        return "python.shared" if self._shared_wheels else "apt.run"

    @property
    def compiled_layers(self) -> list[Layer]:
        """The layers of the run-time source distributions, and then of the sources' compiles."""
        sdists = sorted(self.sdists, key=lambda sdist: self._preference(str(sdist.stage.sdist)))
        layers = [Layer(sdist.stage, "/out") for sdist in sdists if "run" in sdist.groups]
        return layers + [Layer(build.native_stage) for build in self._by_stability]

    @property
    def library_layers(self) -> list[Layer]:
        """The layers that the dynamic loader's cache is made from."""
        has_library = any(map(_LOADER_FILE.search, self.lock.files))
        pins = sorted(self.lock.overlay.items())
        overlays = [
            Layer(overlay.stage)
            for overlay, (name, pin) in zip(self.overlays, pins, strict=True)
            if name == OTHER_FILES and any(_LOADER_FILE.search(f"/{p}") for p in pin.changed)
        ]
        return (
            self._toolkit_layers
            + self.compiled_layers
            + overlays
            + ([Layer("files")] if has_library else [])
        )

    @property
    def changing_layers(self) -> list[Layer]:
        """The top layers, which are the only ones that an edit of Python files can change."""
        changed_packages = (*self.patched_wheels(), *self.overlays)
        stages = {"files", *(package.stage for package in changed_packages)}
        return [
            layer
            for layer in self.layers
            if layer.stage in stages or StageName(layer.stage).part in (Part.PYTHON, Part.PATCHED)
        ]
