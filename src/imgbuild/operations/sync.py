"""Sends a release, its candidate or any other image to nodes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from imgbuild.core import events, process
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, Error, MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image, full_name
from imgbuild.fleet import history
from imgbuild.fleet.distribute import NodeState, distribute, saved_layers
from imgbuild.fleet.node import AT_ONCE, nodes
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.flow import Request, gate_image
from imgbuild.gating.suite import SETTINGS_GATE, Suite
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import tags
from imgbuild.inputs.resolver import resolve
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.task import Task
from imgbuild.store.store import Store

_WORTH_A_SHORT_CUT = 1 << 30


def sync(task: Task, names: Sequence[str], *, verify: bool) -> tuple[Image, list[NodeState]]:
    store = task.store
    tag = task.recipe.tag
    with task.writing_tags():
        image = task.engine.image(tag)
        if not image or not tags.has_passed(image, tag):
            what = "was tagged without passing the gates" if image else "does not exist"
            raise task.not_built(f"{tag} {what}")
        _require_passed(task, image, verify=verify)
        rendering = _rendering(task, image)
        if rendering and (changes := changes_since(image, rendering)):
            subjects = some([change.subject for change in changes])
            events.warn(
                Warn.OLDER_IMAGE,
                f"{tag} is not what the release would build now; what differs: {subjects}",
            )
        built = tags.up_to(store, tag, image)
        tags.record(store, tag, built)
        record = partial(history.add, store, tag, names, built[-1])
        return image, _send(task, image, tag, rendering, names, record, verify=verify)


def sync_candidate(
    task: Task, names: Sequence[str], *, verify: bool
) -> tuple[Image, list[NodeState]]:
    with task.writing_tags():
        if not (image := task.engine.image(task.candidate)):
            raise task.not_built(f"there is no {task.candidate}")
        rendering = _rendering(task, image)
        return image, _send(task, image, task.candidate, rendering, names, None, verify=verify)


def sync_image(
    engine: Engine, store: Store, reference: str, names: Sequence[str]
) -> tuple[str, Image, list[NodeState]]:
    """Send any image under its own tag. No gate is checked, so a release's tag is refused."""
    tag = reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"
    if (
        "@" in tag
        or not (image := engine.image(tag))
        or full_name(tag) not in map(full_name, image.tags)
    ):
        raise BadInput(f"'{reference}' is not a release or an image tag of {engine}")
    if tags.is_release_tag(image, tag):
        message = f"{tag} is a tag of the release {image.release}"
        raise BadInput(message, f"In its workspace, run: imgbuild sync {image.release} --to HOST")
    with store.in_use(), store.scratch() as scratch:
        return (
            tag,
            image,
            distribute(image, tag, nodes(names), store, saved_layers(engine, image, scratch)),
        )


def _require_passed(task: Task, image: Image, *, verify: bool) -> None:
    """Raise if a gate has failed since the image was tagged, or the release has a new one."""
    lock = task.recipe.read_lock()
    is_current = bool(lock and lock.sha256 == image.labels.get(LOCK_LABEL))
    gates = task.recipe.gates_for(lock=lock)
    gates = {name: gate for name, gate in gates.items() if not (verify and gate.gpu)}
    verdicts = Verdicts.of(task.recipe, task.store, image.identity)
    tagged_here = {one.identity for one in tags.history(task.store, task.recipe.tag)}
    if is_current and gates and not (verdicts.exist() or image.identity in tagged_here):
        objections = ["it was gated with another store, perhaps by other gates"]
    else:
        objections = list(verdicts.objections(gates, is_current=is_current))
    if objections:
        name = task.recipe.name
        advice = f"Fix that and build again, or run the gates afresh with: imgbuild verify {name}"
        raise CheckFailed(f"{task.recipe.tag} is not sent: {'; '.join(objections)}", advice)


