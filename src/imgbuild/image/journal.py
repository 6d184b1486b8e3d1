"""Reads and writes the records of images and tags, in all the places that keep them.

Those are the store, this engine, nodes and registries. A reader joins all copies, so it does not
matter which machine or account wrote one.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, TypeVar

from imgbuild.core import events, process
from imgbuild.core.errors import Error, MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image, full_name, short_name
from imgbuild.engine.node import AT_ONCE, HERE, nodes
from imgbuild.image import copies
from imgbuild.image.copies import Copy
from imgbuild.image.history import History, Move
from imgbuild.image.record import Record
from imgbuild.image.results import Results
from imgbuild.store import older
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_STORED: dict[type[Record], Durable[Any]] = {
    Results: Durable("results", Results),
    History: Durable("histories", History),
}


class Journal:
    """The places that one command asks. One that does not answer is left out, with a warning."""

    def __init__(
        self,
        store: Store,
        here: Engine,
        fleet: Iterable[str] = (),
        repositories: Iterable[str] = (),
        *,
        offline: bool = False,
    ) -> None:
        self._offline = offline
        self.store = store
        self.here = here
        self.engines = nodes(fleet) | {HERE: here}
        self.unreachable: dict[str, Error] = {}
        self._repositories = list(repositories)
        self._used = {HERE}
        self._from_registries: dict[tuple[str, str, str], list[Copy[Any]]] = {}
        self._damaged: set[str] = set()

    def use(self, names: Iterable[str]) -> dict[str, Engine]:
        """Ask some more nodes, and return them. The caller reports those that do not answer."""
        names = list(names)
        self.engines = nodes(name for name in names if name not in self.engines) | self.engines
        self._used.update(names)
        return {name: self.engines[name] for name in names}

    def leave_out(self, names: Iterable[str]) -> None:
        """Do not contact some nodes."""
        self.unreachable |= {name: MissingResource(f"{name} is left out") for name in names}

    def use_registries_of(self, image: Image) -> None:
        """Also ask the registries that an image was pulled from.

        The containerd store gives every local name a digest too, so only a name with a host counts.
        """
        if self._offline:
            return
        for repository in (reference.partition("@")[0] for reference in image.digests):
            host, slash, _ = repository.partition("/")
            if slash and {".", ":"} & {*host} and repository not in self._repositories:
                self._repositories.append(repository)

    def ask(
        self,
        question: Callable[[Engine], T],
        required: Collection[str] = (),
        among: Iterable[str] | None = None,
    ) -> dict[str, T]:
        """Return the answer of each engine, or of some. Raise if a `required` one has none."""
        asked = self.engines if among is None else among
        names = [name for name in asked if name in required or name not in self.unreachable]
        return self._on_each(names, lambda name: question(self.engines[name]), required)

    def holders(self, tag: str, among: Iterable[str] | None = None) -> dict[str, Image]:
        """Return the image that has a tag on each engine that answers, this engine's first."""
        images = self.ask(lambda engine: engine.image(tag), among=among)
        ordered = sorted(images, key=lambda name: name != HERE)
        return {name: image for name in ordered if (image := images[name])}

    def results(self, identity: str) -> Results:
        return self._gather(Results(subject=identity), ())[0]

    def history(self, tag: str) -> History:
        """Return a tag's history. That of an older store is added to it for good."""
        spellings = {tag, short_name(tag), full_name(tag)}
        moves = [Move(**move) for name in spellings for move in older.moves(self.store, name)]
        history = self._gather(History(subject=full_name(tag)), ())[0]
        more = history.adding(*moves)
        return history if more == history else self.share(more, [HERE], required=False)

    def tags(self) -> list[str]:
        """Return the full name of every tag that has a history."""
        answers = self.ask(lambda engine: copies.on_engine(engine, History))
        records = (copy.record for answer in answers.values() for copy in answer)
        return sorted({record.subject for record in records if record} | self.stored_tags())

    def stored_tags(self) -> set[str]:
        """Return the full names of the tags that commands with this store have moved."""
        stored = {record.subject for record in self.store.records(_STORED[History])}
        return stored | {*map(full_name, older.recorded_tags(self.store))}

    def keep(self, record: R) -> R:
        """Add to the store's copy, which is quick, and return that. The next `share` sends it."""
        kind = _STORED[type(record)]
        with self.store.locked(kind.file_name(record.subject)):
            stored = self._stored(record)
            joined = record.joined(stored) if stored else record
            if joined != stored and not joined.is_empty:
                self.store.remember(kind, record.subject, joined)
        return joined

    def share(self, record: R, to: Collection[str] = (), *, required: bool = True) -> R:
        """Join a record with all its copies, bring those up to date, and return it.

        The engines `to` get a copy even if they have none. If that is `required`, a failure raises.
        """
        needed = to if required else ()
        record, held = self._gather(self.keep(record), needed)
        record = self.keep(record)

        def write(name: str) -> None:
            copies.write_to_engine(self.engines[name], record, held[name])

        if not record.is_empty:
            self._on_each([name for name in held if held[name] or name in to], write, needed)
        return record

    def push(self, record: Record, repository: str, *, only_update: bool) -> None:
        """Add to a registry's copy. If two machines push at once, the next push mends it."""
        held = copies.in_registry(self.here, repository, type(record), record.subject)
        for copy in held:
            record = record.joined(copy.record) if copy.record else record
        is_wanted = bool(held) or not (only_update or record.is_empty)
        if is_wanted and [copy.record for copy in held] != [record.public()]:
            copies.write_to_registry(self.here, self.store, repository, record.public())

    def _gather(self, record: R, required: Collection[str]) -> tuple[R, dict[str, list[Copy[R]]]]:
        """Return a record joined with all its copies, and the copies on each engine."""
        kind, subject = type(record), record.subject
        held = self.ask(lambda engine: copies.on_engine(engine, kind, subject), required)
        stored = Copy("", self._stored(record) or record)
        by_place = held | {name: self._in_registry(name, record) for name in self._repositories}
        damaged = []
        for place, found in [("", [stored]), *by_place.items()]:
            for copy in found:
                if copy.record:
                    record = record.joined(copy.record)
                else:
                    damaged.append(f"{copy.name} ({place})")
        # Damage that this command has seen before takes nothing from what it has measured since.
        for name in sorted({*damaged} - self._damaged):
            events.warn(Warn.RECORDS, f"the record {name} is damaged, and is not used")
            record = self.keep(record.after_damage())
        self._damaged.update(damaged)
        return record, held

    def _stored(self, record: R) -> R | None:
        stored: R | None = self.store.recall(_STORED[type(record)], record.subject)
        return stored if stored and stored.subject == record.subject else None

    def _in_registry(self, repository: str, record: R) -> list[Copy[R]]:
        """Return a registry's copy. It is read once, since that is slow."""
        key = repository, record.KIND, record.subject
        if key not in self._from_registries:
            read = partial(copies.in_registry, self.here, kind=type(record), subject=record.subject)
            names = [] if repository in self.unreachable else [repository]
            self._from_registries[key] = self._on_each(names, read, ()).get(repository, [])
        return self._from_registries[key]

    def _on_each(
        self, names: list[str], work: Callable[[str], T], required: Collection[str]
    ) -> dict[str, T]:
        answers: dict[str, T] = {}

        def attempt(name: str) -> None:
            try:
                answers[name] = work(name)
            except MissingResource as error:
                if name in required:
                    raise
                self.unreachable[name] = error
                if name not in self._used:
                    events.warn(Warn.RECORDS, f"{name} is left out: {error.message}")

        process.parallel(attempt, names, AT_ONCE)
        return {name: answers[name] for name in names if name in answers}
