"""A plan as a Dockerfile, the small files that it mounts, and the keys that follow from them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from imgbuild.core.errors import BadInput
from imgbuild.dockerfile import artifacts, keys, settings, templates
from imgbuild.dockerfile.completeness import check_stages, image_stages
from imgbuild.dockerfile.depth import check_depth
from imgbuild.dockerfile.generated import generated, made_later
from imgbuild.dockerfile.labels import JIT_KEY
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import SourceBuild
from imgbuild.dockerfile.syntax import Stage, read_stages, without_network
from imgbuild.engine.image import KEY_LABEL, SETTINGS_LABEL
from imgbuild.recipe.jit_key import jit_key
from imgbuild.recipe.load import read
from imgbuild.recipe.stage_name import StageName
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Rendering:
    """Everything that a build reads from the workspace, read once."""

    plan: Plan
    files: Mapping[str, bytes]
    """The context by name, less what only a fetch stage for a tree reads."""
    read: frozenset[str]
    """The names of the templates and scripts that went into it."""
    settings: Mapping[str, str]
    """What decides the image besides its lock, for people to compare."""
    key: str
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
        return {name: self.stage_keys[stage] for name, stage in self.compile_stages.items()}

    @property
    def artifact_keys(self) -> dict[str, str]:
        stages = self.compile_stages
        return {n: key for n, key in self.compile_keys.items() if stages[n] in self.replaceable}


def render(plan: Plan, store: Store | None = None) -> Rendering:
    recipe = plan.recipe
    values = {"plan": plan, "release": recipe.release, "lock": plan.lock}
    dockerfile, loaded = templates.fill(recipe.workspace, recipe.template, store, **values)
    stages = read_stages(dockerfile)
    if own := [name for name in loaded if not recipe.workspace.is_built_in(name)]:
        builders = {build.settings.template for build in plan.builds}.intersection(own)
        standard = templates.fill_standard(recipe.workspace, builders, store, **values)
        check_stages(plan, stages, read_stages(standard), _inputs(plan), own)
        # What a command downloads is in no lock.
        offline = image_stages(stages, _inputs(plan)).difference(_inputs(plan))
        dockerfile = without_network(dockerfile, offline)
        stages = read_stages(dockerfile)
    check_depth(plan, stages[-1])
    made = {name: text.encode() for name, text in generated(plan)}
    mounted = dict(_mounted(recipe.workspace, stages, made.keys() | made_later(plan)))
    files = made | mounted

    described = settings.describe(recipe, loaded | mounted)
    dockerfile += f"\nLABEL {SETTINGS_LABEL}={settings.label(described)}\n"
    # Also with no `jit.caches`, or the image would inherit the key of a base that imgbuild built.
    own_files = settings.own_files(recipe, loaded | mounted)
    dockerfile += f"LABEL {JIT_KEY}={jit_key(recipe.release, plan.lock, own_files)}\n"
    key = keys.build_key(files | {"Dockerfile": dockerfile.encode()})
    dockerfile += f"LABEL {KEY_LABEL}={key}\n"
    replaceable = artifacts.replaceable(stages, plan.compile_stages.values())
    return Rendering(
        plan,
        files | {"Dockerfile": dockerfile.encode()},
        read=frozenset(loaded | mounted),
        settings=described,
        key=key,
        stage_keys=keys.stage_keys(stages, files, _inputs(plan)),
        with_compiler_cache=frozenset(one.name for one in stages if one.mounts_compiler_cache),
        replaceable=replaceable,
    )


def render_shares(plan: Plan, builds: Iterable[SourceBuild]) -> tuple[str, dict[str, bytes]]:
    """The stages that a worker adds to the Dockerfile, and the scripts that they mount."""
    workspace = plan.recipe.workspace
    values = {"plan": plan, "release": plan.recipe.release, "lock": plan.lock}
    text, _ = templates.fill(workspace, "build/share.j2", None, builds=list(builds), **values)
    paths = {path for stage in read_stages(text) for path in stage.files}
    return text, {path: read(workspace, path).encode() for path in paths if workspace.find(path)}


def _mounted(
    workspace: Workspace, stages: list[Stage], provided: set[str]
) -> Iterator[tuple[str, bytes]]:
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


def _inputs(plan: Plan) -> dict[str, object]:
    inputs: dict[str, object] = {"base": (plan.lock.base.key, plan.lock.platform)}
    for files in plan.stored:
        inputs[files.stage] = sorted((pin.sha256, pin.file) for pin in files.pins.values())
    return inputs | {tree.stage: tree.tree for clone in plan.clones for tree in clone.trees}
