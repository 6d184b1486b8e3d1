"""Moves the tag of a release or a group back to an earlier image.

A rollback is recorded before any tag moves. If it is killed, the next one finishes it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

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
from imgbuild.image.history import History, Move, State
from imgbuild.image.journal import Journal
from imgbuild.image.moves import present
from imgbuild.image.results import Results
from imgbuild.operations.delivery import warn_of_failures
from imgbuild.pipeline.task import Task

_Moved = tuple[Image, list[NodeState]]


def rollback_group(group: Group, to: str | None, skip: Collection[str]) -> _Moved:
    """Give all of a group's nodes what it had before, whichever release that was."""
    tag, journal = group.tag, group.journal
    if not (nodes := {name: one for name, one in group.nodes.items() if name not in skip}):
        raise BadInput(f"--skip leaves no node of {tag}")
    with journal.store.in_use(), group.locked():
        history = group.history(skip)
        state = history.state()
        _require_known(skip, [*group.nodes, *state.nodes], f"is not a node of {tag}")
        _require_answers(journal, tag, nodes)
        images = _up_to_present(journal, tag, state)
        target = _target(tag, state, images, images, to, _held(journal, tag, nodes).values())
        source = _source(journal, tag, target)
        warn_of_failures(journal.results(target.identity))
        states = _send(journal, source, tag, nodes)
        move = _move(history, target, images, ())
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
        if journal.engines.keys() <= journal.unreachable.keys():
            raise journal.unreachable[HERE]
        state = history.state()
        held = _held(journal, tag, journal.engines)
        images = _up_to_present(journal, tag, state)
        synced = state.sent() if images and images[-1] in state.sent() else []
        if images and not to and HERE in held and not history.has(held[HERE]):
            target = images[-1]  # The tag was set by hand, so the last earned image is one back.
        else:
            target = _target(tag, state, images, synced, to, held.values())
        source = _source(journal, tag, target)

        later = [n for n, own in state.nodes.items() if n not in skip and own[-1].at > target.at]
        _require_answers(journal, tag, later, task.recipe.name)
        ahead = [name for name in held if _is_ahead(tag, name, held[name], state, target)]
        nodes = [name for name in ahead if name != HERE]
        if nodes and target.identity not in {one.identity for one in state.sent()}:
            _require_no_failure(task, source)
        # This engine moves last, so its tag shows that a rollback has reached every node.
        moving = journal.use([*nodes, HERE] if HERE in (*ahead, source.node) else nodes)
        states = _send(journal, source, tag, moving)
        arrived = (name for name in later if held.get(name) == target.identity)
        move = _move(history, target, images, sorted({*nodes, *arrived}))
        move_on_nodes(journal, tag, history, move, states)
        return source.image, [state for state in states if state.name != HERE]


def forget(journal: Journal, tag: str, names: Collection[str]) -> None:
    """Remove nodes from a tag's history, without asking them."""
    journal.leave_out(names)
    history = journal.history(tag)
    _require_known(names, history.state().nodes, f"was never sent {tag}")
    journal.share(history.adding(history.new_move("forget", nodes=names)), [HERE], required=False)


def _up_to_present(journal: Journal, tag: str, state: State) -> list[Move]:
    move = present(journal, tag, state)
    return state.up_to(move.identity) if move else []


def _held(journal: Journal, tag: str, names: Iterable[str]) -> dict[str, str]:
    """Return the identity that has a tag on each of some engines that answer."""
    return {name: image.identity for name, image in journal.holders(tag, names).items()}


def _move(history: History, target: Move, images: list[Move], nodes: Sequence[str]) -> Move:
    fields = {"identity": target.identity, "release": target.release, "nodes": nodes}
    return history.new_move("rollback", previous=images[-1].identity, **fields)


def _target(
    tag: str,
    state: State,
    images: list[Move],
    preferred: list[Move],
    to: str | None,
    held: Iterable[str],
) -> Move:
    """Return the image to go back to. `held` is what the engines have now."""
    if to:
        return _named(tag, images, to)
    for rollback in filter(None, map(state.rolled_back.get, held)):
        if rollback.at > images[-1].at:  # No image has been tagged since.
            events.note(f"finishing the rollback of {rollback.when}; another one goes further back")
            return images[-1]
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
    journal.share(Results(subject=source.image.identity), nodes, required=False)
    return states


def _is_ahead(tag: str, name: str, identity: str, state: State, target: Move) -> bool:
    """Return whether the image that an engine has is later than the target."""
    if identity == target.identity:
        return False
    if identity in state.rolled_back:
        return True
    given = [one for one in state.nodes.get(name, ()) if one.identity == identity]
    if not (given := given or [one for one in state.images if one.identity == identity]):
        if name == HERE:
            return True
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


def _require_answers(journal: Journal, tag: str, nodes: Iterable[str], release: str = "") -> None:
    """Raise if one of some nodes has not answered the journal."""
    findings = Findings()
    for name in (failed := [name for name in nodes if name in journal.unreachable]):
        findings.fail(name, journal.unreachable[name])
    if failed:
        advice = f"Leave it out with --skip {failed[0]}"
        advice += f", or for good: imgbuild forget {release} {failed[0]}" if release else "."
        findings.warn(Warn.TAGS, "tags", f"{tag} was not moved on any node", advice)
        raise ReleaseErrors(findings.all())
