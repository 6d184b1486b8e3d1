"""A source's pull requests, merged, picked or reverted in order at pinned heads."""

from dataclasses import dataclass

from imgbuild.display import plural, redact
from imgbuild.errors import Error
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import MergePin, MergeState, Pin, SourcePin
from imgbuild.recipe.source import Merge
from imgbuild.sources import combine
from imgbuild.sources.clone import full_commit
from imgbuild.sources.fork import fork_point
from imgbuild.sources.remotes import Remotes, canonical
from imgbuild.warning_kinds import Warn

_NO_EFFECT: dict[MergeState, str] = {
    "contained": "contained: the base has this commit already",
    "squashed": "contained by a squash: the base has these changes already",
    "absent": "nothing to revert: the base does not have these changes",
}
_COUNTS = "memo/merged-commits"


@dataclass(frozen=True)
class Merger:
    recipe: Recipe
    name: str
    base: Pin
    locked: SourcePin | None
    remotes: Remotes
    found: Findings

    def run(self) -> tuple[str, tuple[MergePin, ...]]:
        """The merged tree and each request's pin. A failed request is reported and skipped."""
        objects = self.remotes.objects
        wanted = []
        for index, merge in enumerate(self.recipe.release.sources[self.name].merge):
            try:
                wanted.append((merge, self._pin(index, merge)))
            except Error as error:
                self.found.fail(self._subject(merge), error)
        if not wanted:
            return self.base.tree, ()

        tree, states = self._from_lock([pin for _, pin in wanted])
        current = self.base.commit
        pins: list[MergePin] = []
        for position, (merge, pin) in enumerate(wanted):
            try:
                if tree:
                    state = states[position]
                else:
                    current, state = self._apply(current, merge, pin, pins)
            except Error as error:
                self.found.fail(self._subject(merge), error)
                continue
            self._report(merge, pin, state, pins)
            pins.append(pin.model_copy(update={"state": state}))
        return tree or objects.git("rev-parse", f"{current}^{{tree}}").text, tuple(pins)

    @property
    def _url(self) -> str:
        """With its login, which the pin lacks."""
        return self.recipe.release.sources[self.name].url

    def _subject(self, merge: Merge) -> Subject:
        return Subject(self.name, "merge", merge.label)

    def _pin(self, index: int, merge: Merge) -> MergePin:
        """A head and its fork point are looked up once. After that the lock holds them."""
        url = merge.url or self._url
        known = [
            pin
            for pin in (self.locked.merges if self.locked else ())
            if pin.ref == merge.head and canonical(pin.url) == canonical(url)
        ]
        if merge.commit:
            where = self.recipe.where("sources", self.name, "merge", index, "commit")
            head = full_commit(self.remotes, url, merge.commit, where)
        else:
            head = known[0].commit if known else self.remotes.resolve(url, str(merge.head))
        fork = None
        if merge.how != "merge":
            same = (pin.fork for pin in known if (pin.commit, pin.base) == (head, merge.base))
            fork = next(filter(None, same), None) or self._fork(merge, head)
        return MergePin(
            url=redact(url),
            ref=merge.head,
            commit=head,
            state="merged",
            how=merge.how,
            base=merge.base if fork else None,
            exclude=merge.exclude,
            fork=fork,
        )

    def _fork(self, merge: Merge, head: str) -> str:
        self._fetch(merge, head)
        return fork_point(self.remotes, merge, head, self._url, self.base)

    def _fetch(self, merge: Merge, head: str) -> None:
        source = self.recipe.release.sources[self.name]
        self.remotes.fetch_history(source.url, self.base.commit, source.ref)
        self.remotes.fetch_history(
            merge.url or source.url, head, merge.head, beyond=self.base.commit
        )

    def _from_lock(self, pins: list[MergePin]) -> tuple[str | None, list[MergeState]]:
        """Reuse the locked tree if the commits are the same, so that no history is fetched."""
        locked = self.locked
        if not (locked and locked.merged and locked.commit == self.base.commit):
            return None, []
        if _inputs(list(locked.merges)) != _inputs(pins):
            return None, []
        tree = locked.merged if self.remotes.objects.has(locked.merged) else None
        return tree, [pin.state for pin in locked.merges]

    def _apply(
        self, current: str, merge: Merge, pin: MergePin, earlier: list[MergePin]
    ) -> tuple[str, MergeState]:
        objects = self.remotes.objects
        self._fetch(merge, pin.commit)
        if pin.fork:
            self.remotes.fetch(merge.url or self._url, pin.fork)
            apply = combine.pick if pin.how == "pick" else combine.revert
            return apply(objects, current, pin.fork, pin.commit, pin.exclude)
        result = combine.merge_commits(objects, current, pin.commit, pin.exclude)
        if result[1] == "merged":
            counts = self._count(current, merge, pin.commit)
            objects.store.remember(_COUNTS, self._key(pin, earlier), counts)
        return result

    def _count(self, current: str, merge: Merge, head: str) -> tuple[int, int | None]:
        """The commits that a merge brings, and how many are not its own, if that can be told."""
        count = self.remotes.objects.count
        brought = count(head, current)
        if brought == 1 or not (merge.head or merge.base):
            return brought, brought - 1
        try:
            return brought, count(self._fork(merge, head), current)
        except Error:
            return brought, None

    def _key(self, pin: MergePin, earlier: list[MergePin]) -> object:
        return [self.base.commit, _inputs([*earlier, pin])]

    def _report(
        self, merge: Merge, pin: MergePin, state: MergeState, earlier: list[MergePin]
    ) -> None:
        subject = self._subject(merge)
        if state in _NO_EFFECT:
            excluded = ", apart from the excluded paths" if pin.exclude else ""
            self.found.warn(
                Warn.UNDECIDED,
                subject,
                _NO_EFFECT[state] + excluded,
                "It can be removed from 'merge'.",
            )
            return
        detail = f"{state} at {pin.commit[:12]}"
        if pin.fork:
            self.found.ok(subject, f"{detail}, from {pin.fork[:12]}")
            return
        counts = self.remotes.objects.store.recall(_COUNTS, self._key(pin, earlier))
        brought, others = counts or (0, 0)
        detail += f", with {plural(brought, 'commit')}" if brought > 1 else ""
        if others and merge.head:
            detail += f", of which {others} came from its target branch"
            self.found.warn(
                Warn.UNDECIDED, subject, detail, "To take only its own, add 'how: pick'."
            )
        else:
            self.found.ok(subject, detail)


def _inputs(pins: list[MergePin]) -> list[object]:
    return [(pin.commit, pin.how, pin.fork, pin.exclude) for pin in pins]
