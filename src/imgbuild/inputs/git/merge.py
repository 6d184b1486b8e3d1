"""A source's pull requests, merged, picked or reverted in order at pinned heads."""

from contextlib import suppress
from dataclasses import dataclass

from imgbuild.core.display import plural, redact, some
from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git import combine
from imgbuild.inputs.git.clone import full_commit
from imgbuild.inputs.git.fork import OnTargetBranch, fork_point, landed_from
from imgbuild.inputs.git.remotes import Remotes, canonical
from imgbuild.inputs.git.undone import reverted_commit, undone_files
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import MergePin, MergeState, Pin, SourcePin
from imgbuild.recipe.source import Merge
from imgbuild.store.records import Memo

_NO_EFFECT: dict[MergeState, str] = {
    "contained": "contained: the base has this commit already",
    "squashed": "contained by a squash: the base has these changes already",
    "absent": "nothing to revert: the base does not have these changes",
}
_EXAMINED = Memo("examined-merges", tuple[int, int | None])
"""The counts of each merge whose history was read: all its new commits, and those not its own."""


@dataclass(frozen=True)
class Merger:
    """Applies the `merge` list of one source to its pinned commit, `base`."""

    recipe: Recipe
    name: str
    base: Pin
    locked: SourcePin | None
    remotes: Remotes
    findings: Findings

    def run(self) -> tuple[str, tuple[MergePin, ...]]:
        """Return the merged tree and each request's pin. A failed one is reported and skipped."""
        objects = self.remotes.objects
        requests = []
        for index, merge in enumerate(self.recipe.release.sources[self.name].merge):
            try:
                requests.append((merge, self._pin(index, merge)))
            except Error as error:
                self.findings.fail(self._subject(merge), error)
        if not requests:
            return self.base.tree, ()

        locked_tree, states = self._from_lock([pin for _, pin in requests])
        if locked_tree and self._must_examine(requests, states):
            locked_tree = None
        current = self.base.commit
        pins: list[MergePin] = []
        for position, (merge, pin) in enumerate(requests):
            try:
                if locked_tree:
                    state = states[position]
                else:
                    current, state = self._apply(current, merge, pin, pins)
            except Error as error:
                self.findings.fail(self._subject(merge), error)
                continue
            self._report(merge, pin, state, pins)
            pins.append(pin.model_copy(update={"state": state}))
        return locked_tree or objects.tree_of(current), tuple(pins)

    @property
    def _url(self) -> str:
        """The source's URL with its login, which the pin lacks."""
        return self.recipe.release.sources[self.name].url

    def _subject(self, merge: Merge) -> Subject:
        return Subject(self.name, "merge", merge.label)

    def _pin(self, index: int, merge: Merge) -> MergePin:
        """Return a request's pin, whose `state` is still to be decided.

        Its head and fork point are looked up once. After that they come from the lock.
        """
        url = merge.url or self._url
        locked = locked_heads(self.locked, merge, url)
        if merge.commit:
            where = self.recipe.where("sources", self.name, "merge", index, "commit")
            head = full_commit(self.remotes, url, merge.commit, where)
        else:
            head = locked[0].commit if locked else self.remotes.resolve(url, str(merge.head))
        fork = None
        if merge.how != "merge":
            forks = (pin.fork for pin in locked if (pin.commit, pin.base) == (head, merge.base))
            fork = next(filter(None, forks), None) or self._fork(merge, head)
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
        """Fetch the history of the base and of a request's head."""
        source = self.recipe.release.sources[self.name]
        self.remotes.fetch_history(source.url, self.base.commit, source.ref)
        url = merge.url or source.url
        self.remotes.fetch_history(url, head, merge.head, beyond=self.base.commit)

    def _from_lock(self, pins: list[MergePin]) -> tuple[str | None, list[MergeState]]:
        """Return the locked tree and the state of each merge, if the commits are the same.

        Reusing them saves fetching any history. The tree is None if it cannot be reused.
        """
        locked = self.locked
        if not (locked and locked.merged and locked.commit == self.base.commit):
            return None, []
        if _inputs(list(locked.merges)) != _inputs(pins):
            return None, []
        tree = locked.merged if self.remotes.objects.has(locked.merged) else None
        return tree, [pin.state for pin in locked.merges]

    def _must_examine(
        self, requests: list[tuple[Merge, MergePin]], states: list[MergeState]
    ) -> bool:
        """Return whether to merge again, although the locked tree could be reused.

        An older imgbuild locked merges that are now refused, and only their history shows that. So
        each doubtful merge is examined once, if its history can be fetched.
        """
        pins = [pin for _, pin in requests]
        keys = (
            self._memo_key(pin, pins[:position])
            for position, (merge, pin) in enumerate(requests)
            if states[position] in ("contained", "squashed") or not _has_explicit_how(merge)
        )
        if all(self.remotes.objects.store.recall(_EXAMINED, key) for key in keys):
            return False
        try:
            for merge, pin in requests:
                self._fetch(merge, pin.commit)
        except Error:  # A bundle has the locked tree and no history, and its server may be gone.
            return False
        return True

    def _apply(
        self, current: str, merge: Merge, pin: MergePin, earlier: list[MergePin]
    ) -> tuple[str, MergeState]:
        """Merge, pick or revert one request on `current`. Return the new commit and the state."""
        objects = self.remotes.objects
        self._fetch(merge, pin.commit)
        if pin.fork:
            self.remotes.fetch(merge.url or self._url, pin.fork)
            apply = combine.pick if pin.how == "pick" else combine.revert
            result, state = apply(objects, current, pin.fork, pin.commit, pin.exclude)
        else:
            result, state = combine.merge_commits(objects, current, pin.commit, pin.exclude)
        if state in ("contained", "squashed"):
            self._require_still_there(current, pin, state)
        counts = self._count_commits(current, merge, pin.commit) if state == "merged" else (0, 0)
        objects.store.remember(_EXAMINED, self._memo_key(pin, earlier), counts)
        return result, state

    def _require_still_there(self, current: str, pin: MergePin, state: MergeState) -> None:
        """Raise if the base once had a request's changes, and has undone them since.

        Git merges nothing of a request that is in the history, even if it was reverted later.
        """
        objects = self.remotes.objects
        head = pin.commit
        if state == "squashed":
            fork = pin.fork or objects.attempt("merge-base", current, head).text
        else:
            fork = pin.fork or landed_from(objects, head, current) or ""
        advice = "To apply it again, use 'how: pick' or a patch. Otherwise remove it from 'merge'."
        # After a fast-forward, only the last commit is known to be the request's own.
        if not fork and pin.ref and (commit := reverted_commit(objects, current, head)):
            message = f"the base has {head[:12]}, but has since reverted its commit {commit[:12]}"
            raise CheckFailed(message, advice)
        start = fork or objects.parse(f"{head}^")
        if start and (files := undone_files(objects, current, start, head, pin.exclude)):
            message = f"the base had {head[:12]}, but has since undone its changes to {some(files)}"
            raise CheckFailed(message, advice)

    def _count_commits(self, current: str, merge: Merge, head: str) -> tuple[int, int | None]:
        """Return how many commits a merge brings, and how many of them are not the request's own.

        The second number is None if it cannot be determined.
        """
        count = self.remotes.objects.count
        if (brought := count(head, current)) == 1:
            return brought, 0
        # For a bare commit with no `base`, `fork_point` would take just that commit as its own. So
        # the default branch is given as its target.
        target = merge.base or (None if merge.head else "HEAD")
        try:
            foreign = count(self._fork(merge.model_copy(update={"base": target}), head), current)
        except OnTargetBranch:  # A `ref` that names the target branch asks for all of it.
            return brought, 0 if merge.ref and not merge.ref.startswith("refs/pull/") else None
        except Error as error:
            is_needed = not (_has_explicit_how(merge) or self._is_locked(head))
            if is_needed and isinstance(error, MissingResource):
                raise
            return brought, None
        # The request may have branched from a later commit of the source's own `ref`.
        ref = self.recipe.release.sources[self.name].ref
        if ref and not (foreign or merge.base):
            with suppress(Error):
                own_branch = merge.model_copy(update={"base": ref, "url": None})
                foreign = count(self._fork(own_branch, head), current)
        return brought, foreign

    def _is_locked(self, head: str) -> bool:
        """Return whether the lock already merges this head into this same base."""
        locked = self.locked
        return bool(
            locked
            and locked.commit == self.base.commit
            and any((pin.commit, pin.how) == (head, "merge") for pin in locked.merges)
        )

    def _memo_key(self, pin: MergePin, earlier: list[MergePin]) -> object:
        """Return the key of a merge in `_EXAMINED`."""
        return [self.base.commit, _inputs([*earlier, pin])]

    def _report(
        self, merge: Merge, pin: MergePin, state: MergeState, earlier: list[MergePin]
    ) -> None:
        """Report a request's state. Fail a merge that may bring foreign commits without `how`."""
        subject = self._subject(merge)
        if state in _NO_EFFECT:
            excluded = ", apart from the excluded paths" if pin.exclude else ""
            advice = "It can be removed from 'merge'."
            self.findings.warn(Warn.ALREADY_THERE, subject, _NO_EFFECT[state] + excluded, advice)
            return
        detail = f"{state} at {pin.commit[:12]}"
        if pin.fork:
            self.findings.ok(subject, f"{detail}, from {pin.fork[:12]}")
            return
        counts = self.remotes.objects.store.recall(_EXAMINED, self._memo_key(pin, earlier))
        brought, foreign = counts or (0, 0)
        detail += f", with {plural(brought, 'commit')}" if brought > 1 else ""
        if foreign is None:
            detail += ", which may have come from its target branch"
        elif foreign:
            detail += f", of which {foreign} came from its target branch"
        # Once a request has landed, its own commits may no longer be told from the others.
        is_clear = foreign == 0 or (foreign is None and self._is_locked(pin.commit))
        # A trial is never tagged, and a bisection must be able to move the base.
        if is_clear or _has_explicit_how(merge) or self.recipe.trial:
            self.findings.ok(subject, detail)
        else:
            advice = "Add 'how: pick' to take only its own changes, or 'how: merge' to take all."
            self.findings.fail(subject, CheckFailed(detail, advice))


def locked_heads(locked: SourcePin | None, merge: Merge, url: str) -> list[MergePin]:
    """Return the pins that a lock has of a request's ref."""
    pins = locked.merges if locked else ()
    return [pin for pin in pins if pin.ref == merge.head and canonical(pin.url) == canonical(url)]


def _has_explicit_how(merge: Merge) -> bool:
    """Return whether the release gives `how` explicitly."""
    return "how" in merge.model_fields_set


def _inputs(pins: list[MergePin]) -> list[object]:
    """Return the parts of some merges' pins that decide the merged tree."""
    return [(pin.commit, pin.how, pin.fork, pin.exclude) for pin in pins]
