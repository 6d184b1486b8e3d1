"""Follows the logs of a launcher's containers, since a log may be deleted with its container."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from imgbuild.core import process
from imgbuild.core.errors import Error
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.ownership import OWNER_LABEL

_POLL = 0.3
_TIME_FOR_LAST_LINES = 3  # Seconds for a log to end after its container has.


class WatchedNode:
    def __init__(self, name: str, engine: Engine, image: Image, log: Path) -> None:
        self.name = name
        self.engine = engine
        self.image = image
        self.log = log
        self.followers = ExitStack()
        self._guard = threading.Lock()
        self._earlier = {container["Id"] for container in engine.containers(stopped_too=True)}
        self._ours: set[str] = set()
        self.was_oom_killed = False

    def follow_new_containers(self) -> None:
        """Start following the image's containers that have appeared since the last call."""
        with self._guard, suppress(Error):
            for container in self.engine.containers(f"ancestor={self.image.id}", stopped_too=True):
                name = container["Id"]
                is_launched = OWNER_LABEL not in (container["Config"]["Labels"] or {})
                is_new = name not in self._earlier | self._ours
                if is_launched and is_new and container["State"]["Status"] != "created":
                    log = self.followers.enter_context(self.log.open("ab"))
                    arguments = ("logs", "--follow", name)
                    spawned = self.engine.spawn_unwatched(*arguments, stdout=log, stderr=log)
                    follower = self.followers.enter_context(spawned)
                    self.followers.callback(process.wait_for_exit, follower, _TIME_FOR_LAST_LINES)
                    self._ours.add(name)
                self.was_oom_killed |= name in self._ours and container["State"]["OOMKilled"]

    def runs_the_image(self) -> bool:
        self.follow_new_containers()
        return self.is_running()

    def is_running(self) -> bool:
        """Return whether one of the containers that have been seen so far still runs."""
        running = self.engine.containers()
        return any(one["Id"] in self._ours and one["Image"] == self.image.id for one in running)

    def has_ended(self) -> bool:
        return bool(self._ours) and not self.runs_the_image()


@contextmanager
def following_logs(nodes: list[WatchedNode]) -> Iterator[None]:
    done = threading.Event()

    def watch(node: WatchedNode) -> None:
        with suppress(KeyboardInterrupt):
            while not done.wait(_POLL):
                node.follow_new_containers()

    with ExitStack() as stack:
        for node in nodes:
            node.log.touch()
            stack.push(node.followers)
            thread = threading.Thread(target=watch, args=[node], daemon=True)
            thread.start()
            stack.callback(thread.join, _TIME_FOR_LAST_LINES)
        stack.callback(done.set)
        yield
