"""One source's build, as its builder's template sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from imgbuild.dockerfile import rust
from imgbuild.dockerfile.inputs import Files
from imgbuild.inputs.layout import Layout
from imgbuild.recipe.lock import CARGO, GIT_CRATES, DownloadPin, SourcePin
from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Build, Dep
from imgbuild.recipe.stage_name import Part, StageName, slug

# The native stage of a source with hidden files sees this in place of the commit. See split.py.
COMMIT_PLACEHOLDER = "b91e7d4f" * 5


class Layer(NamedTuple):
    """A layer of the image: the files in one folder of a stage."""

    stage: str
    folder: str = "/made/out"


@dataclass(frozen=True)
class SourceBuild:
    """The values for a builder's template, which must seal /out in the stage STAGE.native."""

    name: str
    stage: StageName
    settings: Build
    pin: SourcePin
    layout: Layout
    env: dict[str, str]
    """The release's variables, and those that tell the build where its dependencies are."""
    deps: dict[str, str]
    """The input stage of each dependency."""
    version: str
    folders: tuple[str, ...]
    """The folders of its Python packages, if files are hidden. See build/split.j2."""
    hidden: bool
    """Whether the native stage gets placeholders for some of its files."""
    native_version: str
    """The version that the native stage sees."""
    needs: tuple[Layer, ...] = ()
    """The layers of the sources that are installed for this build."""
    is_needed: bool = False
    """Whether another source's build needs this one."""
    downloads: Files | None = None
    predictions: Mapping[str, str] = field(default_factory=dict)
    """The files that tell the compile which pins and downloads to check, by name."""
    published: Files | None = None
    """The input stage of the wheel whose libraries it may take."""
    assembler: Files | None = None
    """The input stage of the programs that assemble that wheel's PTX."""
    reference: "SourceBuild | None" = None
    """The build of that wheel's commit, if the two have to be compared."""

    @property
    def native_stage(self) -> StageName:
        return self.stage.with_part(Part.NATIVE)

    @property
    def description(self) -> str:
        """The file of the context that describes the source to the wheel builder's scripts."""
        return f"inputs/{self.stage}.json"

    @property
    def native_description(self) -> str:
        return f"inputs/{self.stage}.native.json" if self.hidden else self.description

    @property
    def arch_rule(self) -> str:
        """The file of the context that tells the dry run which CUDA code the gates accept."""
        return f"inputs/{self.stage}.arch-rule"

    @property
    def wheel_description(self) -> str:
        """The file of the context that describes the published wheel to the dry run."""
        return f"inputs/{self.stage}.wheel.json"

    @property
    def expects_outputs(self) -> bool:
        return bool(self.settings.outputs or self.settings.expect_extensions)

    def versioned(self, version: str) -> dict[str, str]:
        """Return the variables that pass a version to the build, if the source has a version."""
        return dict.fromkeys(self.settings.version_env, version) if self.version else {}


def source_build(
    release: Release, pin: SourcePin, name: str, layouts: Mapping[str, Layout]
) -> SourceBuild:
    """Return the values for the template that builds the source `name`."""
    build = _build(release, pin, name, layouts, StageName.of_source(name))
    if not (pin.reuse and pin.package and build.layout.reuse):
        return build
    reference = None
    if theirs := build.layout.reuse.reference:
        stage = build.stage.with_part(Part.REFERENCE)
        reference = _build(theirs.release, theirs.pin, name, {name: theirs.layout}, stage)
        # A dependency with the same files is handed over once.
        same = {
            d
            for d in pin.deps.keys() & theirs.pin.deps
            if pin.deps[d].result == theirs.pin.deps[d].result
        }
        deps = reference.deps | {dep: build.deps[dep] for dep in sorted(same)}
        reference = replace(reference, deps=deps, version=pin.reuse.wheel.version)
    assembler = Files(f"{build.stage}.assembler", pin.reuse.assembler)
    return replace(
        build,
        published=Files(f"{build.stage}.published", {pin.package.name: pin.reuse.wheel}),
        assembler=assembler if assembler.pins else None,
        reference=reference,
    )


def _build(
    release: Release, pin: SourcePin, name: str, layouts: Mapping[str, Layout], stage: StageName
) -> SourceBuild:
    settings = release.builds[name]
    release_env = release.build_environment(name)
    env = rust.environment(release_env) if settings.rust else release_env
    for dep_name in sorted(dep for dep in pin.deps if not dep.startswith(GIT_CRATES)):
        dep = release.sources[name].deps.get(dep_name, Dep())
        folder = f"/deps/{dep_name}/{dep.subdir or ''}".rstrip("/")
        if dep.env:
            env[dep.env] = folder
        else:
            option = f"-DFETCHCONTENT_SOURCE_DIR_{dep_name.upper()}={folder}"
            env["CMAKE_ARGS"] = f"{env.get('CMAKE_ARGS', '$CMAKE_ARGS')} {option}".strip()
    layout = layouts[name]
    version = (pin.package and pin.package.version) or ""
    masked = version.replace(pin.commit[:8], COMMIT_PLACEHOLDER[:8])
    downloads = Files(stage.with_part(Part.DOWNLOADS), _by_stage_path(name, pin.placed))
    return SourceBuild(
        name=name,
        stage=stage,
        settings=settings.model_copy(update={"outputs": settings.expected(pin.deps)}),
        pin=pin,
        layout=layout,
        env=env,
        deps={dep: f"{stage}.dep.{slug(dep)}" for dep in sorted(pin.deps)},
        version=version,
        folders=layout.folders if layout.parts else (),
        hidden=bool(layout.hidden),
        native_version=masked if layout.hidden else version,
        needs=tuple(
            layer
            for other in release.needed_by(name)
            for layer in _layers_of(other, layouts[other])
        ),
        predictions=layout.predictions,
        is_needed=name in release.needed_by(*release.builds),
        downloads=downloads if pin.placed else None,
    )


def _layers_of(name: str, layout: Layout) -> list[Layer]:
    stage = StageName.of_source(name)
    return [Layer(stage.with_part(part)) for part in (Part.NATIVE, *layout.parts)]


def _by_stage_path(source: str, pins: Mapping[str, DownloadPin]) -> dict[str, DownloadPin]:
    """Return a source's downloads by their absolute paths in its stages."""

    def place(name: str) -> str:
        if name.startswith(CARGO):
            return f"{rust.HOME}/packed/{name.removeprefix(CARGO)}"
        return f"/src/{source}/{name}"

    return {place(name): pin for name, pin in pins.items()}
