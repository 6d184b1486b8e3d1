"""Takes a release's image to nodes, with its results, and only if those let it go."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imgbuild.core import events, process
from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.engine.node import AT_ONCE, HERE
from imgbuild.fleet.distribute import Approve, NodeState, Pack, saved_layers, send_image
from imgbuild.fleet.places import Located, find_tagged
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.flow import Request, gate_image
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.standing import Standing
from imgbuild.gating.suite import SETTINGS_GATE, Suite
from imgbuild.image import tags
from imgbuild.image.results import Results
from imgbuild.inputs.resolver import resolve
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.task import Task

_WORTH_A_SHORT_CUT = 1 << 30


@dataclass(frozen=True)
class Delivery:
    task: Task
    source: Located
    nodes: Mapping[str, Engine]
    rendering: Rendering | None
    verify: bool
    """The GPU's gates run on each node first."""

    @classmethod
    def of_tagged(cls, task: Task, nodes: Mapping[str, Engine], *, verify: bool) -> "Delivery":
        """Find the release's tagged image, and raise unless it may be sent."""
        tag, journal = task.recipe.tag, task.journal
        history = journal.history(tag)
        if not (source := find_tagged(journal, tag, history)):
            images = history.state().images
            where = f"is {images[-1].identity[:12]}, which no engine here has" if images else ""
            missing = task.not_built(f"{tag} {where or 'does not exist'}")
            raise journal.unreachable.get(HERE) or missing
        image = source.image
        if source.node != HERE:
            events.note(f"{tag} is {image.identity[:12]}, which comes from {source.node}")
        if not history.has(image.identity):
            journal.use_registries_of(image)
        delivery = cls(task, source, nodes, None, verify)
        standing = delivery._require_passed(before_verify=verify)
        warn_of_failures(standing.results, standing.gates)
        rendering = rendering_of(task, image)
        if rendering and (changes := changes_since(image, rendering)):
            subjects = some([change.subject for change in changes])
            message = f"{tag} is not what the release would build now; what differs: {subjects}"
            events.warn(Warn.OLDER_IMAGE, message)
        return replace(delivery, rendering=rendering)

    def send(self, tag: str) -> list[NodeState]:
        """Give every node the image, its results and its release's history. No tag moves yet."""
        journal, image = self.task.journal, self.source.image
        with self.packing() as (pack, approve):
            states = send_image(image, tag, self.nodes, self.task.store, pack, approve)
        journal.share(Results(subject=image.identity), self.nodes)
        journal.share(journal.history(self.task.recipe.tag), self.nodes)
        # Sending takes long, and now every node has certainly been asked.
        self._require_passed(before_verify=False)
        return states

    @contextmanager
    def packing(self) -> Iterator[tuple[Pack, Approve | None]]:
        task, source = self.task, self.source
        with task.store.scratch() as scratch:
            pack = saved_layers(source.engine, source.image, scratch)
            if source.node == HERE:
                pack = partial(_pack, task, source.image, self.rendering, scratch)
            yield pack, _gates_on_nodes(task, source) if self.verify else None

    def warmed(self, states: list[NodeState]) -> list[NodeState]:
        """Install the stored JIT caches on the nodes."""

        def warm(state: NodeState) -> NodeState:
            assert state.image
            recipe, store = self.task.recipe, self.task.store
            is_warm = install_cache(recipe, store, state.name, state.engine, state.image)
            return replace(state, warm=is_warm)

        return process.parallel(warm, states, AT_ONCE)

    def _require_passed(self, *, before_verify: bool) -> Standing:
        """Raise unless the image has earned its tag, and has passed its gates as they are now."""
        recipe, journal, image = self.task.recipe, self.task.journal, self.source.image
        history = journal.history(recipe.tag)
        tags.refuse_trial(image)
        if image.release != recipe.name or not history.has(image.identity):
            message = f"{recipe.tag} was tagged without passing the gates, or its record is lost"
            raise self.task.not_built(message)
        history.require_no_rollback(image.identity, "See: imgbuild status")
        lock = recipe.read_lock()
        is_current = image.is_built_from(lock)
        standing = Standing.of(recipe, lock, image.identity, journal)
        later = [n for n, gate in standing.gates.items() if before_verify and gate.settings.gpu]
        objections = list(standing.objections(is_current=is_current, skip=later))
        if standing.results.damaged and not is_current:
            objections.append("its results were damaged, and the release has another lock now")
        if objections:
            advice = (
                "Fix that and build again, "
                f"or run the gates afresh with: imgbuild verify {recipe.name}"
            )
            raise CheckFailed(f"{recipe.tag} is not sent: {'; '.join(objections)}", advice)
        return standing


def warn_of_failures(results: Results, judged: Collection[str] = ()) -> None:
    """Warn of each failure that stands, apart from those of the gates that have been `judged`."""
    failed = {run.gate for run in results.latest() if run.has_failed and run.result.blocking}
    for name in sorted(failed.difference(judged)):
        message = f"{results.subject[:12]} has failed the gate {name} since it was tagged"
        events.warn(Warn.OLDER_IMAGE, message)


def rendering_of(task: Task, image: Image) -> Rendering | None:
    """Return what the release would build now, or None if the image or the lock is outdated."""
    lock = task.recipe.read_lock()
    if not image.is_built_from(lock):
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


def _gates_on_nodes(task: Task, source: Located) -> Approve:
    """Return a function that runs the GPU's gates on a node, and raises if one does not pass.

    The other gates need not run there, since the image's identity proves its content.
    """
    lock = embedded_lock(source.engine, source.image) or task.recipe.require_lock()
    suite = Suite.of(task.recipe, lock, source.image)
    # The nodes share this, so a pass on one node cannot end a failure on another.
    ledger = Ledger(suite, task.journal)
    on_gpu = [name for name, gate in suite.gates.items() if gate.settings.gpu]
    request = Request(only=on_gpu or [SETTINGS_GATE])

    def approve(node: Engine, copy: Image) -> None:
        receipt = gate_image(replace(suite, image=copy), ledger, node, task.store, request)
        blocking = [result for result in receipt.gates if result.blocking]
        if blocking:
            lacks_resource = receipt.exit_code == MissingResource.exit_code
            lines = (f"gate {one.gate}: {one.state}: {one.detail}" for one in blocking)
            raise (MissingResource if lacks_resource else CheckFailed)("\n".join(lines))

    return approve
