"""Decides which images and tags of an engine no release, group, rollback or container needs."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.engine.client import Engine
from imgbuild.engine.image import RELEASE_LABEL, TRIAL_LABEL, Image, full_name, short_name
from imgbuild.image import tags
from imgbuild.image.history import History
from imgbuild.image.journal import Journal
from imgbuild.recipe.groups import SCRATCH_SUFFIX
from imgbuild.recipe.workspace import Workspace


@dataclass
class Sorted:
    kept: list[Image] = field(default_factory=list)
    old: list[Image] = field(default_factory=list)
    old_tags: list[str] = field(default_factory=list)
    """Those of images that are kept for another reason."""


@dataclass(frozen=True)
class Retention:
    journal: Journal
    repositories: Collection[str]
    """The full names of the images that this workspace and this store know."""
    needed: Collection[str]
    """The identities that a tag has, or that a rollback or a baseline may need."""
    expired: Collection[tuple[str, str]]
    """Full tags that nothing needs any longer, each with its identity."""
    busy: Collection[str]
    """The tags of the releases that a command of another store is working on."""
    frees_all: bool

    @classmethod
    def of(
        cls,
        journal: Journal,
        repositories: Collection[str],
        baselines: Collection[str],
        keep: int,
        busy: Collection[str],
    ) -> "Retention":
        histories = []
        needed = set(baselines)
        expired = set()
        for tag in journal.tags():
            history = journal.history(tag)
            if tag.rpartition(":")[0] not in repositories:
                needed.update(move.identity for move in history.moves)
                continue
            histories.append(history)
            if keep or not _is_deleted(journal, short_name(tag)):
                needed.update(_recent(history, keep))
                needed.update(tags.latest_by_workspace(journal.store, short_name(tag)).values())
            else:
                expired |= {(tag, move.identity) for move in history.moves}
        for history in histories:
            moves = (
                move for move in history.moves if move.identity and move.identity not in needed
            )
            expired |= {(tags.earned_by(history.subject, move), move.identity) for move in moves}
        return cls(journal, repositories, needed, expired, {*map(full_name, busy)}, not keep)

    def sort(self, engine: Engine, *, is_node: bool) -> Sorted:
        """Sort the images with our labels. One with a tag that we did not give it is kept."""
        used = {container["Image"] for container in engine.containers(stopped_too=True)}
        images = Sorted()
        for image in engine.images(f"label={RELEASE_LABEL}"):
            old_tags = [tag for tag in image.tags if self._is_old(tag, image, is_node=is_node)]
            if image.tags:
                is_old = len(old_tags) == len(image.tags)
            else:  # An image with a digest was pulled by the user.
                name = image.labels.get("org.opencontainers.image.title", "")
                is_ours = not is_node or full_name(name) in self.repositories
                is_old = is_ours and not image.digests and not engine.is_derived(image)
            (images.old if is_old and image.id not in used else images.kept).append(image)
            if not is_old:
                images.old_tags += [
                    tag for tag in old_tags if not tag.endswith(image.identity[:12])
                ]
        return images

    def _is_old(self, tag: str, image: Image, *, is_node: bool) -> bool:
        if (tag := full_name(tag), image.identity) in self.expired:
            return True
        own = f"{tag.rpartition(':')[0]}:{image.release}"
        scratch = re.fullmatch(rf"{re.escape(own)}((?:{SCRATCH_SUFFIX})+)", tag)
        is_ours = own.rpartition(":")[0] in self.repositories and own not in self.busy
        if not (self.frees_all and scratch and is_ours):
            return False
        if "candidate" not in scratch[1] or TRIAL_LABEL in image.labels:
            return True
        if _is_deleted(self.journal, short_name(own)):
            return True
        latest = self.journal.results(image.identity).latest() if is_node else ()
        return any(run.has_failed and run.result.blocking for run in latest)


def _recent(history: History, keep: int) -> Iterator[str]:
    """Yield the identities that a tag has, here or on a node, or that a rollback may need."""
    state = history.state()
    for moves in (state.images, state.sent()):
        yield from (move.identity for move in moves[-1 - keep :])
    yield from (own[-1].identity for own in state.nodes.values())
    yield from list(state.rolled_back)[::-1][:keep]


def _is_deleted(journal: Journal, tag: str) -> bool:
    """Return whether each workspace that built a release with this store has removed its file.

    Another checkout may only be too old to have the file, so it cannot tell.
    """
    roots = [*map(Path, tags.latest_by_workspace(journal.store, tag))]
    release = tag.rpartition(":")[2]
    return bool(roots) and not any(release in Workspace(root).releases() for root in roots)
