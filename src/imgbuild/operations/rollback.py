"""Moves the tag of a release or a group back to an earlier image.

A rollback is recorded before any tag moves. If it is killed, the next one finishes it.
"""

from collections.abc import Collection, Iterable, Mapping

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource, did_you_mean
from imgbuild.core.findings import Findings, ReleaseErrors
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.engine.node import HERE
from imgbuild.fleet.distribute import NodeState, move_on_nodes, saved_layers, send_image
from imgbuild.fleet.groups import Group
from imgbuild.fleet.places import Located, find_image
from imgbuild.gating.standing import Standing
from imgbuild.image import jit, tags
from imgbuild.image.history import Move, State
from imgbuild.image.journal import Journal
from imgbuild.pipeline.task import Task

_Moved = tuple[Image, list[NodeState]]


def rollback_group(group: Group, to: str | None, skip: Collection[str]) -> _Moved:
    """Give all of a group's nodes what it had before, whichever release that was."""
    tag, journal = group.tag, group.journal
    _require_known(skip, group.nodes, f"is not a node of {tag}")
    if not (nodes := {name: one for name, one in group.nodes.items() if name not in skip}):
        raise BadInput(f"--skip leaves no node of {tag}")
    with journal.store.in_use(), group.locked():
        history = group.history()
        _require_answers(journal, tag, nodes)
        state = history.state()
        images = state.up_to(present.identity) if (present := group.present(state)) else []
        last = state.last
        unmoved = group.held(last.nodes) if last else set()
        target = _target(tag, state, images, images, to, unmoved)
        source = _source(journal, tag, target)
        states = _send(journal, source, tag, nodes)
        move = history.new_move(
            "rollback",
            identity=target.identity,
            release=target.release,
            previous=images[-1].identity,
        )
        group.move(history, move, states, {HERE: source.image} if source.node == HERE else {})
        return source.image, states


def rollback_release(task: Task, to: str | None, skip: Collection[str]) -> _Moved:
    """Move a release's tag back here, and on each node that has a later image."""
    tag, journal = task.recipe.tag, task.journal
    with task.writing_tags():
        journal.leave_out(skip)
        known = journal.history(tag).state().nodes
        _require_known(skip, [*known, *journal.engines], f"was never sent {tag}")
        journal.use(known)
        history = journal.history(tag)
        state = history.state()
        holders = journal.ask(lambda engine: engine.image(tag))
        held = {name: one.identity for name, one in holders.items() if one}
        images = state.up_to(held.get(HERE, ""))
        synced = state.sent() if images and images[-1] in state.sent() else []
        reached = (HERE, *state.last.nodes) if state.last else ()
        target = _target(tag, state, images, synced, to, {held.get(name) for name in reached})
        source = _source(journal, tag, target)

        later = {
            n: own for n, own in state.nodes.items() if n not in skip and own[-1].at > target.at
        }
        _require_answers(journal, tag, later, f"imgbuild forget {task.recipe.name}")
        behind = {name for name in later if held.get(name) == target.identity}
        ahead = [
            name for name in held if name != HERE and _is_ahead(tag, name, held, state, target)
        ]
        if ahead and target.identity not in {one.identity for one in state.sent()}:
            _require_no_failure(task, source)
        has_it_here = HERE in held or source.node == HERE
        states = _send(journal, source, tag, journal.use([*ahead, *[HERE] * has_it_here]))
        move = history.new_move(
            "rollback",
            identity=target.identity,
            release=target.release,
            previous=images[-1].identity,
            nodes=sorted({*ahead, *behind}),
        )
        move_on_nodes(journal, tag, history, move, states)
        return source.image, [state for state in states if state.name != HERE]


def forget(task: Task, names: Collection[str]) -> None:
    tag, journal = task.recipe.tag, task.journal
    with task.writing_tags():
        journal.leave_out(names)
        history = journal.history(tag)
        _require_known(names, history.state().nodes, f"was never sent {tag}")
        journal.share(
            history.adding(history.new_move("forget", nodes=names)), [HERE], required=False
        )


