"""Refuses workspace templates that would leave out part of a release, or add unpinned content.

There is no list of the stages that a release needs. The built-in templates are rendered too, and
their stages are the required ones.
"""

from collections.abc import Collection, Iterable, Sequence

from imgbuild.core.display import some
from imgbuild.core.errors import BadInput
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.source_build import SourceBuild
from imgbuild.dockerfile.syntax import Stage, mount_options, parts
from imgbuild.recipe.stage_name import Part
from imgbuild.recipe.workspace import Workspace, private_scripts

_SEE_BUILDERS = "See 'Adding a builder' in docs/reference/builders.md."
_UPDATE_COPIES = "Remove your copies of built-in templates, or copy the present ones again."
# The built-in templates define these for a source's builder only if the release needs them.
_PARTS = (Part.NATIVE, Part.PYTHON, Part.PATCHED, Part.DOWNLOADS, Part.NEEDS, Part.TOOLCHAIN)


def check_stages(
    plan: Plan,
    stages: Sequence[Stage],
    standard: Sequence[Stage],
    inputs: Collection[str],
    own_templates: Iterable[str],
) -> None:
    """Raise if the stages from the workspace's templates are incomplete or unsafe.

    `standard` are the stages that the built-in templates give for the same plan. A template may
    fetch the `inputs` in any way, since their hashes are checked.
    """
    defined = {stage.name for stage in stages}
    in_image = image_stages(stages, inputs)
    for build in plan.builds:
        _check_builder(build, stages)

    # Besides the image, imgbuild builds some stages by name. No other stage uses those.
    used = {name for stage in standard for name in stage.uses}
    targets = [stage.name for stage in standard[1:] if stage.name not in used]
    standard_names = {stage.name for stage in standard}
    needed = _reachable(standard, targets, inputs) & standard_names
    needed_in_image = image_stages(standard, inputs) & standard_names
    needed_in_image |= {b.stage.with_part(part) for b in plan.builds for part in _PARTS} & defined
    missing = (needed - defined) | (needed_in_image - in_image)
    if missing := missing - {standard[-1].name}:
        message = (
            f"with the workspace's {some(sorted(own_templates))}, the image would be built without"
            f" these stages: {some(sorted(missing))}"
        )
        raise BadInput(message, f"{_UPDATE_COPIES} {_SEE_BUILDERS}")
    _check_images(stages)
    _check_own_layers(stages[-1], standard[-1])
    for stage in stages:
        for instruction in stage.instructions:
            _check_mounts(plan.recipe.workspace, instruction)


def image_stages(stages: Sequence[Stage], inputs: Collection[str]) -> set[str]:
    """Return the stages that the image is built from, without those that only serve the inputs."""
    return _reachable(stages, [stages[-1].name], inputs)


def _reachable(
    stages: Sequence[Stage], targets: Iterable[str], inputs: Collection[str]
) -> set[str]:
    """Return the targets and all that they are built from, down to the inputs."""
    uses = {stage.name: stage.uses for stage in stages if stage.name not in inputs}
    # A stage can also be named by its number.
    uses |= {
        str(number): {stage.name}
        for number, stage in enumerate(stages[1:])
        if not stage.name.isdecimal()
    }
    reached = list(targets)
    for name in reached:  # The list grows during the loop.
        reached += uses.get(name, set()).difference(reached)
    return set(reached)


def _check_builder(build: SourceBuild, stages: Sequence[Stage]) -> None:
    """Raise if the template of a source's builder lacks a stage or script that it needs."""
    template = build.settings.template
    native = next((stage for stage in stages if stage.name == build.native_stage), None)
    if not native:
        raise BadInput(f"{template} has no stage {build.native_stage}", _SEE_BUILDERS)
    if build.hidden and private_scripts()["build/split.py"] not in native.files:
        message = (
            f"{template} would build {build.name} with placeholders for its 'not_native' files"
        )
        raise BadInput(message, "Include build/wheel.j2 in it, or set 'build.not_native' to [].")
    if build.published and private_scripts()["build/take.py"] not in native.files:
        message = f"{template} would not take the libraries of {build.name} from its wheel"
        raise BadInput(message, f"Remove 'build.reuse'. Or: {_UPDATE_COPIES}")
    script = private_scripts()["build/predictions.sh"]
    if build.predictions and not any(script in stage.files for stage in stages):
        message = f"{template} would not check the pins and downloads of {build.name}"
        raise BadInput(message, f"Start its stage with m.unpack_native. {_UPDATE_COPIES}")


def _check_images(stages: Sequence[Stage]) -> None:
    """Raise if a stage uses an image without a digest.

    Docker takes any name that is not a stage's for an image, and a tag can move.
    """
    defined = {stage.name for stage in stages} | {"scratch"}
    used = {name for stage in stages if stage.name != "base" for name in stage.uses} - defined
    if tags := sorted(name for name in used if "@sha256:" not in name and not name.isdecimal()):
        message = f"a template uses {some(tags)}, which is neither a stage nor a pinned image"
        raise BadInput(message, "Name an image with its digest, as in NAME@sha256:DIGEST.")


def _check_own_layers(image: Stage, standard: Stage) -> None:
    """Raise if a template adds a layer with --link to the image.

    The stage `composition` does not check a template's own layers. Docker checks a plain COPY
    against the files below it, but with --link the layer's folders replace links such as
    /usr/local/cuda.
    """
    for instruction in image.instructions:
        flags = dict(parts(instruction)[1])
        if flags.get("link", "false") != "false" and instruction not in standard.instructions:
            message = f"a template adds a layer that may replace links of the base: {instruction}"
            raise BadInput(message, "Remove --link from it, or use 'files'.")


def _check_mounts(workspace: Workspace, instruction: str) -> None:
    """Raise if a mount uses a private script's former path, or covers one of our scripts."""
    mounts = (mount_options(value) for flag, value in parts(instruction)[1] if flag == "mount")
    files = [
        (m["source"], m.get("target", "")) for m in mounts if "source" in m and "from" not in m
    ]
    our_targets = {target for source, target in files if workspace.is_built_in(source)}
    for source, target in files:
        is_users_own = workspace.find(source) and not target.startswith("/imgbuild/")
        if source in private_scripts() and not is_users_own:
            message = f"a template mounts {source}, the former path of a private script"
            raise BadInput(message, f"Mount it with m.scripts(NAME). {_UPDATE_COPIES}")
        if target in our_targets and not workspace.is_built_in(source):
            message = f"a template mounts {source} over imgbuild's {target}"
            raise BadInput(message, "Rename your file.")
