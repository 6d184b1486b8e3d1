"""Sends a release, its candidate or any other image to nodes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from imgbuild.context import Context
from imgbuild.core import events, process
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, Error, MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image, full_name
from imgbuild.fleet import history
from imgbuild.fleet.distribute import NodeState, distribute, saved_layers
from imgbuild.fleet.node import AT_ONCE, nodes
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.runner import GateRunner
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import tags
from imgbuild.image.receipt import FAILURES
from imgbuild.inputs.locking import resolve
from imgbuild.pipeline.artifacts import as_built
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.planning import plan_of
from imgbuild.pipeline.run import Run
from imgbuild.store.files import Store

_WORTH_A_SHORT_CUT = 1 << 30


def sync(context: Context, names: Sequence[str], *, verify: bool) -> tuple[Image, list[NodeState]]:
    store = context.store
    tag = context.recipe.tag
    with context.exclusive():
        image = context.engine.image(tag)
        if not image or not tags.has_passed(image, tag):
            what = "was tagged without passing the gates" if image else "does not exist"
            raise context.not_built(f"{tag} {what}")
        _require_passed(context, image, verify=verify)
        rendering = _rendering(context, image)
        if rendering and (changes := changes_since(image, rendering)):
            subjects = some([change.subject for change in changes])
            events.warn(
                Warn.OLDER_IMAGE,
                f"{tag} is not what the release would build now; what differs: {subjects}",
            )
        built = tags.up_to(store, tag, image)
        tags.record(store, tag, built)
        record = partial(history.add, store, tag, names, built[-1])
        return image, _send(context, image, tag, rendering, names, record, verify=verify)


def sync_candidate(
    context: Context, names: Sequence[str], *, verify: bool
) -> tuple[Image, list[NodeState]]:
    with context.exclusive():
        if not (image := context.engine.image(context.candidate)):
            raise context.not_built(f"there is no {context.candidate}")
        rendering = _rendering(context, image)
        return image, _send(
            context, image, context.candidate, rendering, names, None, verify=verify
        )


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


def _require_passed(context: Context, image: Image, *, verify: bool) -> None:
    """The release may have gained a gate since the image was tagged, or one may have failed."""
    lock = context.read_lock()
    is_current = bool(lock and lock.sha256 == image.labels.get(LOCK_LABEL))
    gates = context.recipe.gates_for(lock=lock)
    gates = {name: gate for name, gate in gates.items() if not (verify and gate.gpu)}
    verdicts = Verdicts.of(context.recipe, context.store, image.identity)
    tagged_here = {one.identity for one in tags.history(context.store, context.recipe.tag)}
    if is_current and gates and not (verdicts.exist() or image.identity in tagged_here):
        found = ["it was gated with another store, perhaps by other gates"]
    else:
        found = list(verdicts.objections(gates, is_current=is_current))
    if found:
        name = context.recipe.name
        advice = f"Fix that and build again, or run the gates afresh with: imgbuild verify {name}"
        raise CheckFailed(f"{context.recipe.tag} is not sent: {'; '.join(found)}", advice)


def _rendering(context: Context, image: Image) -> Rendering | None:
    """What the release would build now, if the image has its lock and the store has its trees."""
    lock = context.read_lock()
    if not lock or lock.sha256 != image.labels.get(LOCK_LABEL):
        events.warn(
            Warn.OLDER_IMAGE, f"{context.recipe.tag} was not built from the release's present lock"
        )
        return None
    resolved = resolve(replace(context, offline=True), lock)
    if not (resolved.is_valid and resolved.lock == lock):
        events.warn(
            Warn.OLDER_IMAGE,
            f"{context.recipe.name} no longer matches its lock; see 'imgbuild check --locked'",
        )
        return None
    return render(plan_of(context.recipe, lock, context.store))


def _send(
    context: Context,
    image: Image,
    tag: str,
    rendering: Rendering | None,
    names: Sequence[str],
    record: Callable[[], None] | None,
    *,
    verify: bool,
) -> list[NodeState]:
    with context.store.scratch() as scratch:
        pack = partial(_pack, context, image, rendering, scratch)
        approve = partial(_approve, context, set()) if verify else None
        states = distribute(image, tag, nodes(names), context.store, pack, approve, record)

    def warmed(state: NodeState) -> NodeState:
        assert state.image
        return replace(state, warm=install_cache(context, state.name, state.engine, state.image))

    return process.parallel(warmed, states, AT_ONCE)


def _pack(
    context: Context, image: Image, rendering: Rendering | None, scratch: Path, skip: int
) -> ImageArchive:
    with events.step("pack the layers"):
        large = image.size > _WORTH_A_SHORT_CUT
        if rendering and large and rendering.key == image.labels.get(KEY_LABEL):
            run = as_built(context, rendering, scratch)
            if archive := _from_build_cache(run, image, skip):
                return archive
        return ImageArchive.save(context.engine, image, scratch / "layers", image.layers[skip:])


def _from_build_cache(run: Run, image: Image, skip: int) -> ImageArchive | None:
    """`docker save` writes out every layer, however few are wanted. The builder can give the top
    ones alone, if it still has them cached; their diff IDs show whether they are the same."""
    if len(image.layers) - skip > len(run.plan.changing_layers) + 1:
        return None
    context = run.context
    tag = context.scratch_tag("top")
    with suppress(Error):
        top = run.build_top_layers(tag)
        saved = ImageArchive.save(context.engine, top, run.scratch / "top", image.layers[skip:])
        archive = ImageArchive.from_top_layers(image, saved)
        context.engine.untag(tag)
        return archive if all(blob.path for blob in archive.layers[skip:]) else None
    return None


def _approve(context: Context, failed: set[str], engine: Engine, image: Image) -> None:
    """Run only the GPU's gates on a node, since the identity already proves the content.

    `failed` collects the gates that fail on any node. They stand against later syncs too, until one
    passes them on all of its nodes.
    """
    lock = embedded_lock(engine, image) or context.require_lock()
    gates = context.recipe.gates_for(lock=lock)
    on_gpu = [name for name, gate in gates.items() if gate.gpu]
    gate_runner = GateRunner(context.recipe, lock, image, engine, context.store)
    receipt = gate_runner.run(reuse=False, only=on_gpu or ["settings"])
    failed |= {r.gate for r in receipt.gates if r.state in FAILURES}
    mended = gate_runner.verdicts.failed() - failed
    news = [r for r in receipt.gates if r.gate in (mended if r.state == "pass" else failed)]
    if news:
        gate_runner.verdicts.note(receipt.model_copy(update={"gates": news}), gates)
    if blocking := [f"gate {r.gate}: {r.state}: {r.detail}" for r in receipt.gates if r.blocking]:
        kind = MissingResource if receipt.exit_code == MissingResource.exit_code else CheckFailed
        raise kind("\n".join(blocking))
