"""A gate's server on several nodes, started and stopped by the user's own commands."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from imgbuild.core import events, process
from imgbuild.core.display import duration, redact, some
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.fleet.logs import WatchedNode, following_logs
from imgbuild.fleet.places import running
from imgbuild.gating import api_keys
from imgbuild.gating.gpu.access import Access
from imgbuild.gating.gpu.machine import SERVER, Machine, Shortage, examine, killed
from imgbuild.image import jit
from imgbuild.image.receipt import Gpu
from imgbuild.recipe.gate import Cluster, Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.stage_name import slug
from imgbuild.store.store import Store

_POLL = 0.5
_STOP = "Stop it yourself, and run the gate again."
_STOP_TIMEOUT = 600


@dataclass(frozen=True)
class ReadyNode:
    """A node, with its copy of the image and its GPU."""

    name: str
    engine: Engine
    image: Image
    access: Access


@dataclass(frozen=True)
class _Launch:
    """What the user's commands have started."""

    url: str
    nodes: list[WatchedNode]
    log: Path
    volumes: list[tuple[Gpu | None, jit.Volume]]
    recipe: Recipe
    store: Store
    gpus: dict[str, Access]
    before: dict[str, Machine]
    keys: list[str]

    def logs(self) -> str:
        return api_keys.hide("\n".join(map(_read, self._files())), self.keys)

    @uninterrupted()
    def hide_keys(self) -> None:
        """Remove API keys from the logs, which the launcher and Docker write themselves."""
        for file in self._files():
            text = _read(file)
            if (hidden := api_keys.hide(text, self.keys)) != text:
                file.write_text(hidden)

    def _files(self) -> list[Path]:
        return [file for file in (self.log, *(one.log for one in self.nodes)) if file.exists()]

    def shortage_behind(self, failure: str) -> Shortage | None:
        output = f"{failure}\n{self.logs()}"
        for one in self.nodes:
            try:
                shortage = self._shortage_on(one, output)
            except MissingResource as error:  # A GB10 with no memory left may reset.
                shortage = Shortage(error.message, error.advice)
            if shortage:
                return on_node(one.name, shortage)
        return None

    def _shortage_on(self, node: WatchedNode, output: str) -> Shortage | None:
        if node.was_oom_killed:
            return killed("a process of the server")
        if node.is_running():
            return None  # `stop` has left our own server there, which is no shortage.
        after = examine(self.recipe, node.image, node.engine, self.gpus[node.name])
        return after.shortage_behind(output, SERVER, self.before[node.name])

    def confirm(self) -> None:
        """Check that the nodes ran this image, or another one could pass the gate for it."""
        for one in self.nodes:
            if not one.runs_the_image():
                message = f"the server answers, but {one.name} runs no container of this image"
                raise CheckFailed(
                    message, "Have 'cluster.start' run $IMGBUILD_IMAGE on every node."
                )
        for one in self.nodes:  # Another store's gate may have begun at the same moment.
            for name, other in running(one.engine, self.recipe.release.name).items():
                if other and other.identity != one.image.identity:
                    message = f"{name} runs another image, which may have answered"
                    raise on_node(one.name, Shortage(message, _STOP))

    def keep_jit_caches(self) -> None:
        for gpu, volume in self.volumes[:1]:
            alike = [
                v
                for other, v in self.volumes
                if jit.cache_key(v.image, other) == jit.cache_key(volume.image, gpu)
            ]
            jit.keep(self.store, alike, gpu)


@contextmanager
def serve(
    recipe: Recipe, store: Store, ready: Sequence[ReadyNode], tag: str, name: str, gate: Gate
) -> Iterator[_Launch]:
    """Run `start`, and always run `stop` afterwards, even after an error."""
    cluster = gate.cluster
    assert cluster
    for one in ready:
        require_idle(recipe, one.name, one.engine)
    before = {one.name: examine(recipe, one.image, one.engine, one.access) for one in ready}
    for one in ready:
        require_idle(recipe, one.name, one.engine, before[one.name])
    if _answers(cluster.url, ready=False):
        raise Shortage(f"a server answers at {redact(cluster.url)} already", _STOP)
    gpus = {one.name: one.access for one in ready}
    logs = {one.name: f"gate-{name}-{slug(one.name)}" for one in ready}
    nodes = [
        WatchedNode(
            one.name, one.engine, one.image, recipe.workspace.log(recipe.name, logs[one.name])
        )
        for one in ready
    ]
    with ExitStack() as stack:
        env = {**os.environ, "IMGBUILD_IMAGE": tag, "IMGBUILD_NODES": " ".join(cluster.nodes)}
        volumes = _volumes(store, nodes, gpus, stack) if gate.keep_jit else []
        env["IMGBUILD_JIT_MOUNTS"] = " ".join(volumes[0][1].mounts) if volumes else ""
        log = recipe.workspace.log(recipe.name, f"gate-{name}-launcher")
        launcher = _Launcher(cluster, recipe.workspace.root, env, log)
        keys = api_keys.known_keys(gate, ready[0].image)
        kept = [] if recipe.trial else volumes
        launch = _Launch(cluster.url, nodes, log, kept, recipe, store, gpus, before, keys)
        stack.callback(launch.hide_keys)
        try:
            with following_logs(nodes), launcher.started(nodes) as child:
                with events.step(f"start {name} on {some([*cluster.nodes])}"):
                    _wait(cluster, child, launch)
                yield launch
        except CheckFailed as error:
            if shortage := launch.shortage_behind(error.message):
                raise shortage.after(error.message) from None
            raise
        except MissingResource as error:  # The gate has started, so `optional` cannot forgive it.
            raise Shortage(error.message, error.advice) from None


