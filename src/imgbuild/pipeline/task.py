"""One command's work on one release, and the locks that let several commands run at once."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

from imgbuild.core.errors import CheckFailed
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.engine.client import Engine
from imgbuild.image.journal import Journal
from imgbuild.image.tags import scratch_tag
from imgbuild.inputs.lock_file import accept
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.recipe import groups
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import Release
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Task:
    """A release, with the store and the engine that a command works on.

    Commands and the top of the pipeline take this. The steps below take only what they use.
    """

    recipe: Recipe
    store: Store
    engine: Engine
    offline: bool = False
    cluster: tuple[str, ...] = ()
    """The nodes for the cluster gates, in place of their own."""
    repositories: tuple[str, ...] = ()
    """Where a build pushes to."""

    @property
    def release(self) -> Release:
        return self.recipe.release

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.recipe, self.store, self.engine, self.offline)

    @cached_property
    def journal(self) -> Journal:
        """The results and histories: here, on the nodes of fleet.yaml, and where it is pushed."""
        fleet = () if self.offline else groups.all_nodes(self.recipe.workspace)
        return Journal(self.store, self.engine, fleet, self.repositories, offline=self.offline)

    @cached_property
    def candidate(self) -> str:
        """The tag of an image that has not passed its gates."""
        return self.scratch_tag(self.recipe.trial.purpose if self.recipe.trial else "candidate")

    def scratch_tag(self, purpose: str) -> str:
        """Return a temporary tag, usually NAME:RELEASE-PURPOSE."""
        return scratch_tag(self.recipe, self.engine, purpose)

    def relock(self, *, update: Collection[str] = (), frozen: bool = False) -> Resolved:
        """Resolve the release, raise its errors, and write its lock.

        `update` names the entries to resolve again. With `frozen`, a lock that would change is an
        error.
        """
        with self.writing_lock_file():
            resolved = resolve(self.origins, self.recipe.read_lock(), update=update)
            accept(resolved, frozen=frozen)
        return resolved

    def render(self, resolved: Resolved) -> Rendering:
        return render(Plan.of(resolved), self.store)

    def not_built(self, message: str) -> CheckFailed:
        """Return an error that advises building the release."""
        return CheckFailed(message, f"Run: imgbuild build {self.recipe.name}")

    @contextmanager
    def using_store(self) -> Iterator[None]:
        """Keep `gc` from running during the block. Any number of commands may hold this lock.

        It also registers the workspace, so that a later `gc` keeps the files that its locks pin.
        """
        with self.store.in_use():
            self.store.add_workspace(self.recipe.workspace.root)
            yield

    # Each of these locks guards one thing that commands write. To take several, keep this order.

    def writing_candidate(self) -> AbstractContextManager[None]:
        """Guard the candidate's tag, from the start of a build until its gates have decided."""
        return self._locked(self.recipe.record)

    def writing_tags(self) -> AbstractContextManager[None]:
        """Guard the moving tag, here and on the nodes."""
        return self._locked(f"the tag {self.recipe.tag}")

    def writing_lock_file(self) -> AbstractContextManager[None]:
        """Guard the release's lock file, from reading it until the new one is written."""
        return self._locked(f"the lock of {self.recipe.record}")

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        waiting = f"waiting for another run on {name}"
        with self.using_store(), self.store.locked(name, waiting=waiting):
            yield
