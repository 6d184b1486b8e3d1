"""Downloads every input of a release into the store, for building offline."""

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs import resolver
from imgbuild.pipeline.task import Task
from imgbuild.recipe.lock import Lock


def fetch(task: Task, *, frozen: bool) -> Lock:
    """Lock a release, download its inputs and its base, and return the lock."""
    with task.using_store():
        lock = task.relock(frozen=frozen).valid_lock()
        task.store.verify({pin.sha256 for pin in lock.stored() if task.store.has(pin.sha256)})
        resolver.fetch(task.origins, lock)
        try:
            task.engine.require()
        except MissingResource as error:
            events.warn(Warn.MACHINE, f"the base was not fetched: {error.message}")
        else:
            task.origins.base(lock.base).provide()
    return lock
