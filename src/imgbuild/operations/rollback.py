"""Moves a release's tag back to an earlier image, here and on nodes that have a later one.

The history says which nodes to ask, and the engines say what they have. The nodes move first and
the history is truncated last, so a killed run can be repeated.
"""

from collections.abc import Collection
from functools import partial

from imgbuild.core import events, process
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource, did_you_mean
from imgbuild.core.findings import Findings, ReleaseErrors
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.fleet import history
from imgbuild.fleet.distribute import NodeState, distribute, saved_layers
from imgbuild.fleet.node import AT_ONCE, nodes
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import tags
from imgbuild.image.tags import Tagging
from imgbuild.pipeline.task import Task


def rollback(task: Task, to: str | None, skip: Collection[str]) -> tuple[Image, list[NodeState]]:
    store = task.store
    tag = task.recipe.tag
    with task.writing_tags():
        known = history.of_nodes(store, tag)
        _require_known(tag, skip, known)
        holder = task.engine.image(tag)
        built = tags.up_to(store, tag, holder) if holder else tags.history(store, tag)
        target = _named(tag, built, to) if to else _previous(tag, built, history.sent(known))
        image = task.engine.image(tags.immutable(tag, target.identity))
        if not image or image.identity != target.identity:
            message = f"{task.engine} no longer has {tags.immutable(tag, target.identity)}"
            raise MissingResource(message, "Choose another image with --to.")

        maybe_ahead = [
            name
            for name, own in known.items()
            if name not in skip and own and own[-1].serial > target.serial
        ]
        ahead = _ahead(task, nodes(maybe_ahead), known, built[-1], target)
        if ahead and target.identity not in {one.identity for one in history.sent(known)}:
            _require_no_failure(task, image)
        with store.scratch() as scratch:
            pack = saved_layers(task.engine, image, scratch)
            record = partial(history.add, store, tag, ahead, target)
            states = distribute(image, tag, ahead, store, pack, record=record)
        task.engine.tag(image, tag)
        tags.record(store, tag, built[: built.index(target) + 1])
        known = history.of_nodes(store, tag)
        cut = {
            name: [one for one in known[name] if one.serial <= target.serial]
            for name in maybe_ahead
        }
        history.record(store, tag, known | cut)
        return image, states


def forget(task: Task, names: Collection[str]) -> None:
    tag = task.recipe.tag
    with task.writing_tags():
        known = history.of_nodes(task.store, tag)
        _require_known(tag, names, known)
        history.record(
            task.store, tag, {name: own for name, own in known.items() if name not in names}
        )


def _require_no_failure(task: Task, image: Image) -> None:
    """Refuse an image that has failed a gate, as `sync` would. No node has had this one."""
    verdicts = Verdicts.of(task.recipe, task.store, image.identity)
    gates = task.recipe.gates_for(lock=embedded_lock(task.engine, image))
    if failures := list(verdicts.objections(gates, is_current=False)):
        name = tags.immutable(task.recipe.tag, image.identity)
        message = f"{name} is not sent: {'; '.join(failures)}"
        raise CheckFailed(message, "Choose another image with --to, or make that gate 'advisory'.")


def _require_known(tag: str, names: Collection[str], known: history.History) -> None:
    for name in sorted({*names} - known.keys()):
        raise BadInput(f"{tag} was never sent to '{name}'", did_you_mean(name, known))


def _previous(tag: str, built: list[Tagging], sent: list[Tagging]) -> Tagging:
    """Return the previous synced image if this one was synced, or else the previous build."""
    earlier = [one for one in built if one.identity != built[-1].identity]
    if not earlier:
        raise CheckFailed(f"{tag} has no previous image to roll back to")
    on_nodes = [one for one in earlier if one in sent] if built[-1] in sent else []
    return (on_nodes or earlier)[-1]


def _named(tag: str, built: list[Tagging], name: str) -> Tagging:
    digits = name.rpartition("-")[2].lower()
    matching = [one for one in built if len(digits) >= 4 and one.identity.startswith(digits)]
    if len({one.identity for one in matching}) != 1:
        earlier = ", ".join(one.identity[:12] for one in reversed(built[-11:-1])) or "none"
        raise BadInput(
            f"'{name}' does not match exactly one earlier image of {tag}",
            f"The earlier ones: {earlier}.",
        )
    return matching[-1]


def _ahead(
    task: Task,
    engines: dict[str, Engine],
    known: history.History,
    present: Tagging,
    target: Tagging,
) -> dict[str, Engine]:
    """Return the nodes that have a later image than the target."""
    tag = task.recipe.tag
    findings = Findings()

    def is_ahead(name: str) -> bool:
        engine = engines[name]
        engine.require()
        held = engine.image(tag)
        if not held or held.identity == target.identity:
            return False
        serials = [one.serial for one in known[name] if one.identity == held.identity]
        if not serials and held.identity != present.identity:
            events.warn(Warn.TAGS, f"{name} is left as it is: its {tag} was not sent from here")
            return False
        return max(serials, default=present.serial) > target.serial

    answers = process.parallel(
        lambda name: findings.attempt(name, partial(is_ahead, name)), engines, AT_ONCE
    )
    if failed := findings.all():
        name = failed[0].owner
        forgetting = f"imgbuild forget {task.recipe.name} {name}"
        advice = f"Leave it out with --skip {name}, or for good: {forgetting}"
        findings.warn(Warn.TAGS, "tags", f"{tag} was not moved on any node", advice)
        raise ReleaseErrors(findings.all())
    return {name: engines[name] for name, answer in zip(engines, answers, strict=True) if answer}
