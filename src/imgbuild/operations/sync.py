"""A release to the fleet, and back to the one before."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

from imgbuild import events
from imgbuild.context import Context
from imgbuild.display import some
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import KEY_LABEL, LOCK_LABEL, Image
from imgbuild.errors import CheckFailed, Error, MissingResource
from imgbuild.fleet import history
from imgbuild.fleet.distribute import NodeState, distribute
from imgbuild.locking.resolve import resolve
from imgbuild.pipeline.artifacts import as_built
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.planning import plan_of
from imgbuild.pipeline.run import Run
from imgbuild.stages.render import Rendering, render
from imgbuild.verify import tags
from imgbuild.verify.gates import Gatekeeper

_WORTH_A_SHORT_CUT = 1 << 30


def sync(context: Context, nodes: Sequence[str], *, verify: bool) -> tuple[Image, list[NodeState]]:
    with context.exclusive():
        tag, deployed = context.recipe.tag, history.deployment(context.store, context.recipe.tag)
        image = context.engine.image(tag)
        if not image or not tags.has_passed(image, tag):
            what = "was not put there by the gates" if image else "does not exist"
            raise context.not_built(f"{tag} {what}")
        rendering = _rendering(context, image)
        if rendering and (changes := changes_since(image, rendering)):
            subjects = some([change.subject for change in changes])
            events.warn(f"{tag} is not what the release would build now; what differs: {subjects}")
        states = _distribute(context, image, rendering, nodes, verify=verify)
        all_nodes = list(dict.fromkeys([*deployed.nodes, *nodes]))
        identities = tags.ending_in(deployed.identities, image.identity)
        history.record_deployment(context.store, tag, history.Deployment(all_nodes, identities))
        return image, states


def rollback(context: Context) -> tuple[Image, list[NodeState]]:
    """If the present image went to the fleet, go back to what that had; else one build."""
    with context.exclusive():
        tag = context.recipe.tag
        built, deployed = tags.history(context.store, tag), history.deployment(context.store, tag)
        on_fleet = bool(built) and deployed.identities[-1:] == built[-1:]
        earlier = (deployed.identities[:-1] if on_fleet else []) or built[:-1]
        if not earlier:
            raise CheckFailed(f"{tag} has stood for no earlier image")
        image = context.engine.image(tags.immutable(tag, earlier[-1]))
        if not image or image.identity != earlier[-1]:
            raise MissingResource(
                f"{context.engine} no longer has {tags.immutable(tag, earlier[-1])}"
            )
        states = _distribute(context, image, None, deployed.nodes, verify=False) if on_fleet else []
        context.engine.tag(image, tag)
        until_then = list(dropwhile(lambda identity: identity != image.identity, reversed(built)))
        tags.record(context.store, tag, until_then[::-1] or [image.identity])
        if on_fleet:
            identities = deployed.identities[:-1] or [image.identity]
            history.record_deployment(
                context.store, tag, history.Deployment(deployed.nodes, identities)
            )
        return image, states


def _rendering(context: Context, image: Image) -> Rendering | None:
    """What the release would build now, if the image has its lock and the store has its trees."""
    lock = context.read_lock()
    if not lock or lock.sha256 != image.labels.get(LOCK_LABEL):
        events.warn(f"{context.recipe.tag} was not built from the release's present lock")
        return None
    resolved = resolve(replace(context, offline=True), lock)
    if not (resolved.is_sound and resolved.lock == lock):
        events.warn(
            f"{context.recipe.name} no longer gives its lock; see 'imgbuild check --locked'"
        )
        return None
    return render(plan_of(context.recipe, lock, context.store))


def _distribute(
    context: Context,
    image: Image,
    rendering: Rendering | None,
    nodes: Sequence[str],
    *,
    verify: bool,
) -> list[NodeState]:
    with context.store.scratch() as scratch:
        pack = partial(_pack, context, image, rendering, scratch)
        approve = partial(_approve, context) if verify else None
        return distribute(image, context.recipe.tag, nodes, context.store, pack, approve)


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
        top = run.build(tag, ["--target=changing-layers"], cached=lambda _: True)
        saved = ImageArchive.save(context.engine, top, run.scratch / "top", image.layers[skip:])
        archive = ImageArchive.from_top_layers(image, saved)
        context.engine.untag(tag)
        return archive if all(blob.path for blob in archive.layers[skip:]) else None
    return None


def _approve(context: Context, engine: Engine, image: Image) -> None:
    """The bytes are known by their identity, so only the GPU's gates can tell something new."""
    lock = embedded_lock(engine, image) or context.require_lock()
    gates = context.recipe.gates_for(compiled=False, lock=lock)
    on_gpu = [name for name, gate in gates.items() if gate.gpu]
    gatekeeper = Gatekeeper(context.recipe, lock, image, engine, context.store)
    receipt = gatekeeper.run(reuse=False, only=on_gpu or ["settings"])
    if blocking := [f"gate {r.gate}: {r.state}: {r.detail}" for r in receipt.gates if r.blocking]:
        kind = MissingResource if receipt.exit_code == MissingResource.exit_code else CheckFailed
        raise kind("\n".join(blocking))
