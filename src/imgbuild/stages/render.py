"""A plan as a Dockerfile, the small files that it mounts, and the keys that follow from them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from imgbuild.engine.image import KEY_LABEL, SETTINGS_LABEL
from imgbuild.errors import BadInput
from imgbuild.recipe.load import read
from imgbuild.recipe.workspace import Workspace
from imgbuild.stages import artifacts, keys, settings, templates
from imgbuild.stages.dockerfile import Stage, read_stages
from imgbuild.stages.generated import generated, made_later
from imgbuild.stages.plan import Plan
from imgbuild.stages.source_build import SourceBuild
from imgbuild.store.files import Store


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
    compiling: frozenset[str]
    """The stages that compile."""
    unpinned: list[str]
    """Images that its templates name, and that neither the lock nor the key holds."""
    replaceable: frozenset[str]
    """The compiling stages that an artifact can stand in for."""

    @property
    def compile_stages(self) -> dict[str, str]:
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
    _check_stages(plan, stages)
    made = {name: text.encode() for name, text in generated(plan)}
    mounted = dict(_mounted(recipe.workspace, stages, made.keys() | made_later(plan)))
    files = made | mounted

    described = settings.describe(recipe, loaded | mounted)
    dockerfile += f"\nLABEL {SETTINGS_LABEL}={settings.label(described)}\n"
    key = keys.build_key(files | {"Dockerfile": dockerfile.encode()})
    dockerfile += f"LABEL {KEY_LABEL}={key}\n"
    unpinned = _unpinned(stages)
    replaceable = artifacts.replaceable(stages, () if unpinned else plan.compile_stages.values())
    return Rendering(
        plan,
        files | {"Dockerfile": dockerfile.encode()},
        read=frozenset(loaded | mounted),
        settings=described,
        key=key,
        stage_keys=keys.stage_keys(stages, files, _inputs(plan)),
        compiling=frozenset(stage.name for stage in stages if stage.compiles),
        unpinned=unpinned,
        replaceable=replaceable,
    )


def render_shares(plan: Plan, builds: Iterable[SourceBuild]) -> tuple[str, dict[str, bytes]]:
    """The stages that a worker adds to the Dockerfile, and the scripts that they mount."""
    workspace = plan.recipe.workspace
    values = {"plan": plan, "release": plan.recipe.release, "lock": plan.lock}
    text, _ = templates.fill(workspace, "build/share.j2", None, builds=list(builds), **values)
    paths = {path for stage in read_stages(text) for path in stage.files}
    return text, {path: read(workspace, path).encode() for path in paths if workspace.find(path)}


def _check_stages(plan: Plan, stages: list[Stage]) -> None:
    """Docker would take the name of a missing stage for an image, and try to pull it."""
    names = {stage.name for stage in stages}
    for build in plan.builds:
        parts = ("native", "python", "patched") if build.folders else ("native",)
        if missing := [part for part in parts if f"{build.stage}.{part}" not in names]:
            message = f"{build.settings.template} has no stage {build.stage}.{missing[0]}"
            raise BadInput(message, "See 'Adding a builder' in docs/building.md.")
    used = {name for stage in stages for name in stage.uses}
    for key, needed in plan.stages_of_keys.items():
        if not {*needed} <= names & used:
            message = f"'{key}' would have no effect with the templates of this workspace"
            advice = "Remove your copies of built-in templates, or copy the present ones again."
            raise BadInput(message, advice)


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


def _unpinned(stages: list[Stage]) -> list[str]:
    """The images that a template names by a tag, which may come to mean another."""
    used = {name for stage in stages if stage.name != "base" for name in stage.uses}
    images = used - {stage.name for stage in stages} - {"scratch"}
    return sorted(name for name in images if "@sha256:" not in name and not name.isdecimal())


def _inputs(plan: Plan) -> dict[str, object]:
    inputs: dict[str, object] = {"base": (plan.lock.base.key, plan.lock.platform)}
    for files in plan.stored:
        inputs[files.stage] = sorted((pin.sha256, pin.file) for pin in files.pins.values())
    return inputs | {tree.stage: tree.tree for clone in plan.clones for tree in clone.trees}
