"""A release to the fleet, and back to the one before."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

from imgbuild import events
from imgbuild.context import Job
from imgbuild.engine.archive import Parcel
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import LOCK_LABEL, Image
from imgbuild.errors import CheckFailed, Error, Lacking
from imgbuild.fleet import history
from imgbuild.fleet.distribute import Visit, spread
from imgbuild.locking.resolve import plan_of, prepare
from imgbuild.pipeline.assemble import Run
from imgbuild.verify import tags
from imgbuild.verify.gates import Gatekeeper

_WORTH_A_SHORT_CUT = 1 << 30


def sync(job: Job, nodes: Sequence[str], *, verify: bool) -> tuple[Image, list[Visit]]:
    with job.exclusive():
        tag, deployed = job.recipe.tag, history.deployment(job.store, job.recipe.tag)
        image = job.engine.image(tag)
        if not image or not tags.has_passed(image, tag):
            what = "was not put there by the gates" if image else "does not exist"
            raise job.not_built(f"{tag} {what}")
        visits = _spread(job, image, nodes, verify=verify)
        all_nodes = list(dict.fromkeys([*deployed.nodes, *nodes]))
        identities = tags.ending_in(deployed.identities, image.identity)
        history.record_deployment(job.store, tag, history.Deployment(all_nodes, identities))
        return image, visits


def rollback(job: Job) -> tuple[Image, list[Visit]]:
    """If the present image went to the fleet, go back to what that had; else one build."""
    with job.exclusive():
        tag = job.recipe.tag
        built, deployed = tags.history(job.store, tag), history.deployment(job.store, tag)
        on_fleet = bool(built) and deployed.identities[-1:] == built[-1:]
        earlier = (deployed.identities[:-1] if on_fleet else []) or built[:-1]
        if not earlier:
            raise CheckFailed(f"{tag} has stood for no earlier image")
        image = job.engine.image(tags.immutable(tag, earlier[-1]))
        if not image or image.identity != earlier[-1]:
            raise Lacking(f"{job.engine} no longer has {tags.immutable(tag, earlier[-1])}")
        visits = _spread(job, image, deployed.nodes, verify=False) if on_fleet else []
        job.engine.tag(image, tag)
        until_then = list(dropwhile(lambda identity: identity != image.identity, reversed(built)))
        tags.record(job.store, tag, until_then[::-1] or [image.identity])
        if on_fleet:
            identities = deployed.identities[:-1] or [image.identity]
            history.record_deployment(
                job.store, tag, history.Deployment(deployed.nodes, identities)
            )
        return image, visits


def _spread(job: Job, image: Image, nodes: Sequence[str], *, verify: bool) -> list[Visit]:
    with job.store.scratch() as scratch:
        pack = partial(_pack, job, image, scratch)
        approve = partial(_approve, job) if verify else None
        return spread(image, job.recipe.tag, nodes, pack, approve)


def _pack(job: Job, image: Image, scratch: Path, skip: int) -> Parcel:
    with events.step("pack the layers"):
        large = image.size > _WORTH_A_SHORT_CUT
        if large and (parcel := _from_build_cache(job, image, scratch, skip)):
            return parcel
        return Parcel.save(job.engine, image, scratch / "layers", image.layers[skip:])


def _from_build_cache(job: Job, image: Image, scratch: Path, skip: int) -> Parcel | None:
    """`docker save` writes out every layer, however few are wanted. The builder can give the top
    ones alone, if it still has them cached; their diff IDs show whether they are the same."""
    if not job.locked or job.locked.sha256 != image.labels.get(LOCK_LABEL):
        return None
    offline = replace(job, engine=Engine(job.engine.host, offline=True))
    tag = f"{job.recipe.tag}-top"
    with suppress(Error):
        plan = plan_of(offline, prepare(offline))
        if len(image.layers) - skip > len(plan.changing_layers) + 1:
            return None
        run = Run(offline, plan, Builder(offline.engine), scratch)
        top = run.build(tag, ["--target=changing-layers"], cached=lambda _: True)
        saved = Parcel.save(job.engine, top, scratch / "top", image.layers[skip:])
        parcel = Parcel.topped(image, saved)
        job.engine.untag(tag)
        return parcel if all(blob.path for blob in parcel.layers[skip:]) else None
    return None


def _approve(job: Job, engine: Engine, image: Image) -> None:
    """The bytes are known by their identity, so only the GPU's gates can tell something new."""
    on_gpu = [name for name, gate in job.recipe.gates.items() if gate.gpu]
    lock = embedded_lock(engine, image) or job.require_lock()
    gatekeeper = Gatekeeper(job.recipe, lock, image, engine, job.store)
    receipt = gatekeeper.run(reuse=False, only=on_gpu or ["settings"])
    if blocking := [f"gate {r.gate}: {r.state}: {r.detail}" for r in receipt.gates if r.blocking]:
        kind = Lacking if receipt.exit_code == Lacking.exit_code else CheckFailed
        raise kind("\n".join(blocking))