def _target(
    tag: str,
    state: State,
    images: list[Move],
    preferred: list[Move],
    to: str | None,
    held: Collection[str | None],
) -> Move:
    """Return the image to go back to. `held` is what the engines of the last move have now."""
    if to:
        return _named(tag, images, to)
    last = state.last
    if last and last.action == "rollback" and any(one in state.rolled_back for one in held):
        events.note(f"finishing the rollback of {last.when}")
        return state.images[-1]
    refused = {*state.rolled_back, *(one.identity for one in images[-1:])}
    if not (earlier := [one for one in images if one.identity not in refused]):
        raise CheckFailed(f"{tag} has no previous image to roll back to")
    return ([one for one in earlier if one in preferred] or earlier)[-1]


def _named(tag: str, images: list[Move], name: str) -> Move:
    """Return the image with an immutable tag or the start of an identity, or a release's latest."""
    digits = name.rpartition("-")[2].lower()
    matching = [one for one in images if len(digits) >= 4 and one.identity.startswith(digits)]
    if not tag.endswith(f":{name}"):
        matching = [one for one in images if one.release == name][-1:] or matching
    if len({one.identity for one in matching}) != 1:
        listed = (f"{one.release}-{one.identity[:12]}" for one in reversed(images[-11:-1]))
        raise BadInput(
            f"'{name}' does not match exactly one earlier image of {tag}",
            f"The earlier ones: {', '.join(listed) or 'none'}.",
        )
    return matching[-1]


def _source(journal: Journal, tag: str, target: Move) -> Located:
    if not (source := find_image(journal, tag, target)):
        message = f"neither this engine nor a node has {tags.earned_by(tag, target)} any longer"
        raise MissingResource(message, "Choose another image with --to.")
    return source


def _send(
    journal: Journal, source: Located, tag: str, nodes: Mapping[str, Engine]
) -> list[NodeState]:
    with journal.store.scratch() as scratch:
        pack = saved_layers(source.engine, source.image, scratch)
        states = send_image(source.image, tag, nodes, journal.store, pack)
    for state in states:
        if state.sent and state.image and jit.folders_of(state.image):
            # Docker refuses to mount a folder that the volume lacks.
            jit.Volume.of(state.engine, state.image).install(journal.store, None)
    journal.share(journal.results(source.image.identity), nodes, required=False)
    return states


def _is_ahead(tag: str, name: str, held: Mapping[str, str], state: State, target: Move) -> bool:
    """Return whether a node has a later image than the target."""
    if (identity := held[name]) == target.identity:
        return False
    if identity in state.rolled_back:
        return True
    given = [one for one in state.nodes.get(name, ()) if one.identity == identity]
    if not (given := given or [one for one in state.images if one.identity == identity]):
        events.warn(Warn.TAGS, f"{name} is left as it is: its {tag} is not in the history")
    return any(one.at > target.at for one in given)


def _require_no_failure(task: Task, source: Located) -> None:
    """Refuse an image that has failed a gate, as `sync` would. No node has had this one."""
    image = source.image
    lock = embedded_lock(source.engine, image)
    standing = Standing.of(task.recipe, lock, image.identity, task.journal)
    if failures := list(standing.objections(is_current=False)):
        name = tags.immutable(task.recipe.tag, image.identity)
        message = f"{name} is not sent: {'; '.join(failures)}"
        raise CheckFailed(message, "Choose another image with --to, or make that gate 'advisory'.")


def _require_known(names: Iterable[str], known: Collection[str], problem: str) -> None:
    for name in sorted({*names}.difference(known)):
        raise BadInput(f"'{name}' {problem}", did_you_mean(name, known))


def _require_answers(journal: Journal, tag: str, nodes: Iterable[str], forget: str = "") -> None:
    """Raise if one of some nodes has not answered the journal."""
    findings = Findings()
    for name in (failed := [name for name in nodes if name in journal.unreachable]):
        findings.fail(name, journal.unreachable[name])
    if failed:
        advice = f"Leave it out with --skip {failed[0]}"
        advice += f", or for good: {forget} {failed[0]}" if forget else "."
        findings.warn(Warn.TAGS, "tags", f"{tag} was not moved on any node", advice)
        raise ReleaseErrors(findings.all())