@dataclass(frozen=True)
class _Launcher:
    cluster: Cluster
    folder: Path
    env: dict[str, str]
    log: Path

    @contextmanager
    def started(self, nodes: list[WatchedNode]) -> Iterator["subprocess.Popen[bytes]"]:
        """Run `start` during the block, and `stop` after it, whatever happens.

        A `start` that still runs is ended first, or it could launch more containers after `stop`.
        """
        try:
            with self._spawn(self.cluster.start) as child:
                yield child
        finally:
            self._stop(nodes)

    @contextmanager
    def _spawn(self, command: str) -> Iterator["subprocess.Popen[bytes]"]:
        with (
            self.log.open("ab") as log,
            process.spawn(
                ["bash", "-c", command],
                env=self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                detached=True,
            ) as child,
        ):
            yield child

    @uninterrupted()
    def _stop(self, nodes: list[WatchedNode]) -> None:
        for one in nodes:
            one.follow_new_containers()
        with events.step("stop the cluster"), self._spawn(self.cluster.stop) as child:
            process.wait_for_exit(child, _STOP_TIMEOUT)
            if child.returncode != 0:
                events.warn(
                    Warn.LEFT_BEHIND,
                    f"'cluster.stop' failed, so the nodes may still be serving; see {self.log}",
                )


def require_idle(
    recipe: Recipe, name: str, engine: Engine, examined: Machine | None = None
) -> None:
    """Raise if a node is busy. `examined` adds its memory, which is read through the image."""
    engine.require()
    if serving := running(engine, recipe.release.name):
        raise Shortage(f"{name} is serving: {', '.join(serving)} is running", _STOP)
    if shortage := (examined or Machine.of(engine)).shortage(SERVER):
        raise on_node(name, shortage)


def on_node(node: str, shortage: Shortage) -> Shortage:
    return Shortage(f"{node}: {shortage.message}", shortage.advice)


def _read(log: Path) -> str:
    return log.read_text(errors="replace")


def _answers(url: str, *, ready: bool) -> bool:
    """Return whether a server answers. With `ready`, the 503 of a loading one does not count."""
    import requests  # It is slow to import.

    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False
        status = session.get(f"{url}/v1/models", timeout=5).status_code
        return not ready or status != 503
    return False


def _volumes(
    store: Store, nodes: list[WatchedNode], gpus: Mapping[str, Access], stack: ExitStack
) -> list[tuple[Gpu | None, jit.Volume]]:
    name = jit.scratch_name()
    volumes = []
    for one in nodes:
        one.engine.sweep()  # A killed run may have left its scratch volume.
        gpu = gpus[one.name].gpu
        volume = jit.scratch_volume(one.engine, one.image, name, store, gpu)
        volumes.append((gpu, stack.enter_context(volume)))
    return volumes


def _wait(cluster: Cluster, start: "subprocess.Popen[bytes]", launch: _Launch) -> None:
    deadline = time.monotonic() + cluster.ready_within
    logs = f"The logs of the launcher and the nodes are in {launch.log.parent}"
    while not _answers(cluster.url, ready=True):
        if start.poll():
            cause = last_line(redact(api_keys.hide(_read(launch.log), launch.keys)))
            raise CheckFailed(
                f"'cluster.start' exited with status {start.returncode}: {cause}", logs
            )
        if start.poll() == 0 and (dead := [one.name for one in launch.nodes if one.has_ended()]):
            raise CheckFailed(f"the container on {dead[0]} ended before the server answered", logs)
        if time.monotonic() > deadline:
            raise CheckFailed(
                f"the server did not answer in {duration(cluster.ready_within)}", logs
            )
        process.pause(_POLL)
