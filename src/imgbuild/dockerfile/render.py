"""Renders a plan: its Dockerfile, the small files that it mounts, and its cache keys."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from imgbuild import __version__
from imgbuild.core.errors import BadInput
from imgbuild.dockerfile import artifacts, keys, settings, templates
from imgbuild.dockerfile.completeness import check_stages, image_stages
from imgbuild.dockerfile.depth import check_depth
from imgbuild.dockerfile.generated import CUDA_READERS, generated_files, standalone_paths
from imgbuild.dockerfile.labels import JIT_KEY
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import SourceBuild
from imgbuild.dockerfile.syntax import Stage, read_stages, without_network
from imgbuild.engine.image import KEY_LABEL, SETTINGS_LABEL, VERSION_LABEL
from imgbuild.recipe.jit_key import jit_key
from imgbuild.recipe.load import read
from imgbuild.recipe.stage_name import StageName
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Rendering:
    """A rendered Dockerfile and its context: all that a build reads from the workspace."""

    plan: Plan
    files: Mapping[str, bytes]
    """The files of the context by name, without those that only `imgbuild render` writes."""
    read: frozenset[str]
    """The names of the templates and scripts that went into it."""
    settings: Mapping[str, str]
    """The settings that decide the image besides its lock, for people to compare."""
    key: str
    """The build key, which is a digest of the whole context."""
    stage_keys: Mapping[str, str]
    with_compiler_cache: frozenset[str]
    """The stages that mount the compiler cache."""
    replaceable: frozenset[str]
    """The compiling stages that an artifact can stand in for."""

    @property
    def compile_stages(self) -> dict[str, StageName]:
        return self.plan.compile_stages

    @property
    def compile_keys(self) -> dict[str, str]:
        """The stage key of each source's or source distribution's compile."""
        return {name: self.stage_keys[stage] for name, stage in self.compile_stages.items()}

    @property
    def artifact_keys(self) -> dict[str, str]:
        """The `compile_keys` of the compiles that an artifact can stand in for."""
        stages = self.compile_stages
        return {n: key for n, key in self.compile_keys.items() if stages[n] in self.replaceable}

    def to_compile(self, with_artifacts: Collection[str]) -> list[str]:
        """Return the sources that a build compiles, given those that have an artifact."""
        return [source for source in self.compile_stages if source not in with_artifacts]


def render(plan: Plan, store: Store | None = None) -> Rendering:
    """Render a plan, and check any templates of the workspace. A store caches the templates."""
    recipe = plan.recipe
    values = {"plan": plan, "release": recipe.release, "lock": plan.lock}
    dockerfile, loaded = templates.fill(recipe.workspace, recipe.template, store, **values)
    stages = read_stages(dockerfile)
    inputs = _input_contents(plan)
    if own_templates := [name for name in loaded if not recipe.workspace.is_built_in(name)]:
        builder_templates = {build.settings.template for build in plan.builds} & {*own_templates}
        standard = templates.fill_standard(recipe.workspace, builder_templates, store, **values)
        check_stages(plan, stages, read_stages(standard), inputs, own_templates)
        # Take the network from the template's commands, since no lock pins what they download.
        offline = image_stages(stages, inputs).difference(inputs)
        dockerfile = without_network(dockerfile, offline)
        stages = read_stages(dockerfile)
    check_depth(plan, stages[-1])
    generated = {name: text.encode() for name, text in generated_files(plan)}
    provided = generated.keys() | standalone_paths(plan) | {CUDA_READERS}
    mounted = dict(_read_mounted(recipe.workspace, stages, provided))
    files = generated | mounted

    facts = settings.describe(recipe, loaded | mounted)
    dockerfile += f"\nLABEL {SETTINGS_LABEL}={settings.label(facts)}\n"
    # Set this even with no `jit.caches`, or the image could inherit the JIT key of its base.
    own_files = settings.own_files(recipe, loaded | mounted)
    dockerfile += f"LABEL {JIT_KEY}={jit_key(recipe.release, plan.lock, own_files)}\n"
    key = keys.build_key(files | {"Dockerfile": dockerfile.encode()})
    dockerfile += f"LABEL {KEY_LABEL}={key}\n"
    # After the key, so that an upgrade which renders the same build keeps the image.
    dockerfile += f"LABEL {VERSION_LABEL}={__version__}\n"
    replaceable = artifacts.replaceable_stages(stages, plan.compile_stages.values())
    return Rendering(
        plan,
        files | {"Dockerfile": dockerfile.encode()},
        read=frozenset(loaded | mounted),
        settings=facts,
        key=key,
        stage_keys=keys.stage_keys(stages, files, inputs),
        with_compiler_cache=frozenset(s.name for s in stages if s.mounts_compiler_cache),
        replaceable=replaceable,
    )


def render_shares(plan: Plan, builds: Iterable[SourceBuild]) -> tuple[str, dict[str, bytes]]:
    """Return the stages that a worker adds to the Dockerfile, and the scripts that they mount."""
    workspace = plan.recipe.workspace
    values = {"plan": plan, "release": plan.recipe.release, "lock": plan.lock}
    text, _ = templates.fill(workspace, "build/share.j2", None, builds=list(builds), **values)
    paths = {path for stage in read_stages(text) for path in stage.files}
    return text, {path: read(workspace, path).encode() for path in paths if workspace.find(path)}


def _read_mounted(
    workspace: Workspace, stages: list[Stage], provided: set[str]
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file that stages mount or copy, unless `provided`."""
    paths = {path for stage in stages for path in stage.files} - provided - {"."}
    copied = {path for stage in stages for path in stage.copies}
    for path in sorted(paths):
        places = (workspace.root / path).rglob("*")
        if link := next((p for p in places if p.is_symlink() and not p.is_file()), None):
            message = f"{link} is a link to a folder or to nothing, which a build cannot be given"
            raise BadInput(message, "Put the files themselves there.")
        for name in workspace.files_below(path) or [path]:
            if path in copied and workspace.path(name).stat().st_mode & 0o100:
                message = f"{name} is executable, and a COPY of it would not be"
                raise BadInput(message, "Give that COPY a mode, as in --chmod=755.")
            yield name, read(workspace, name).encode()


def _input_contents(plan: Plan) -> dict[str, object]:
    """Map each input stage to a value that identifies its content."""
    inputs: dict[str, object] = {"base": (plan.lock.base.key, plan.lock.platform)}
    for files in plan.stored:
        inputs[files.stage] = sorted((pin.sha256, pin.file) for pin in files.pins.values())
    return inputs | {tree.stage: tree.tree for clone in plan.clones for tree in clone.trees}
