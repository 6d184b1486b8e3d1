"""Says where a tag stands, and moves it on several engines: on all of them or on none."""

from collections.abc import Mapping

from imgbuild.core import events
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.hashing import digest
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image, full_name
from imgbuild.engine.node import HERE
from imgbuild.image.history import History, Move, State
from imgbuild.image.journal import Journal
from imgbuild.image.tags import earned_by, image_of, require_unclaimed


def present(journal: Journal, tag: str, state: State) -> Move | None:
    """Return the move that gave a tag to the image that it now stands for, on whichever engine.

    That is the history's last, unless its command was killed before it moved anything.
    """
    last = state.last
    if len(state.images) < 2 or not last or last.action != "set":
        return state.images[-1] if state.images else None
    before, latest = state.images[-2:]

    def held(engine: Engine) -> str | None:
        is_its_engine = bool(last.nodes) or last.here in ("", engine_id(engine))
        image = engine.image(tag) if is_its_engine else None
        return image.identity if image else None

    among = [name for name in last.nodes if name in journal.engines] if last.nodes else None
    identities = journal.ask(held, among=among).values()
    return before if before.identity in identities and latest.identity not in identities else latest


def stands_for(journal: Journal, tag: str, history: History) -> Image | Move | None:
    """Return a tag's `present` move, or this engine's image if the history does not know that one.

    Such an image was pulled or tagged by hand. Any other tag of this engine may be outdated.
    """
    here = journal.holders(tag, [HERE]).get(HERE)
    if here and not history.has(here.identity):
        return here
    return present(journal, tag, history.state())


def move_to(
    journal: Journal, tag: str, history: History, image: Image, *, again: bool, here: str = ""
) -> Move:
    """Return the move that would give a tag to a release's image."""
    previous = present(journal, tag, history.state())
    return history.new_move(
        "set",
        identity=image.identity,
        release=image.release,
        previous=previous.identity if previous else "",
        again=again,
        here=here,
    )


def engine_id(engine: Engine) -> str:
    return digest(engine.info["ID"])[:12]


def set_tag(engines: Mapping[str, Engine], images: Mapping[str, Image], tag: str) -> None:
    """Give a tag to each named engine's copy of an image. After a failure, put it back on all."""
    moved = []
    try:
        for name, image in images.items():
            engine = engines[name]
            previous = engine.image(tag)
            if not previous or previous.id != image.id:
                moved.append((engine, previous))  # First, since a call may take effect and fail.
                engine.tag(image, tag)
    except BaseException:
        _put_back(moved, tag)
        raise


def move_tag(
    journal: Journal, tag: str, history: History, move: Move, images: Mapping[str, Image]
) -> None:
    """Record a move of an earned tag, and make it on each engine that is named in `images`.

    `history` is what the command knew when it chose the move.
    """
    if move.action != "rollback" and not move.again:
        history.require_no_rollback(move.identity, "See: imgbuild status")
    engines = journal.use(images)
    for name, image in images.items():
        require_unclaimed(engines[name], tag, image)
    recorded = history.adding(move)
    if _changes_nothing(history, move):
        recorded = history
    try:
        journal.share(recorded, images)
        for name, image in images.items():
            if full_name(earned := earned_by(tag, move)) not in map(full_name, image.tags):
                engines[name].tag(image, earned)
        set_tag(engines, images, tag)
    except BaseException:
        if recorded is not history:
            _cancel(journal, tag, recorded, move, engines)
        raise
    if other := _follow_other_moves(journal, tag, recorded, move, engines):
        message = f"another command moved {tag} at the same time, to {other.identity[:12]}"
        raise CheckFailed(f"{message} ({other.when})", "See: imgbuild status")


def _changes_nothing(history: History, move: Move) -> bool:
    before, after = history.state(), history.adding(move).state()
    after.last = before.last
    return before == after


def _follow_other_moves(
    journal: Journal, tag: str, known: History, move: Move, engines: Mapping[str, Engine]
) -> Move | None:
    """Make the moves that other commands have recorded meanwhile. Return one that overrules ours.

    There is no lock between machines. Each command ends with this, so whichever is the last to
    write a tag on an engine writes the one that the history has last.
    """
    overruling = None
    while _keys(latest := journal.history(tag)) - _keys(known):
        known = known.joined(latest)
        state = known.state()
        overruling = None
        for name, engine in engines.items():
            images = state.nodes.get(name, []) if name in move.nodes else state.images
            if images and (image := image_of(engine, tag, images[-1])):
                engine.tag(image, tag)
                overruling = overruling if image.identity == move.identity else images[-1]
    return overruling


def _keys(history: History) -> set[object]:
    return {move.key for move in history.moves}


@uninterrupted()
def _cancel(
    journal: Journal, tag: str, recorded: History, move: Move, engines: Mapping[str, Engine]
) -> None:
    cancelled = recorded.adding(recorded.new_move("cancel", cancels=move.at))
    try:
        journal.share(cancelled)
        answering = {name: one for name, one in engines.items() if name not in journal.unreachable}
        _follow_other_moves(journal, tag, cancelled, move, answering)
    except Error as error:
        events.warn(Warn.TAGS, f"the history of {tag} may show a failed move: {error.message}")


@uninterrupted()
def _put_back(moved: list[tuple[Engine, Image | None]], tag: str) -> None:
    for engine, previous in reversed(moved):
        try:
            if previous:
                engine.tag(previous, tag)
            else:
                engine.untag(tag)
        except Error as error:
            events.warn(Warn.TAGS, f"{tag} could not be moved back on {engine}: {error.message}")
