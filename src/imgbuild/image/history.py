"""Every move of one tag, from all machines. A move is recorded before it is made."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.image import short_name
from imgbuild.image.record import Record, date_of, one_of_each, this_account, time_after
from imgbuild.recipe.model import Model

Action = Literal["set", "sync", "rollback", "forget", "cancel"]
"""`set` gives the tag to an image, and `sync` only copies it to nodes."""


class Move(Model):
    at: int
    action: Action
    identity: str = ""
    release: str = ""
    nodes: tuple[str, ...] = ()
    previous: str = ""
    """The identity that really had the tag. A killed command may have recorded a later one."""
    again: bool = False
    """The user has asked for this image, although it was rolled back."""
    cancels: int = 0
    """The time of a move that failed, and was undone."""
    by: str = ""
    here: str = ""
    """The `engine_id` of the engine that built the image, or that is `here` among the nodes."""

    @property
    def key(self) -> tuple[int, str, str]:
        return self.at, self.action, self.identity

    @property
    def when(self) -> str:
        return date_of(self.at) + (f" by {self.by}" if self.by else "")


@dataclass
class State:
    """Where the moves so far have left a tag. Each list has the oldest image first."""

    images: list[Move] = field(default_factory=list)
    """The move that gave the tag to each image, less those that were rolled back."""
    nodes: dict[str, list[Move]] = field(default_factory=dict)
    """Those of the images that each node was given."""
    rolled_back: dict[str, Move] = field(default_factory=dict)
    """The rollback that took the tag from each identity."""
    last: Move | None = None

    def up_to(self, identity: str) -> list[Move]:
        """Return the images up to the latest one with an identity, or all if none has it."""
        ends = [index + 1 for index, one in enumerate(self.images) if one.identity == identity]
        return self.images[: max(ends, default=None)]

    def sent(self) -> list[Move]:
        """Return the images that any node was given."""
        return sorted({one for own in self.nodes.values() for one in own}, key=lambda one: one.at)

    def apply(self, move: Move) -> None:
        if move.action == "forget":
            self.nodes = {name: own for name, own in self.nodes.items() if name not in move.nodes}
            return
        if move.identity in self.rolled_back and move.action != "rollback" and not move.again:
            return  # Its command had not seen the rollback.
        self.last = move
        if move.action != "sync":
            self.images = self.up_to(move.previous)
            if move.action == "rollback":
                kept = self.up_to(move.identity)
                self.rolled_back |= {one.identity: move for one in self.images[len(kept) :]}
                self.images = kept
            self.rolled_back.pop(move.identity, None)
            self.images = _ending_with(self.images, move)
        image = _ending_with(self.up_to(move.identity), move)[-1]
        for name in move.nodes:
            earlier = [one for one in self.nodes.get(name, ()) if one.at <= image.at]
            self.nodes[name] = earlier if image in earlier else [*earlier, image]


class History(Record):
    KIND: ClassVar[str] = "history"
    moves: tuple[Move, ...] = ()
    """The oldest first."""

    def new_move(self, action: Action, **fields: object) -> Move:
        at = time_after(move.at for move in self.moves)
        return Move.model_validate({"at": at, "action": action, "by": this_account()} | fields)

    def adding(self, *moves: Move) -> Self:
        return self._with([*self.moves, *moves])

    def joined(self, other: Self) -> Self:
        return self.adding(*other.moves)

    def public(self) -> Self:
        private = {"nodes": (), "by": ""}
        return self._with(move.model_copy(update=private) for move in self.moves)

    def state(self) -> State:
        cancelled = {move.cancels for move in self.moves}
        state = State()
        for move in self.moves:
            if move.action != "cancel" and move.at not in cancelled:
                state.apply(move)
        return state

    def has(self, identity: str) -> bool:
        """Return whether an image has ever earned this tag."""
        return any(move.identity == identity for move in self.moves)

    def require_no_rollback(self, identity: str, advice: str) -> None:
        if rollback := self.state().rolled_back.get(identity):
            tag = short_name(self.subject)
            raise CheckFailed(
                f"{tag} was rolled back from {identity[:12]}, {rollback.when}", advice
            )

    def _with(self, moves: Iterable[Move]) -> Self:
        unique = one_of_each(moves, lambda move: move.key)
        return type(self)(subject=self.subject, moves=tuple(sorted(unique, key=lambda m: m.key)))


def _ending_with(images: list[Move], move: Move) -> list[Move]:
    return images if images and images[-1].identity == move.identity else [*images, move]