def _rendering(task: Task, image: Image) -> Rendering | None:
    """Return what the release would build now, or None if the image or the lock is outdated."""
    lock = task.recipe.read_lock()
    if not lock or lock.sha256 != image.labels.get(LOCK_LABEL):
        events.warn(
            Warn.OLDER_IMAGE, f"{task.recipe.tag} was not built from the release's present lock"
        )
        return None
    resolved = resolve(replace(task, offline=True).origins, lock)
    if not (resolved.is_valid and resolved.lock == lock):
        events.warn(
            Warn.OLDER_IMAGE,
            f"{task.recipe.name} no longer matches its lock; see 'imgbuild check --locked'",
        )
        return None
    return task.render(resolved)


def _send(
    task: Task,
    image: Image,
    tag: str,
    rendering: Rendering | None,
    names: Sequence[str],
    record: Callable[[], None] | None,
    *,
    verify: bool,
) -> list[NodeState]:
    with task.store.scratch() as scratch:
        pack = partial(_pack, task, image, rendering, scratch)
        approve = _gates_on_nodes(task, image) if verify else None
        states = distribute(image, tag, nodes(names), task.store, pack, approve, record)

    def warmed(state: NodeState) -> NodeState:
        assert state.image
        return replace(
            state,
            warm=install_cache(task.recipe, task.store, state.name, state.engine, state.image),
        )

    return process.parallel(warmed, states, AT_ONCE)


def _pack(
    task: Task, image: Image, rendering: Rendering | None, scratch: Path, skip: int
) -> ImageArchive:
    with events.step("pack the layers"):
        large = image.size > _WORTH_A_SHORT_CUT
        if rendering and large and rendering.key == image.labels.get(KEY_LABEL):
            base = replace(task, offline=True).origins.base(rendering.plan.lock.base)
            stored = stored_artifacts(task.store, rendering)
            buildkit = BuildKit(rendering, Builder(task.engine), base, scratch, stored)
            if archive := _from_build_cache(task, buildkit, image, skip):
                return archive
        return ImageArchive.save(task.engine, image, scratch / "layers", image.layers[skip:])


def _from_build_cache(
    task: Task, buildkit: BuildKit, image: Image, skip: int
) -> ImageArchive | None:
    """Return the image's top layers from BuildKit's cache, or None if it no longer has them.

    This is quicker than `docker save`, which writes out every layer, however few are wanted. The
    diff IDs show whether the cached layers are the image's.
    """
    if len(image.layers) - skip > len(buildkit.plan.changing_layers) + 1:
        return None
    tag = task.scratch_tag("top")
    with suppress(Error):
        top = buildkit.build_image(tag, ["--target=changing-layers"], cached=lambda _: True)
        saved = ImageArchive.save(task.engine, top, buildkit.scratch / "top", image.layers[skip:])
        archive = ImageArchive.from_top_layers(image, saved)
        task.engine.untag(tag)
        return archive if all(blob.path for blob in archive.layers[skip:]) else None
    return None


def _gates_on_nodes(task: Task, image: Image) -> Callable[[Engine, Image], None]:
    """Return a function that runs the GPU's gates on a node, and raises if one does not pass.

    The other gates need not run there, since the image's identity proves its content.
    """
    lock = embedded_lock(task.engine, image) or task.recipe.require_lock()
    suite = Suite.of(task.recipe, lock, image)
    # The nodes share these, so a pass on one node cannot end a failure on another.
    verdicts = Verdicts.of(task.recipe, task.store, image.identity, suite.payload)
    on_gpu = [name for name, gate in suite.gates.items() if gate.settings.gpu]
    request = Request(only=on_gpu or [SETTINGS_GATE], on_node=True)

    def approve(node: Engine, copy: Image) -> None:
        receipt = gate_image(replace(suite, image=copy), verdicts, node, task.store, request)
        blocking = [result for result in receipt.gates if result.blocking]
        if blocking:
            lacks_resource = receipt.exit_code == MissingResource.exit_code
            lines = (f"gate {one.gate}: {one.state}: {one.detail}" for one in blocking)
            raise (MissingResource if lacks_resource else CheckFailed)("\n".join(lines))

    return approve
